"""The torch engine's part of `returnn-core check`: the device, the weights, the optimizer, and a step if asked."""
