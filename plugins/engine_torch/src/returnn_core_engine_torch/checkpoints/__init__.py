"""Checkpoints as checksummed units: saving, finding, resuming and pruning."""
