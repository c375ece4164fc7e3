import os
import time
from pathlib import Path
from typing import ClassVar

import numpy as np

from returnn_core import BadSequenceError, CachedFile, Dataset, Seq, Stream
from returnn_core.kit import Epoch, pad


class Lines:
    """A source with one sequence for each line of its files. It records what is done to it."""

    alive: ClassVar[list] = []
    reads: ClassVar[list] = []

    def __init__(self, files):
        self.files, self.closed = list(files), False
        self._places = [(file, tag) for file in files for tag in Path(file).read_text().split()]
        self.streams = {"data": Stream("float64" if "wide" in os.path.basename(files[0]) else "float32")}
        self.alive.append(self)

    def __len__(self):
        return len(self._places)

    def tags(self):
        return [tag for _, tag in self._places]

    def lengths(self):
        return {"data": np.full(len(self), 2)}

    def read(self, indices, epoch):
        assert not self.closed and all(os.path.exists(file) for file in self.files)
        tags = [self._places[i][1] for i in indices]
        self.reads.extend(tags)
        if "bad" in tags:
            raise BadSequenceError("A bad one.")
        draws = [state.rand(2).astype("float32") for state in epoch.random_states(tags)]
        return [Seq(tag, {"data": draw}) for tag, draw in zip(tags, draws, strict=True)]

    def read_padded(self, indices, keys, epoch):
        self.reads.append("padded")
        return pad(self.read(indices, epoch), keys)

    def close(self):
        self.closed = True
        self.alive.remove(self)


class Streamed(Dataset):
    """Hides the random access of its member."""

    def __init__(self, options, dataset):
        super().__init__(options)
        self.member = self.open_member(dataset, "member")
        self.streams = self.member.streams

    def plan(self, number):
        return _Stream(self, number)


class _Stream(Epoch):
    def stream(self):
        return iter(self.dataset.member.epoch(self.number))


def write_files(folder, counts):
    """File i has the tags `i-0`, `i-1` and so on, in ten bytes each."""
    folder.mkdir(exist_ok=True)
    for i, count in enumerate(counts):
        (folder / f"{i}.lines").write_text("".join(f"{f'{i}-{j}':<9}\n" for j in range(count)))
    return [str(folder / f"{i}.lines") for i in range(len(counts))]


def all_tags(counts):
    return sorted(f"{i}-{j}" for i, count in enumerate(counts) for j in range(count))


def lines(files, **options):
    return {"class": Lines, "files": files, "seq_ordering": "default", **options}


def shuffled_lines(files):
    return lines(files, seq_ordering="random")


def cached_lines(files):
    return lines([CachedFile(file) for file in files])


def streamed_lines(files):
    return {"class": Streamed, "dataset": lines(files)}


def hdf(pairs, column=0):
    return {"class": "HDFDataset", "files": [CachedFile(pair[column]) for pair in pairs], "seq_ordering": "random"}


def meta(pairs):
    return {
        "class": "MetaDataset",
        "datasets": {"feat": hdf(pairs), "align": hdf(pairs, 1)},
        "data_map": {"data": ("feat", "data"), "classes": ("align", "data")},
        "seq_order_control_dataset": "feat",
    }


def distribute(files, get=lines, **options):
    return {"class": "DistributeFilesDataset", "files": files, "get_sub_epoch_dataset": get, **options}


def tags(epoch):
    return [seq.tag for seq in epoch]


def open_files():
    return sorted(os.path.basename(file) for source in list(Lines.alive) for file in source.files)


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)
