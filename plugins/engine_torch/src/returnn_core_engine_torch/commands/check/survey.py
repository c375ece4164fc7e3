"""One dataset through all the epochs of a pass over its data."""

from collections import Counter
from collections.abc import Mapping
from typing import Any

import numpy as np

from returnn_core import Dataset
from returnn_core.kit import Batching, Epoch, IndexedEpoch, Progress, SourceDataset, examples
from returnn_core_engine_torch.commands.check.findings import Findings
from returnn_core_engine_torch.commands.check.outline import BatchCounts, Outline
from returnn_core_engine_torch.commands.check.reading import Reader, family, has_all_lengths

_MOST_BATCHED = 500_000  # Sequences. Without `deep`, the epochs after these are opened but not batched.
_DROPPING = ("max_seq_length", "min_seq_length", "drop_last_batch", "chunking", "buckets")
_FILTERS = ("seq_list_filter_file", "unique_seq_tags", "epoch_wise_filter")


class Survey:
    def __init__(
        self, dataset: Dataset, batching: Batching | None, classes: Mapping[str, int | None], findings: Findings
    ) -> None:
        self.dataset, self.batching, self.counts = dataset, batching, BatchCounts()
        self._keys, self._findings, self._reader = list(classes), findings, Reader(dataset, classes, findings)
        self._place = f"Dataset {dataset.name!r}"
        self._sizes: dict[int, int | None] = {}  # By epoch.
        self._histograms: dict[str, Counter[int]] = {}
        self._exact = True
        self._tag_hashes: list[Any] = []

    def run(self, last_epoch: int, deep: bool) -> None:
        numbers = range(1, (self.dataset.epochs_per_pass or last_epoch) + 1)
        with Progress(f"Checking {self.dataset.name}", len(numbers), "epochs") as progress:
            for number in progress.over(numbers):
                self._findings.attempt(self._visit, number, deep)
        self._findings.attempt(self._look_for_repeated_tags, deep)
        if len(self._sizes) == len(numbers):
            self._account_for_filters()
        if self.counts.lost and self.batching:
            about = "" if self.counts.exact else "about "
            names = " and ".join(name for name in _DROPPING if getattr(self.batching, name))
            self._findings.warn(
                f"{self._place}: {about}{self.counts.lost:,} of {self.counts.seqs:,} sequences "
                f"({self.counts.lost / self.counts.seqs:.1%}) are lost to {names}."
            )

    def summary(self) -> dict[str, Any]:
        sizes, counts = [size for size in self._sizes.values() if size is not None], self.counts
        return {
            "epochs_per_pass": self.dataset.epochs_per_pass,
            "seqs_stored": None if self.dataset.corpus is None else len(self.dataset.corpus),
            "seqs_per_epoch": round(sum(sizes) / len(sizes)) if sizes else None,
            "batches_per_epoch": round(sum(counts.per_epoch) / len(counts.per_epoch)) if counts.per_epoch else None,
            "lost_share": counts.lost / counts.seqs if counts.seqs else None,
            "estimated": not (self._exact and counts.exact),
            "keys": {key: self._key_summary(key) for key in self.dataset.streams},
        }

    def _visit(self, number: int, deep: bool) -> None:
        epoch = self.dataset.epoch(number)
        self._sizes[number] = epoch.size
        if deep or not self._histograms:
            self._add(self._reader.whole(epoch) if deep else self._reader.sampled(epoch), deep)
        elif isinstance(epoch, IndexedEpoch):
            self._reader.touch(epoch)
            if has_all_lengths(epoch):
                self._add(self._reader.unread(epoch), deep)
        self._note_tags(epoch)

    def _add(self, outline: Outline, deep: bool) -> None:
        if self._sizes[outline.number] is None and outline.scale is not None:
            self._sizes[outline.number] = round(len(outline) * outline.scale)
        self._exact &= outline.exact
        for key, lengths in outline.lengths().items() if len(outline) else ():
            values, counts = np.unique(lengths, return_counts=True)
            self._histograms.setdefault(key, Counter()).update(dict(zip(values.tolist(), counts.tolist(), strict=True)))
        if self.batching and len(outline) and (deep or self.counts.seqs < _MOST_BATCHED):
            self.counts.add(outline if deep else outline.thinned(self.batching), self.batching, self._keys)

    def _account_for_filters(self) -> None:
        sizes, dataset = self._sizes, self.dataset
        if empty := [number for number, size in sizes.items() if size == 0]:
            # Training passes over an empty epoch, while evaluation has no score to give.
            is_legal = dataset.name == "train" and len(empty) < len(sizes)
            message = f"{self._place} has no sequence in the epochs {examples(empty, 10)}. Check its filters."
            (self._findings.warn if is_legal else self._findings.fault)(message)
        own = [member.options for member in family(dataset) if member.corpus is dataset.corpus]
        filters = sorted({name for options in own for name in options.changed(*_FILTERS)})
        if dataset.corpus is not None and filters and None not in sizes.values():
            times = max(options.repeat_epoch for options in own) * len(sizes) / max(o.partition_epoch for o in own)
            stored = len(dataset.corpus) // max(options.num_shards for options in own)
            if (lost := stored - round(sum(filter(None, sizes.values())) / times)) > 0:
                self._findings.warn(
                    f"{self._place}: {lost:,} of {stored:,} sequences ({lost / stored:.1%}) are lost to "
                    f"{' and '.join(filters)}."
                )

    def _note_tags(self, epoch: Epoch) -> None:
        """A dataset that opens other files for each epoch cannot see what they share."""
        dataset = self.dataset
        opens_files = dataset.corpus is None and not dataset.members and dataset.options.partition_epoch > 1
        if opens_files and isinstance(epoch, IndexedEpoch) and epoch.lengths():
            self._tag_hashes.append(np.unique(np.fromiter(map(hash, epoch.tags(np.arange(len(epoch)))), np.int64)))

    def _look_for_repeated_tags(self, deep: bool) -> None:
        if self._tag_hashes:
            hashes, counts = np.unique(np.concatenate(self._tag_hashes), return_counts=True)
            if len(shared := hashes[counts > 1]):
                number = next(n for n, own in zip(self._sizes, self._tag_hashes, strict=False) if shared[0] in own)
                epoch = self.dataset.epoch(number)
                tags = epoch.tags(np.arange(len(epoch))) if isinstance(epoch, IndexedEpoch) else []
                found = np.flatnonzero(np.isin(np.fromiter(map(hash, tags), np.int64), shared))[:3]
                self._findings.warn(
                    f"{self._place} has {len(shared):,} tags in more than one epoch of a pass, such as "
                    f"{examples([tags[i] for i in found])}. Check whether a file is listed twice."
                )
        for dataset in family(self.dataset):
            if isinstance(dataset, SourceDataset) and hasattr(dataset.source, "tags"):
                dataset.report_repeated_tags()
            elif (deep or _has_tags_at_hand(dataset)) and (repeats := _own_repeats(dataset)):
                self._findings.warn(
                    f"Dataset {dataset.name!r} has {len(repeats):,} tags more than once: {examples(repeats)}. "
                    "Give each sequence a tag of its own."
                )

    def _key_summary(self, key: str) -> dict[str, Any]:
        stream, padded = self.dataset.streams[key], self.counts.padded_frames.get(key)
        summary = {"dtype": stream.dtype, "shape": stream.shape, "sparse": stream.sparse, "dim": stream.dim}
        lengths = None
        if histogram := self._histograms.get(key):
            values, counts = np.array(sorted(histogram.items())).T
            median = values[np.searchsorted(counts.cumsum(), counts.sum() / 2)]
            mean = float(np.average(values, weights=counts))
            lengths = {"min": int(values[0]), "median": int(median), "mean": mean, "max": int(values[-1])}
        return {**summary, "lengths": lengths, "padding": 1 - self.counts.frames[key] / padded if padded else None}


def _has_tags_at_hand(dataset: Dataset) -> bool:
    leaves = [own for own in family(dataset) if not own.members]
    return all(isinstance(leaf, SourceDataset) and hasattr(leaf.source, "tags") for leaf in leaves)


def _own_repeats(dataset: Dataset) -> list[str]:
    """Those that no member has by itself."""
    if dataset.corpus is None or dataset.options.unique_seq_tags:
        return []
    known = {tag for member in dataset.members if member.corpus is not None for tag in member.corpus.repeats}
    return [tag for tag in dataset.corpus.repeats if tag not in known]
