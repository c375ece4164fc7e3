"""Scores, the file that keeps them, and the learning rates that follow from them."""
