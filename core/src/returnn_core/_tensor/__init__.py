"""Arrays with named axes. Works on NumPy arrays and torch tensors without importing torch."""
