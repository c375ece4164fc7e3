"""The helpers of `returnn.torch` that scripts and batching functions use."""
