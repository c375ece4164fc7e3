"""Several ranks. The engine sees a `Team`; only the teams of a run under torchrun import `torch.distributed`."""
