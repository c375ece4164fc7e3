"""Reads a shuffled epoch of a HuggingFaceDataset, after a few sequences of an earlier one have loaded the libraries."""

from itertools import islice
from pathlib import Path
from typing import Any

from benchmarks.workloads import job
from benchmarks.workloads.readers import reader

_WARM_UP_SEQS = 8


def dataset(folder: str, kind: str) -> dict[str, Any]:
    text = {"dtype": "int32", "shape": [None], "sparse": True, "vocab": {"vocab_file": f"{folder}/words.vocab"}}
    data_format = {"data": text}
    if kind == "audio":
        data_format = {"data": {"dtype": "float32", "shape": [None]}, "text": text}
    return {
        "class": "HuggingFaceDataset",
        "dataset_opts": sorted(map(str, Path(folder).glob("*.arrow"))),
        "rename_columns": {kind: "data"},
        "data_format": data_format,
        "seq_ordering": "random",
    }


def main(data: list[str], kind: str, **_: Any) -> None:
    source = reader()
    source.open(dataset(data[0], kind))
    source.begin(1)
    list(islice(source.sequences(), _WARM_UP_SEQS))
    tags = job.Digest()
    arrays = job.Digest()
    clock = job.Clock()
    source.begin(2)
    for tag, array in source.sequences():
        tags.add_tags([tag])
        arrays.add_array(array[-100:])
    job.report(**clock.read(), tags=str(tags), arrays=str(arrays))


if __name__ == "__main__":
    main(**job.parameters())
