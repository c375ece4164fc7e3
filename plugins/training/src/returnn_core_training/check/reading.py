"""Reading an epoch, wholly or in samples, to find bad sequences and to learn its lengths."""

import array
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing

import numpy as np

from returnn_core import Dataset, Seq
from returnn_core.kit import Array, Epoch, IndexedEpoch, Indices, Progress, SkipBudget, SourceDataset, error_context
from returnn_core_training.check.findings import Findings
from returnn_core_training.check.lengths import EpochLengths, Sample

_RUNS, _RUN_LENGTH = 8, 16  # Samples are runs of neighbours, which show how much the order evens out lengths.
_SAMPLE_SIZE = _RUNS * _RUN_LENGTH
_TOLERANCE = 0.05  # The mean error up to which lengths count as following an index.


def family(dataset: Dataset) -> Iterator[Dataset]:
    """The members at any depth, then the dataset itself."""
    for member in dataset.members:
        yield from family(member)
    yield dataset


def has_all_lengths(epoch: Epoch) -> bool:
    timed = {key for key, stream in epoch.dataset.streams.items() if stream.has_time}
    return isinstance(epoch, IndexedEpoch) and timed <= epoch.lengths().keys()


class EpochReader:
    def __init__(self, dataset: Dataset, classes: Mapping[str, int | None], findings: Findings) -> None:
        """`classes` has the keys that the step gets, each with its number of classes if it has any."""
        self._classes = classes
        self._findings = findings
        self._timed = [key for key, stream in dataset.streams.items() if stream.has_time]

    def whole(self, epoch: Epoch) -> EpochLengths:
        title = f"Reading {epoch.dataset.name}, epoch {epoch.number}"
        with closing(epoch.numbered()) as numbered, Progress(title, epoch.size, "seqs") as progress:
            return EpochLengths(epoch, *self._measure(epoch, numbered, progress), exact=True)

    def sampled(self, epoch: Epoch) -> EpochLengths:
        if not isinstance(epoch, IndexedEpoch):
            return self._beginning(epoch)
        if len(epoch) <= _SAMPLE_SIZE:
            return self.whole(epoch)
        firsts = np.linspace(0, len(epoch) - _RUN_LENGTH, _RUNS).astype(np.int64)
        positions, lengths = self._read(epoch, (firsts[:, None] + np.arange(_RUN_LENGTH)).ravel())
        if has_all_lengths(epoch):
            return self.unread(epoch)
        if not len(positions):
            return EpochLengths(epoch, positions, lengths, exact=False)
        return self._estimated(epoch, positions, lengths)

    def _estimated(self, epoch: IndexedEpoch, positions: Indices, sampled: Mapping[str, Array]) -> EpochLengths:
        """Lengths for all positions, so that batches can be planned. They are marked as estimates."""
        listed = _listed_lengths(epoch)
        extremes: Mapping[str, Array] = {key: lengths[:0] for key, lengths in sampled.items()}
        if listed is not None:
            _, extremes = self._read(epoch, np.unique([listed.argmin(), listed.argmax()]))

        known = epoch.lengths()
        lengths, samples = {}, {}
        for key in self._timed:
            if key in known:
                lengths[key] = known[key]
                continue
            scaled = _in_proportion(listed, positions, sampled[key])
            lengths[key] = _as_in_nearest_run(sampled[key], len(epoch)) if scaled is None else scaled
            samples[key] = Sample(sampled[key], extremes[key], follows_index=scaled is not None)
        return EpochLengths(epoch, np.arange(len(epoch)), lengths, exact=False, samples=samples)

    def unread(self, epoch: IndexedEpoch) -> EpochLengths:
        lengths = epoch.lengths()
        return EpochLengths(epoch, np.arange(len(epoch)), {key: lengths[key] for key in self._timed}, exact=True)

    def touch(self, epoch: IndexedEpoch) -> None:
        """Some files are looked into only at the first read."""
        self._read(epoch, np.arange(min(len(epoch), 1)))

    def _read(self, epoch: IndexedEpoch, positions: Indices) -> tuple[Indices, dict[str, Array]]:
        if not len(positions):
            return self._measure(epoch, [])
        with error_context(epoch.place):
            numbered, errors = epoch.read_tolerantly(positions)
            SkipBudget(epoch).spend(errors)
        return self._measure(epoch, numbered)

    def _beginning(self, epoch: Epoch) -> EpochLengths:
        with closing(epoch.numbered()) as numbered:
            read = [item for _, item in zip(range(_SAMPLE_SIZE + 1), numbered, strict=False)]
        measured = EpochLengths(epoch, *self._measure(epoch, read), exact=len(read) <= _SAMPLE_SIZE)
        if not measured.exact:
            done = epoch.complete_frac(*read[-1])
            measured.scale = 1 / done if done else None
        return measured

    def _measure(
        self, epoch: Epoch, numbered: Iterable[tuple[int, Seq]], progress: Progress | None = None
    ) -> tuple[Indices, dict[str, Array]]:
        positions = array.array("q")
        lengths = {key: array.array("q") for key in self._timed}
        for position, seq in numbered:
            for problem in self._problems(seq, epoch.dataset):
                self._findings.fault(f"{epoch.place}: the sequence {seq.tag!r} {problem} Correct it, or filter it out.")
            positions.append(position)
            for key, column in lengths.items():
                shape = np.shape(seq.data.get(key, ()))
                column.append(shape[0] if shape else 0)
            if progress:
                progress.update(position + 1)
        return np.array(positions, np.int64), {key: np.array(column, np.int64) for key, column in lengths.items()}

    def _problems(self, seq: Seq, dataset: Dataset) -> Iterator[str]:
        for key, classes in self._classes.items():
            if key not in seq.data:
                yield f"lacks the key {key!r}."
                continue
            values = np.asarray(seq.data[key])
            stream = dataset.streams[key]
            shape = (None,) * stream.has_time + stream.shape
            if values.ndim != len(shape) or any(n not in (None, m) for n, m in zip(shape, values.shape, strict=True)):
                yield f"has the shape {values.shape} in {key!r}, but the dataset declares {shape}."
            elif values.dtype.kind == "f" and not np.isfinite(values).all():
                yield f"has values in {key!r} that are not finite."
            elif classes and values.dtype.kind in "iu" and values.max(initial=0) >= classes:
                yield f"has the label {int(values.max())} in {key!r}, which has only {classes} classes."


def _in_proportion(listed: Array | None, positions: Indices, sampled: Array) -> Array | None:
    """What an index lists, scaled to the sample. None unless they agree, as frames and seconds do."""
    if listed is None or not listed[positions].sum():
        return None
    scaled = np.rint(listed * (sampled.sum() / listed[positions].sum())).astype(np.int64)
    if np.abs(scaled[positions] - sampled).sum() > _TOLERANCE * sampled.sum():
        return None
    return np.asarray(scaled)


def _as_in_nearest_run(sampled: Array, size: int) -> Array:
    runs = np.array_split(sampled, min(_RUNS, len(sampled)))
    stretches = np.diff(np.linspace(0, size, len(runs) + 1).astype(np.int64))
    return np.concatenate([np.resize(run, stretch) for run, stretch in zip(runs, stretches, strict=True)])


def _listed_lengths(epoch: IndexedEpoch) -> Array | None:
    """Such as an archive's durations. Only a source that has them at hand is asked, as others would read all."""
    if epoch.indices is None:
        return None
    for own in family(epoch.dataset):
        shares_corpus = own.corpus is epoch.dataset.corpus
        if shares_corpus and isinstance(own, SourceDataset) and hasattr(own.source, "sort_lengths"):
            return np.asarray(own.corpus.sort_lengths[epoch.indices])
    return None
