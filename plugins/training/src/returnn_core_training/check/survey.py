"""One dataset through all the epochs of a pass over its data."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from returnn_core import Dataset
from returnn_core.kit import Batching, Cursor, IndexedEpoch, Progress, examples
from returnn_core_training.check.engine import BatchPlan, LargestBatch
from returnn_core_training.check.figures import LengthFigures
from returnn_core_training.check.findings import Findings
from returnn_core_training.check.lengths import BatchCounts, EpochLengths
from returnn_core_training.check.reading import EpochReader, family, has_all_lengths
from returnn_core_training.check.tags import RepeatedTags

_MOST_BATCHED = 500_000  # Sequences. Without `deep`, the epochs after these are opened but not batched.
_DROPPING = ("max_seq_length", "min_seq_length", "drop_last_batch", "chunking", "buckets")
_FILTERS = ("seq_list_filter_file", "unique_seq_tags", "epoch_wise_filter")


class Survey:
    def __init__(
        self, dataset: Dataset, batching: Batching | None, classes: Mapping[str, int | None], findings: Findings
    ) -> None:
        self._dataset = dataset
        self._batching = batching
        self._keys = list(classes)
        self._findings = findings
        self._reader = EpochReader(dataset, classes, findings)
        self._tags = RepeatedTags(dataset, findings)
        self._place = f"Dataset {dataset.name!r}"
        self._counts = BatchCounts()
        self._sizes: dict[int, int | None] = {}  # By epoch.
        self._figures: dict[str, LengthFigures] = {}
        self._exact = True
        self._longest_epoch: EpochLengths | None = None  # That with the longest sequence.

    def run(self, last_epoch: int, deep: bool) -> None:
        numbers = range(1, (self._dataset.epochs_per_pass or last_epoch) + 1)
        with Progress(f"Checking {self._dataset.name}", len(numbers), "epochs") as progress:
            for number in progress.over(numbers):
                self._findings.attempt(self._visit, number, deep)
        self._findings.attempt(self._tags.report, deep)
        if len(self._sizes) == len(numbers):
            self._report_empty_epochs()
            self._report_losses_to_filters()
        self._report_losses_to_batching()

    def summary(self) -> dict[str, Any]:
        dataset, counts = self._dataset, self._counts
        return {
            "epochs_per_pass": dataset.epochs_per_pass,
            "seqs_stored": None if dataset.corpus is None else len(dataset.corpus),
            "seqs_per_epoch": _mean([size for size in self._sizes.values() if size is not None]),
            "batches_per_epoch": _mean(counts.per_epoch),
            "lost_share": counts.lost / counts.seqs if counts.seqs else None,
            "estimated": not (self._exact and counts.exact),
            "keys": {key: self._key_summary(key) for key in dataset.streams},
        }

    def plan(self) -> BatchPlan | None:
        """None if there is no batch to run a step on."""
        if self._batching is None:
            return None
        if self._batching.grouping:
            first = LargestBatch(1, Cursor(), self._batching, values=0)
            return BatchPlan(largest=[first], batches_per_epoch=None, largest_with=None)
        if self._counts.largest is None:
            return None
        return BatchPlan(
            largest=_largest(self._counts, self._batching),
            batches_per_epoch=_mean(self._counts.per_epoch),
            largest_with=self._largest_with,
        )

    def _largest_with(self, batching: Batching) -> list[LargestBatch]:
        counts = BatchCounts()
        if self._longest_epoch is not None:
            counts.add(self._longest_epoch, attrs.evolve(batching, drop_last_batch=False), self._keys)
        return _largest(counts, batching)

    def _visit(self, number: int, deep: bool) -> None:
        epoch = self._dataset.epoch(number)
        self._sizes[number] = epoch.size
        if deep:
            self._add(self._reader.whole(epoch), deep)
        elif not self._figures:
            self._add(self._reader.sampled(epoch), deep)
        elif isinstance(epoch, IndexedEpoch):
            self._reader.touch(epoch)
            if has_all_lengths(epoch):
                self._add(self._reader.unread(epoch), deep)
        self._tags.note(epoch)

    def _add(self, measured: EpochLengths, deep: bool) -> None:
        if self._sizes[measured.number] is None and measured.scale is not None:
            self._sizes[measured.number] = round(len(measured) * measured.scale)
        self._exact &= measured.exact
        if not len(measured):
            return
        for key in measured.lengths():
            self._figures.setdefault(key, LengthFigures(key)).add(measured)

        batching = self._batching
        if batching is None or batching.grouping:  # A user's function may look at the data, of which there is none.
            return
        if not deep:
            if self._counts.seqs >= _MOST_BATCHED:
                return
            measured = measured.thinned(batching)
        self._counts.add(measured, batching, self._keys)
        if self._counts.longest and self._counts.longest.epoch == measured.number:
            self._longest_epoch = measured

    def _report_empty_epochs(self) -> None:
        empty = [number for number, size in self._sizes.items() if size == 0]
        if not empty:
            return
        message = f"{self._place} has no sequence in the epochs {examples(empty, 10)}. Check its filters."
        # Training passes over an empty epoch, while evaluation has no score to give.
        if self._dataset.name == "train" and len(empty) < len(self._sizes):
            self._findings.warn(message)
        else:
            self._findings.fault(message)

    def _report_losses_to_filters(self) -> None:
        dataset, sizes = self._dataset, self._sizes
        own = [member.options for member in family(dataset) if member.corpus is dataset.corpus]
        filters = sorted({name for options in own for name in options.changed(*_FILTERS)})
        if dataset.corpus is None or not filters or None in sizes.values():
            return
        repeats = max(options.repeat_epoch for options in own)
        passes = len(sizes) / max(options.partition_epoch for options in own)
        stored = len(dataset.corpus) // max(options.num_shards for options in own)
        lost = stored - round(sum(filter(None, sizes.values())) / (repeats * passes))
        if lost > 0:
            self._warn_of_loss(f"{lost:,} of {stored:,} sequences ({lost / stored:.1%})", filters)

    def _report_losses_to_batching(self) -> None:
        counts = self._counts
        if not counts.lost:
            return
        amount = f"{counts.lost:,} of {counts.seqs:,} sequences ({counts.lost / counts.seqs:.1%})"
        if not counts.exact:
            amount = f"about {amount}"
        self._warn_of_loss(amount, [name for name in _DROPPING if getattr(self._batching, name)])

    def _warn_of_loss(self, amount: str, causes: Sequence[str]) -> None:
        self._findings.warn(f"{self._place}: {amount} are lost to {' and '.join(causes)}.")

    def _key_summary(self, key: str) -> dict[str, Any]:
        stream = self._dataset.streams[key]
        summary: dict[str, Any] = {"dtype": stream.dtype, "shape": stream.shape, "sparse": stream.sparse}
        summary |= {"dim": stream.dim, "lengths": None, "padding": None}
        figures = self._figures.get(key)
        if figures is not None:
            summary["lengths"] = figures.summary()
            if figures.tells_padding and self._counts.padded_frames[key]:
                summary["padding"] = 1 - self._counts.frames[key] / self._counts.padded_frames[key]
        return summary


def _largest(counts: BatchCounts, batching: Batching) -> list[LargestBatch]:
    batching = attrs.evolve(batching, drop_last_batch=False)
    planned = dict.fromkeys(filter(None, [counts.largest, counts.longest]))
    return [LargestBatch(batch.epoch, batch.start, batching, batch.values) for batch in planned]


def _mean(numbers: Sequence[float]) -> int | None:
    if not numbers:
        return None
    return round(sum(numbers) / len(numbers))
