"""OggZipDataset: recordings with their transcripts, in zip files."""

import functools
import numbers
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain
from typing import Any

import numpy as np

from returnn_core import BadSequenceError, EpochContext, Seq, UserError, Vocabulary
from returnn_core.kit import (
    Array,
    FilePath,
    Indices,
    PackedStrings,
    also_checking,
    examples,
    log,
    read_tag_list,
)
from returnn_core_datasets_audio.archives import Archive, locate, open_archives
from returnn_core_datasets_audio.clips import Clip
from returnn_core_datasets_audio.decoding import decode, out_of_memory
from returnn_core_datasets_audio.source import RecordingSource, Row
from returnn_core_datasets_audio.stores import FolderStore, ZipStore


class OggZipDataset(RecordingSource):
    """Recordings and their transcripts from zip files, each with an index. docs/audio.md describes the options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        content_name: str | Sequence[str | None] | None = None,
        resolve_symlink_for_name: bool = False,
        zip_audio_files_have_name_as_prefix: bool = True,
        use_cache_manager: bool = False,
        segment_file: FilePath | None = None,
        fixed_random_subset: float | None = None,
        fixed_random_subset_seed: int = 42,
    ) -> None:
        with also_checking(lambda: open_archives(locate(path, content_name, resolve_symlink_for_name), False)):
            super().__init__(audio, targets, targets_post_process=targets_post_process)
        self._name_is_prefix = zip_audio_files_have_name_as_prefix
        self._archives = open_archives(locate(path, content_name, resolve_symlink_for_name), use_cache_manager)
        self._starts = np.cumsum([0, *(len(archive.index.tags) for archive in self._archives)])
        self._entries: Indices = np.arange(self._starts[-1])  # Of the corpus, counting through all archives.
        if segment_file:
            self._entries = _listed(self.tags(), segment_file)
        if fixed_random_subset:
            self._entries = _random_subset(self._entries, fixed_random_subset, fixed_random_subset_seed)

    def __len__(self) -> int:
        return len(self._entries)

    def tags(self) -> Sequence[str]:
        tags = self._archives[0].index.tags
        if len(self._archives) > 1:
            tags = PackedStrings.of(chain.from_iterable(archive.index.tags for archive in self._archives))
        if np.array_equal(self._entries, np.arange(len(tags))):
            return tags
        return PackedStrings.of(tags.take(self._entries))

    def durations(self) -> Array:
        durations = np.concatenate([archive.index.durations for archive in self._archives])
        return durations[self._entries]

    def rows(self, indices: Indices) -> Iterator[Row]:
        entries = self._entries[indices]
        owners = self._owners(entries)
        within = entries - self._starts[owners]
        for owner, number in zip(owners.tolist(), within.tolist(), strict=True):
            yield self._row(self._archives[owner], number)

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        try:
            return super().read(indices, epoch)
        finally:  # Also after an error, since a changed archive must not pass for a bad sequence that can be skipped.
            for owner in set(self._owners(self._entries[indices]).tolist()):
                store = self._archives[owner].store
                if isinstance(store, ZipStore):
                    store.stamp.check()

    def close(self) -> None:
        for archive in self._archives:
            archive.store.close()
        super().close()

    def _owners(self, entries: Indices) -> Indices:
        """The number of each entry's archive."""
        return self._starts.searchsorted(entries, side="right") - 1

    def _row(self, archive: Archive, number: int) -> Row:
        index = archive.index
        row = Row(index.tags[number], index.text(number), place=archive.path, duration=index.durations[number])
        if not self.reads_audio:
            return row
        member = index.files[number]
        if not member:
            raise BadSequenceError(f"{row.place}: {row.tag!r} has no 'file' in the index. Add it, or set audio=None.")
        if self._name_is_prefix:
            member = f"{archive.name}/{member}"
        row.place = f"{archive.path}, member {member}"
        row.audio = functools.partial(self._load_member, archive, member)
        return row

    def _load_member(self, archive: Archive, member: str) -> tuple[Array, int]:
        if isinstance(archive.store, FolderStore):
            return self.load(Clip(archive.store.path_of(member)))
        try:
            return decode(b"".join(archive.store.blocks(member)), self._sample_dtype, exact=self._exact)
        except MemoryError:
            raise out_of_memory() from None


def _listed(tags: Sequence[str], segment_file: FilePath) -> Indices:
    wanted = set(read_tag_list(segment_file))
    entries = np.flatnonzero(np.fromiter(map(wanted.__contains__, tags), bool, len(tags)))
    if not len(entries):
        raise UserError(
            f"segment_file {segment_file} matches no sequence. It lists {examples(sorted(wanted))}, "
            f"while the index has tags such as {examples(tags[:3])}. Correct the list."
        )
    unknown = sorted(wanted.difference(tags))
    if unknown:
        log.warning("%d tags of segment_file %s match no sequence: %s.", len(unknown), segment_file, examples(unknown))
    return entries


def _random_subset(entries: Indices, size: Any, seed: Any) -> Indices:
    if not isinstance(size, numbers.Real) or not float(size) > 0 or (float(size) > 1 and float(size) % 1):
        raise UserError(f"fixed_random_subset is {size!r}. Use a count, or a fraction above 0 and up to 1.0.")
    if not isinstance(seed, numbers.Integral) or not 0 <= int(seed) < 2**32:
        raise UserError(f"fixed_random_subset_seed is {seed!r}. Use a whole number that is 0 or more.")
    is_fraction = not isinstance(size, numbers.Integral) and float(size) <= 1
    count = int(float(size))
    if is_fraction:
        count = int(len(entries) * float(size))
    if not count:
        raise UserError(f"fixed_random_subset={size} leaves none of the {len(entries)} sequences. Raise it.")
    return entries[np.random.RandomState(int(seed)).permutation(len(entries))[:count]]
