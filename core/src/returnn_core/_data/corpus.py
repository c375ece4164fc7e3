"""The metadata of all sequences of a dataset, in storage order, loaded when first needed."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike, NDArray

from returnn_core._data.packed_strings import PackedStrings
from returnn_core._data.source import Array, Indices
from returnn_core._errors import UserError, examples


class Corpus:
    """The tags and sort lengths of `size` sequences, in storage order. Each function is called when first needed."""

    def __init__(
        self, size: int, tags: Callable[[], Sequence[str]], sort_lengths: Callable[[], ArrayLike] | None = None
    ) -> None:
        self._size, self._load_tags, self._load_sort_lengths = size, tags, sort_lengths

    def __len__(self) -> int:
        return self._size

    @property
    def has_sort_lengths(self) -> bool:
        return self._load_sort_lengths is not None

    @cached_property
    def tags(self) -> Sequence[str]:
        tags = self._load_tags()
        self._check_count(len(tags), "tags")
        return tags.tolist() if isinstance(tags, np.ndarray) else tags

    @cached_property
    def sort_lengths(self) -> Array:
        if self._load_sort_lengths is None:
            raise UserError(
                "This dataset has no lengths to sort by. Use another seq_ordering, or give seq_order_seq_lens_file."
            )
        lengths = np.asarray(self._load_sort_lengths())
        self._check_count(len(lengths), "sort lengths")
        return lengths

    def tags_at(self, indices: Indices) -> list[str]:
        tags = self.tags
        return tags.take(indices) if isinstance(tags, PackedStrings) else [tags[i] for i in indices.tolist()]

    def lookup(self, tags: Sequence[str]) -> Indices:
        """The corpus index of each tag: -1 where it is absent, and the last one where it is stored twice."""
        if not len(self):
            return np.full(len(tags), -1, np.int64)
        hashes, indices = self._by_hash
        wanted = _hashes(tags)
        order = np.argsort(wanted)  # Searching in ascending order stays in the CPU's cache.
        slots = np.empty(len(wanted), np.int64)
        slots[order] = np.searchsorted(hashes, wanted[order]).clip(max=len(hashes) - 1)
        found = np.where(hashes[slots] == wanted, indices[slots], -1)
        if shared := self._sharing_a_hash:
            for i in np.flatnonzero(np.isin(wanted, _hashes(list(shared)))).tolist():
                found[i] = shared.get(tags[i], [-1])[-1]
        return found

    def find(self, tags: Sequence[str]) -> Indices:
        """The corpus index of each tag. A tag that is absent, or stored twice, is an error."""
        found = self.lookup(tags)
        if len(absent := np.flatnonzero(found < 0)):
            raise UserError(
                f"{len(absent)} of the {len(tags)} tags asked for are missing: "
                f"{examples([tags[i] for i in absent.tolist()])}. The dataset has {len(self)} sequences, such as "
                f"{examples(self.tags[:3])}. Add the missing ones, or filter them out."
            )
        if self.repeats and (ambiguous := sorted(self.repeats.keys() & tags)):
            raise UserError(
                f"Cannot look up tags that are stored more than once: {examples(ambiguous)}. "
                "Remove the copies, or give each sequence a tag of its own."
            )
        return found

    @cached_property
    def repeats(self) -> dict[str, list[int]]:
        """The tags that are stored more than once, each with its ascending corpus indices."""
        return {tag: indices for tag, indices in self._sharing_a_hash.items() if len(indices) > 1}

    def tag_ids(self) -> Indices:
        """For each sequence, the first corpus index that has its tag."""
        ids = np.arange(len(self))
        for indices in self.repeats.values():
            ids[indices] = indices[0]
        return ids

    @cached_property
    def _by_hash(self) -> tuple[NDArray[np.int64], Indices]:
        """Sorted 64-bit hashes with their corpus indices: 16 bytes a tag, where a dict needs over a hundred."""
        hashes = _hashes(self.tags)
        order = np.argsort(hashes)
        return hashes[order], order

    @cached_property
    def _sharing_a_hash(self) -> dict[str, list[int]]:
        if "_by_hash" not in vars(self):  # Mostly none does, and sorting in place shows that much sooner.
            hashes = _hashes(self.tags)
            hashes.sort()
            if not (hashes[1:] == hashes[:-1]).any():
                return {}
        hashes, indices = self._by_hash
        equal = np.flatnonzero(hashes[1:] == hashes[:-1])
        involved = np.union1d(indices[equal], indices[equal + 1])
        shared = defaultdict(list)
        for index, tag in zip(involved.tolist(), self.tags_at(involved), strict=True):
            shared[tag].append(index)
        return dict(shared)

    def _check_count(self, count: int, what: str) -> None:
        if count != len(self):
            raise ValueError(f"The dataset has {len(self)} sequences, but gave {count} {what}.")


def _hashes(tags: Sequence[str]) -> NDArray[np.int64]:
    return np.fromiter(map(hash, tags), np.int64, len(tags))
