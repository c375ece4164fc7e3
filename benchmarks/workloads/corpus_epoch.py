"""From a corpus in place to shuffled, padded batches. The time includes opening it, but not importing libraries."""

import io
import os
from collections.abc import Iterator
from glob import glob
from typing import Any

import soundfile

from benchmarks.workloads import job
from benchmarks.workloads.make_audio import RATE

BATCH_SEQS = 16
LOG_MEL = {"features": "log_mel_filterbank", "num_feature_filters": 80, "peak_normalization": False}

_SHUFFLE_BUFFER = 100
_SPECS: dict[str, dict[str, Any]] = {
    "cuts": {"class": "LhotseDataset", "path": "train.jsonl.gz", "audio": LOG_MEL},
    "shar": {"class": "LhotseDataset", "path": "shar", "audio": LOG_MEL},
    "webdataset": {"class": "WebDataset", "path": "*.tar", "audio": {"features": "raw", "peak_normalization": False}},
}

Batches = Iterator[tuple[list[str], float]]  # The tags of each batch, and its seconds without the padding.


def with_us(kind: str) -> Batches:
    from returnn_core import kit, open_dataset

    spec = _SPECS[kind] | {"targets": None, "seq_ordering": "random"}
    with open_dataset(spec) as dataset:
        next(iter(dataset.epoch(2)))  # Loads what is imported late.
    frames_per_second = RATE if kind == "webdataset" else 100

    def batches() -> Batches:
        with open_dataset(spec) as dataset:
            for batch in kit.iter_batches(dataset.epoch(1), kit.Batching(max_seqs=BATCH_SEQS), keys=["data"]):
                yield batch.tags, batch.lengths["data"].sum() / frames_per_second

    return batches()


class LhotseFeatures:
    """A dataset as Lhotse has them: it is indexed by a batch of cuts."""

    def __init__(self) -> None:
        import lhotse.dataset

        extractor = lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80))
        # One cut at a time is faster on a CPU than the default, which pads the samples first.
        self._compute = lhotse.dataset.OnTheFlyFeatures(extractor, use_batch_extract=False)

    def __getitem__(self, cuts: Any) -> tuple[list[str], float, Any]:
        features, lengths = self._compute(cuts)
        return [cut.id for cut in cuts], int(lengths.sum()) / 100, features


def with_lhotse(kind: str, workers: int) -> Batches:
    import lhotse.dataset
    import torch

    torch.set_num_threads(1 if workers else 2)
    features: Any = LhotseFeatures()
    features[lhotse.load_manifest_lazy("train.jsonl.gz").subset(first=1)]  # Loads what is imported late.

    def batches() -> Batches:
        if kind == "shar":
            cuts = lhotse.CutSet.from_shar(in_dir="shar", split_for_dataloading=True, shuffle_shards=True)
            sampler = lhotse.dataset.DynamicCutSampler(
                cuts, max_cuts=BATCH_SEQS, shuffle=True, shuffle_buffer_size=_SHUFFLE_BUFFER
            )
            stream = lhotse.dataset.IterableDatasetWrapper(features, sampler)
            loader = torch.utils.data.DataLoader(stream, None, num_workers=workers)
        else:
            cuts = lhotse.load_manifest_lazy("train.jsonl.gz")
            sampler = lhotse.dataset.DynamicCutSampler(cuts, max_cuts=BATCH_SEQS, shuffle=True)
            loader = torch.utils.data.DataLoader(features, None, sampler=sampler, num_workers=workers)
        for tags, seconds, _ in loader:
            yield tags, seconds

    return batches()


def with_webdataset(workers: int) -> Batches:
    """soundfile decodes, as it does for us."""
    import torch
    import webdataset

    def collate(rows: list[Any]) -> tuple[list[str], float, torch.Tensor]:
        samples = [soundfile.read(io.BytesIO(row["flac"]), dtype="float32")[0] for row in rows]
        padded = torch.nn.utils.rnn.pad_sequence(list(map(torch.from_numpy, samples)), batch_first=True)
        return [row["__key__"] for row in rows], sum(map(len, samples)) / RATE, padded

    def batches() -> Batches:
        rows = webdataset.WebDataset(sorted(glob("*.tar")), shardshuffle=100).shuffle(_SHUFFLE_BUFFER)
        for tags, seconds, _ in torch.utils.data.DataLoader(rows, BATCH_SEQS, collate_fn=collate, num_workers=workers):
            yield tags, seconds

    return batches()


def main(data: list[str], kind: str, workers: int = 0, **_: Any) -> None:
    os.chdir(data[0])
    if job.is_ours():
        batches = with_us(kind)
    elif kind == "webdataset":
        batches = with_webdataset(workers)
    else:
        batches = with_lhotse(kind, workers)
    cpu_before = job.tree_cpu_seconds()
    clock = job.Clock()
    results = list(batches)
    wall = clock.read()["wall"]
    cpu = job.tree_cpu_seconds() - cpu_before
    tags = job.Digest()
    tags.add_tags(sorted(tag for batch_tags, _ in results for tag in batch_tags))
    job.report(wall_speed=sum(seconds for _, seconds in results) / wall, cpu=cpu, tags=str(tags))


if __name__ == "__main__":
    main(**job.parameters())
