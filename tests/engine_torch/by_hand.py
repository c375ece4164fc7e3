"""What ranks should compute, in one process and with torch alone."""

import copy

import numpy as np
import torch
from torch import nn

from engine_torch.helpers import BASE
from engine_torch.ranks import FILLER, RANKS


class Replica:
    """The model of RANKS, as it starts."""

    def __init__(self):
        config = {}
        exec(BASE + RANKS, config)
        torch.manual_seed(1640261892)
        self.model, self.source = config["Net"](), config["Frames"]()
        self.optimizer = torch.optim.SGD(self.model.parameters(), lr=0.01, momentum=0.5)
        self.loss_sum = self.frames = 0

    def loss(self, tags):
        seqs = self.source.read(np.array([int(tag.removeprefix("seq-")) for tag in tags]), None)
        data, labels = (
            nn.utils.rnn.pad_sequence([torch.tensor(seq.data[key]) for seq in seqs], True, padding)
            for key, padding in (("data", 0), ("classes", -100))
        )
        loss = nn.functional.cross_entropy(self.model(data).transpose(1, 2), labels.long(), reduction="sum")
        self.loss_sum, self.frames = self.loss_sum + loss.item(), self.frames + int((labels >= 0).sum())
        return loss

    def buffers(self):
        return copy.deepcopy(dict(self.model.named_buffers()))

    def update(self):
        self.optimizer.step()
        self.optimizer.zero_grad()


def train_on_mean_gradients(epochs, mode, accumulated=1, clip=None):
    """`epochs` has the batches of each rank. Returns the weights and the last epoch's score."""
    replica = Replica()
    for by_rank in epochs:
        replica.loss_sum = replica.frames = 0
        statistics = [replica.buffers()] * len(by_rank)
        for number, batches in enumerate(zip(*by_rank, strict=True), 1):
            real = [rank for rank, tags in enumerate(batches) if FILLER not in tags]
            for rank in real:
                replica.model.load_state_dict(statistics[rank], strict=False)
                (replica.loss(batches[rank]) / len(real)).backward()
                statistics[rank] = replica.buffers()
            statistics = [own if rank in real else statistics[real[0]] for rank, own in enumerate(statistics)]
            if number % accumulated == 0:
                if clip:
                    nn.utils.clip_grad_norm_(replica.model.parameters(), clip)
                replica.update()
                if mode == "grad":  # DistributedDataParallel hands rank 0's buffers to all.
                    statistics = statistics[:1] * len(by_rank)
        replica.model.load_state_dict(statistics[0], strict=False)
        replica.optimizer.zero_grad()
    return replica.model.state_dict(), replica.loss_sum / replica.frames


def train_apart(epochs, period, *, at_end, with_state=False):
    """Rank 0's weights, if the ranks that have learnt something are averaged after every `period` steps."""
    replicas = [Replica() for _ in epochs[0]]
    for by_rank in epochs:
        for start in range(0, longest := max(map(len, by_rank)), period):
            for replica, batches in zip(replicas, by_rank, strict=True):
                for tags in batches[start : start + period]:
                    replica.loss(tags).backward()
                    replica.update()
            if start + period <= longest or at_end:
                active = [len(batches) > start for batches in by_rank]
                _average([list(replica.model.parameters()) for replica in replicas], active)
        if with_state:
            everyone = [True] * len(replicas)
            _average([[r.model.norm.running_mean, r.model.norm.running_var] for r in replicas], everyone)
            _average([[state["momentum_buffer"] for state in r.optimizer.state.values()] for r in replicas], everyone)
    return replicas[0].model.state_dict()


def _average(tensors_by_rank, counted):
    for tensors in zip(*tensors_by_rank, strict=True):
        mean = torch.stack([tensor.data for tensor, counts in zip(tensors, counted, strict=True) if counts]).mean(0)
        for tensor in tensors:
            tensor.data.copy_(mean)
