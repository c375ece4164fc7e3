"""Encoders."""

from returnn_core_frontend.encoder import base, conformer

__all__ = ["base", "conformer"]
