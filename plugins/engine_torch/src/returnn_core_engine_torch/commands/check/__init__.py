"""`returnn-core check`."""
