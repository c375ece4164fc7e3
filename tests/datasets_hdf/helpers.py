"""Files made with plain h5py, so that the reader is not only tested against our own writers."""

import h5py
import numpy as np

from returnn_core import open_dataset

LENGTHS = [2, 0, 3]
FRAMES = np.arange(10, dtype="float32").reshape(5, 2)


def make_file(path, entries=None, *, attrs=None, sizes=None, **file_options):
    """Three dense sequences, changed by `entries`: None removes one, and a dict holds options of `create_dataset`."""
    usual = {"inputs": FRAMES, "seqTags": [b"a", b"b", b"c"], "seqLengths": [[n, 0] for n in LENGTHS]}
    with h5py.File(path, "w", **file_options) as root:
        for name, value in (usual | (entries or {})).items():
            if isinstance(value, dict):
                root.create_dataset(name, **value)
            elif value is not None:
                root[name] = value
        root.attrs.update(attrs or {})
        if sizes:
            root.require_group("targets/size").attrs.update(sizes)
    return str(path)


def with_classes(path, entries=None, dim=7):
    classes = {"targets/data/classes": np.array([4, 5, 6], "int32"), "seqLengths": [[n, 1] for n in LENGTHS]}
    return make_file(path, classes | (entries or {}), sizes={"classes": [dim, 1]})


def open_files(*paths, **options):
    return open_dataset({"class": "HDFDataset", "files": list(paths), **options})


def contents(*paths, **options):
    with open_files(*paths, **options) as dataset:
        return [(seq.tag, {key: array.tolist() for key, array in seq.data.items()}) for seq in dataset.epoch(1)]


def values(*paths, key="data", **options):
    return [data[key] for _, data in contents(*paths, **options)]


def streams(*paths, **options):
    with open_files(*paths, **options) as dataset:
        return dict(dataset.streams)


SEQS = [FRAMES[:2].tolist(), [], FRAMES[2:].tolist()]
