"""The observers that need torch. Their interface is that of all engines."""

from returnn_core_training.observers import Observer, Pass, Run, Step

__all__ = ["Observer", "Pass", "Run", "Step"]
