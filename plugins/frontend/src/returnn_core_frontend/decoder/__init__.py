"""Decoders."""

from returnn_core_frontend.decoder import transformer

__all__ = ["transformer"]
