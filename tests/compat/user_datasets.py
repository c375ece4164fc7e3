"""Datasets as RETURNN's users write them."""

import numpy as np

import returnn_core_compat

returnn_core_compat.install()

from returnn.datasets import Dataset, DatasetSeq, init_dataset  # noqa: E402
from returnn.datasets.cached2 import CachedDataset2  # noqa: E402
from returnn.datasets.hdf import HDFDataset  # noqa: E402
from returnn.datasets.map import MapDatasetBase  # noqa: E402

LENGTHS = [4, 1, 6, 3, 2, 7, 5]
TAGS = [f"item-{index}" for index in range(len(LENGTHS))]


def arrays(index):
    return {"data": np.full((LENGTHS[index], 2), index, "float32"), "classes": np.array([index % 3], "int64")}


class Ordered(CachedDataset2):
    """Follows the common options and imposed tags."""

    def __init__(self, path=__file__, **kwargs):
        super().__init__(**kwargs)
        self.path, self.file = path, open(path, "rb")  # noqa: SIM115  (An open file cannot be pickled.)
        self.num_inputs, self.num_outputs = 2, {"data": (2, 2), "classes": (3, 1)}
        self.labels = {"classes": ["zero", "one", "two"]}

    def init_seq_order(self, epoch=None, seq_list=None, seq_order=None):
        super().init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)
        if seq_list is not None:
            self.order = [TAGS.index(tag) for tag in seq_list]
        else:
            self.order = self.get_seq_order_for_epoch(epoch, len(LENGTHS), LENGTHS.__getitem__)
        self._num_seqs = len(self.order)
        return True

    def get_all_tags(self):
        return TAGS

    def supports_seq_order_sorting(self):
        return True

    def _collect_single_seq(self, seq_idx):
        index = self.order[seq_idx]
        return DatasetSeq(seq_idx, arrays(index)["data"], targets=arrays(index)["classes"], seq_tag=TAGS[index])


class ByIndexOnly(Ordered):
    def init_seq_order(self, epoch=None, seq_list=None, seq_order=None):
        assert seq_list is None
        return super().init_seq_order(epoch, None if seq_order is None else [TAGS[index] for index in seq_order])


class Bare(CachedDataset2):
    """Takes no options, and knows neither its size nor any order but one."""

    def __init__(self):
        super().__init__()
        self.num_outputs = {"classes": (3, 1)}

    def _collect_single_seq(self, seq_idx):
        if seq_idx >= len(LENGTHS):
            return None
        features = arrays(seq_idx) | {"text": np.array(f"nº {seq_idx}"), "weight": np.array(0.5, "float32")}
        return DatasetSeq(seq_idx, features, seq_tag=TAGS[seq_idx], complete_frac=(seq_idx + 1) / len(LENGTHS))


class Direct(Dataset):
    """Implements the protocol without CachedDataset2."""

    num_inputs, num_outputs, num_seqs = 2, {"classes": (3, 1)}, len(LENGTHS)

    def get_data(self, seq_idx, key):
        return arrays(seq_idx)[key].astype(self.get_data_dtype(key))


class Wrapper(CachedDataset2):
    def __init__(self, dataset, **kwargs):
        super().__init__(**kwargs)
        self.inner = init_dataset(dataset)
        self.num_outputs = self.inner.num_outputs

    def init_seq_order(self, epoch=None, seq_list=None, seq_order=None):
        super().init_seq_order(epoch=epoch)
        return self.inner.init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)

    def _collect_single_seq(self, seq_idx):
        if not self.inner.is_less_than_num_seqs(seq_idx):
            return None
        self.inner.load_seqs(seq_idx, seq_idx + 1)
        return DatasetSeq(seq_idx, self.inner.get_data(seq_idx, "data"), seq_tag=self.inner.get_tag(seq_idx))


class WithEnergy(HDFDataset):
    def _collect_single_seq(self, seq_idx):
        seq = super()._collect_single_seq(seq_idx)
        seq.features["energy"] = np.square(seq.features["data"].astype("float32")).sum(axis=1, keepdims=True)
        return seq


class Items(MapDatasetBase):
    def __init__(self, size=7):
        super().__init__({"data": {"shape": (None, 2)}, "classes": {"shape": (None,), "dim": 3, "sparse": True}})
        self.size, self.reads = size, []

    def __len__(self):
        return self.size

    def __getitem__(self, index):
        self.reads.append(index)
        return arrays(index)

    def get_seq_len(self, index):
        return LENGTHS[index]

    def get_seq_tag(self, index):
        return TAGS[index]
