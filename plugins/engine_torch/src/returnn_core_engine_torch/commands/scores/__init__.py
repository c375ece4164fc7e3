"""`returnn-core scores`. Nothing here imports torch."""
