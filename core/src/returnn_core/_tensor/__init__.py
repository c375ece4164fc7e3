"""Arrays with named axes. Works on NumPy arrays and torch tensors without importing torch."""

from returnn_core._tensor import dim  # noqa: F401 (it has to load before the modules that it imports)
