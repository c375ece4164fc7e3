"""The optimizer and the update."""
