"""Runs code written for RETURNN: `install()` makes `import returnn...` resolve to returnn-core."""

from returnn_core_compat.alias import install

__all__ = ["install"]
