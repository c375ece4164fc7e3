"""Finding tags that a dataset has more than once."""

from collections.abc import Sequence
from typing import TypeGuard

import numpy as np

from returnn_core import Dataset
from returnn_core.kit import Array, Epoch, IndexedEpoch, SourceDataset, examples
from returnn_core_training.check.findings import Findings
from returnn_core_training.check.reading import family


class RepeatedTags:
    def __init__(self, dataset: Dataset, findings: Findings) -> None:
        self._dataset = dataset
        self._findings = findings
        self._hashes: dict[int, Array] = {}  # By epoch.

    def note(self, epoch: Epoch) -> None:
        """A dataset that opens other files for each epoch cannot see what they share."""
        dataset = self._dataset
        opens_files = dataset.corpus is None and not dataset.members and dataset.options.partition_epoch > 1
        if opens_files and isinstance(epoch, IndexedEpoch) and epoch.lengths():
            self._hashes[epoch.number] = np.unique(_hashed(_all_tags(epoch)))

    def report(self, deep: bool) -> None:
        if self._hashes:
            self._report_those_across_epochs()
        for dataset in family(self._dataset):
            if _lists_tags(dataset):
                dataset.report_repeated_tags()
            elif deep or all(_lists_tags(own) for own in family(dataset) if not own.members):
                self._report_own(dataset)

    def _report_those_across_epochs(self) -> None:
        hashes, counts = np.unique(np.concatenate(list(self._hashes.values())), return_counts=True)
        shared = hashes[counts > 1]
        if not len(shared):
            return
        number = next(number for number, own in self._hashes.items() if shared[0] in own)
        tags = _all_tags(self._dataset.epoch(number))
        found = np.flatnonzero(np.isin(_hashed(tags), shared))[:3]
        self._findings.warn(
            f"Dataset {self._dataset.name!r} has {len(shared):,} tags in more than one epoch of a pass, such as "
            f"{examples([tags[index] for index in found])}. Check whether a file is listed twice."
        )

    def _report_own(self, dataset: Dataset) -> None:
        """Those that no member has by itself."""
        if dataset.corpus is None or dataset.options.unique_seq_tags:
            return
        known = {tag for member in dataset.members if member.corpus is not None for tag in member.corpus.repeats}
        repeats = [tag for tag in dataset.corpus.repeats if tag not in known]
        if repeats:
            self._findings.warn(
                f"Dataset {dataset.name!r} has {len(repeats):,} tags more than once: {examples(repeats)}. "
                "Give each sequence a tag of its own."
            )


def _lists_tags(dataset: Dataset) -> TypeGuard[SourceDataset]:
    return isinstance(dataset, SourceDataset) and hasattr(dataset.source, "tags")


def _all_tags(epoch: Epoch) -> Sequence[str]:
    if isinstance(epoch, IndexedEpoch):
        return epoch.tags(np.arange(len(epoch)))
    return []


def _hashed(tags: Sequence[str]) -> Array:
    return np.fromiter(map(hash, tags), np.int64)
