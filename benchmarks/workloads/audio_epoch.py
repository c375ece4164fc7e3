"""Reads an epoch of audio, after a few sequences of an earlier one have loaded the libraries and started workers."""

from itertools import islice
from typing import Any

from benchmarks.workloads import datasets, job
from benchmarks.workloads.make_audio import RATE
from benchmarks.workloads.readers import Reader, reader

_WARM_UP_SEQS = 8
_BATCH_SAMPLES = 200 * RATE


def features(source: Reader, frames_per_second: int) -> None:
    tags, lengths, frames = job.Digest(), job.Digest(), 0
    clock = job.Clock()
    source.begin(2)
    for tag, array in source.sequences():
        tags.add_tags([tag])
        lengths.add_tags([str(array.shape)])
        frames += len(array)
    speeds = {f"{name}_speed": frames / frames_per_second / seconds for name, seconds in clock.read().items()}
    job.report(**speeds, tags=str(tags), lengths=str(lengths))


def joined_batches(source: Reader) -> None:
    """The two programs draw other speeds, so only the order of the sequences is the same."""
    tags, clock = job.Digest(), job.Clock()
    source.begin(2)
    for batch_tags, _ in source.batches(_BATCH_SAMPLES, None):
        tags.add_tags(batch_tags)
    job.report(**clock.read(), tags=str(tags))


def main(data: list[str], kind: str, workers: int = 0, **_: Any) -> None:
    source = reader(batched=kind == "joined")
    if kind == "joined":
        spec = datasets.speech_with_alignments(data[0])
    else:
        spec = datasets.ogg_zip(data[0], datasets.RAW if kind == "raw" else datasets.LOG_MEL)
    source.open(datasets.in_workers(spec, workers))
    source.begin(1)
    list(islice(source.sequences(), _WARM_UP_SEQS))
    if kind == "joined":
        joined_batches(source)
    else:
        features(source, RATE if kind == "raw" else 100)


if __name__ == "__main__":
    main(**job.parameters())
