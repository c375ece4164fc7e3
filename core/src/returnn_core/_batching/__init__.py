"""From an epoch of sequences to padded batches, read ahead by threads."""
