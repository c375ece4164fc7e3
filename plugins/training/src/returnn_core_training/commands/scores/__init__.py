"""`returnn-core scores`."""
