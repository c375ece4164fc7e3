"""Our datasets in people's own PyTorch loops, and PyTorch's datasets in ours."""
