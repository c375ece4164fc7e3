"""The models and settings of the trainings, shared by the config and the bare loop."""

from typing import Any

import torch
from torch import nn

from benchmarks.workloads.make_hdf import NUM_CLASSES

LEARNING_RATE = 0.01


class Blstm(nn.Module):
    def __init__(self, features: int) -> None:
        super().__init__()
        self.encoder = nn.LSTM(features, 256, num_layers=2, batch_first=True, bidirectional=True)
        self.output = nn.Linear(512, NUM_CLASSES)

    def loss(self, data: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.output(self.encoder(data)[0]).flatten(0, 1), classes.flatten().long())


class Trivial(nn.Module):
    """Looks at each sequence's first frame only, so that a step costs next to nothing whatever the data."""

    def __init__(self, features: int) -> None:
        super().__init__()
        self.output = nn.Linear(features, NUM_CLASSES)

    def loss(self, data: torch.Tensor, classes: torch.Tensor) -> torch.Tensor:
        return nn.functional.cross_entropy(self.output(data[:, 0]), classes[:, 0].long())


MODELS: dict[str, Any] = {"blstm": Blstm, "trivial": Trivial}
