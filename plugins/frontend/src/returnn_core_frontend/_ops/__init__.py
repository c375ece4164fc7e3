"""Functions on tensors, one module per topic."""
