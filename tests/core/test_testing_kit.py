import itertools
import threading

import numpy as np
import pytest

from core.helpers import Bare, Measured
from returnn_core import Dataset, Stream
from returnn_core.kit import pad
from returnn_core.testing import ContractError, check_dataset

LENGTHS = [3, 0, 5, 2, 8, 4, 4]


class Stateful(Measured):
    counter = itertools.count()

    def arrays(self, i):
        return super().arrays(i) | {"data": np.full(self.sizes[i], next(self.counter), np.int32)}


class Misdescribed(Measured):
    def __init__(self, lengths, stream):
        super().__init__(lengths)
        self.streams["data"] = stream


class SortsItsReads(Measured):
    def read(self, indices, epoch):
        return super().read(np.sort(indices), epoch)


class RoughLengths(Measured):
    def lengths(self):
        return {"data": np.array(self.sizes) + 1}


class PadsWithOnes(Measured):
    def read_padded(self, indices, keys, epoch):
        batch = pad(self.read(indices, epoch), keys)
        batch.data["data"] = np.maximum(batch.data["data"], 1)
        return batch


class KeepsALock(Measured):
    def read(self, indices, epoch):
        self.lock = threading.Lock()
        return super().read(indices, epoch)


class ClosesOnce(Measured):
    def close(self):
        del self.bad


class IgnoresPartitions(Dataset):
    def __init__(self, options, lengths):
        super().__init__(options)
        self.inner = self.open_member({"class": Measured, "lengths": lengths}, "inner")
        self.streams = self.inner.streams

    def plan(self, number):
        return self.inner.epoch(number)


@pytest.mark.parametrize("cls", [Bare, Measured])
def test_sound_sources_pass(cls):
    assert check_dataset({"class": cls, "lengths": LENGTHS, "seq_ordering": "laplace:2"}) is None


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"class": Stateful}, "Reading an epoch again gives other data"),
        ({"class": Misdescribed, "stream": Stream("int64")}, "is int32, not int64"),
        ({"class": Misdescribed, "stream": Stream("int32", (2,))}, "has the shape"),
        ({"class": Misdescribed, "stream": Stream("int32", sparse=True, dim=3)}, "leaves the 3 classes"),
        ({"class": SortsItsReads}, "out of order"),
        ({"class": RoughLengths}, "not exact for 'data'"),
        ({"class": PadsWithOnes}, "read_padded disagrees"),
        ({"class": KeepsALock}, "Pickling the source"),
        ({"class": ClosesOnce}, "Closing the source a second time"),
        ({"class": IgnoresPartitions}, "lose none and repeat 'seq-0'"),
    ],
)
def test_each_kind_of_fault_is_found(options, message):
    with pytest.raises(ContractError, match=message):
        check_dataset({"lengths": LENGTHS, **options})
