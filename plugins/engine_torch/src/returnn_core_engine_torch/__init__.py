"""Training, evaluation and forwarding with PyTorch."""
