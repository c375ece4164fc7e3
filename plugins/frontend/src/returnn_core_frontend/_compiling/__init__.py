"""`torch.compile` for rf models. It cannot follow dims, so a layer is first traced into a graph of raw tensors."""
