"""`returnn-core checkpoint`."""
