"""A returnn-core engine that trains NumPy models."""
