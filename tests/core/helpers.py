import numpy as np

from returnn_core import BadSequenceError, Seq, Stream, open_dataset


class Bare:
    """The least that a source has to be. Each frame of `data` holds its sequence's index plus one."""

    def __init__(self, lengths, tags=None, bad=()):
        self.streams = {"data": Stream("int32", sparse=True), "classes": Stream("int32"), "raw": Stream("string")}
        self.sizes, self.bad = list(lengths), set(bad)
        self.names = tags or [f"seq-{i}" for i in range(len(self.sizes))]
        self.reads, self.closed = [], 0

    def __len__(self):
        return len(self.sizes)

    def read(self, indices, epoch):
        self.reads += indices.tolist()
        for index in self.bad.intersection(indices.tolist()):
            raise BadSequenceError(f"{self.names[index]} is damaged.")
        return [Seq(self.names[i], self.arrays(i)) for i in indices]

    def arrays(self, i):
        return {
            "data": np.full(self.sizes[i], i + 1, np.int32),
            "classes": np.arange(self.sizes[i] % 4, dtype=np.int32),
            "raw": np.array(f"text {i}"),
        }

    def close(self):
        self.closed += 1


class Measured(Bare):
    def tags(self):
        return self.names

    def lengths(self):
        return {"data": np.array(self.sizes), "classes": np.array(self.sizes) % 4}


def dataset(lengths, cls=Measured, **options):
    return open_dataset({"class": cls, "lengths": lengths, **options})


def order(opened, epoch=1):
    return opened.epoch(epoch).indices.tolist()
