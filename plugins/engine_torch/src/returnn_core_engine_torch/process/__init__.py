"""The process around a training: signals, locks, supervision and failure reports."""
