"""A dataset: streams, and an epoch for each number."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, ClassVar, Self

import numpy as np

from returnn_core._data.corpus import Corpus
from returnn_core._data.epoch import Epoch
from returnn_core._data.options import DatasetOptions
from returnn_core._data.source import Indices, Stream
from returnn_core._data.tuning import loosen
from returnn_core._errors import UserError, error_context


class Dataset(ABC):
    """What `open_dataset` returns.

    Most plugins write a `Source` and get this for free. Subclass it for datasets that decide their own
    order, such as wrappers.
    The constructor gets the common options first, and the class's own options as keywords.
    """

    streams: Mapping[str, Stream]
    corpus: Corpus | None = None  # Set it if the sequences are the same in every epoch, and implement `select`.
    reopen: Callable[[], Dataset] | None = None  # Set by `open_dataset`; this is what gets pickled.
    spec: Mapping[str, Any] = {}  # Set by `open_dataset`: the dataset dict, as the rewriters left it.
    is_member = False  # Set by `open_member`.
    _open: ClassVar[Callable[..., Dataset]]  # `open_dataset`, whose module builds on this one.

    def __init__(self, options: DatasetOptions) -> None:
        self.options = options
        self.resources = ExitStack()  # Closes with the dataset, also when the constructor fails.
        self.members: list[Dataset] = []

    @property
    def name(self) -> str:
        return self.options.name

    @property
    def target_keys(self) -> Sequence[str]:
        """The keys that a model predicts, as opposed to its inputs. Dumps of the dataset tell the two apart."""
        return [key for key in self.streams if key != "data"]

    @property
    def skip_bad_seqs(self) -> int:
        return max([self.options.skip_bad_seqs, *(member.skip_bad_seqs for member in self.members)])

    @property
    def epochs_per_pass(self) -> int | None:
        """After this many epochs all the data has had its turn. None if any epoch may bring new data."""
        counts = [self.options.partition_epoch, *(member.epochs_per_pass for member in self.members)]
        return None if None in counts else max(filter(None, counts))

    @property
    def divides_by_rank(self) -> bool:
        """Whether it or a member gives each rank other data by itself, as files are with `distrib_shard_files`."""
        return any(member.divides_by_rank for member in self.members)

    def can_reshard_after(self, number: int) -> bool:
        """Whether later epochs may have another number of shards, and each sequence still comes once per pass."""
        ends_pass = number % self.options.partition_epoch == 0
        return ends_pass and all(member.can_reshard_after(number) for member in self.members)

    def visit(self, number: int, function: Callable[[Dataset, int], Any]) -> list[Any]:
        """`function(dataset, its epoch)` of this dataset and of all that its epoch `number` reads, also in workers."""
        return [function(self, number), *(found for member in self.members for found in member.visit(number, function))]

    def epoch(
        self, number: int, *, seq_list: Sequence[str] | None = None, seq_order: Sequence[int] | Indices | None = None
    ) -> Epoch:
        """Epochs count from 1. Tags (`seq_list`) or corpus indices (`seq_order`) replace the dataset's own order."""
        with error_context(f"Dataset {self.name!r}"):
            if number < 1:
                raise UserError(f"There is no epoch {number}. Epochs count from 1.")
            if seq_order is not None:
                return self.select(number, self._checked_indices(seq_order))
            if seq_list is not None:
                return self.select_tags(number, seq_list)
            return self.plan(number)

    @abstractmethod
    def plan(self, number: int) -> Epoch:
        """The epoch in the dataset's own order."""

    def select(self, number: int, indices: Indices) -> Epoch:
        """The epoch that consists of these corpus indices."""
        raise self._no_imposed_order()

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        """The epoch that consists of the sequences with these tags."""
        if self.corpus is None:
            raise self._no_imposed_order()
        return self.select(number, self.corpus.find(tags))

    def reorder(self, seq_ordering: str) -> bool:
        """Switch to a mode that sorts by length, if the dataset can, and say whether it did."""
        return False

    def open_member(self, spec: Any, name: str, defaults: Mapping[str, Any] | None = None) -> Dataset:
        """Open a sub-dataset that inherits the seed offset, `skip_bad_seqs` and the shard, and closes with this one."""
        options = self.options
        defaults = {**options.inherited(), **(defaults or {})}
        name = f"{self.name}.{name}"
        member = Dataset._open(spec, name=name, defaults=defaults, ranks=options.ranks, settings=options.settings)
        member.is_member = True
        self.members.append(self.resources.enter_context(member))
        return member

    def close(self) -> None:
        self.resources.close()
        if self.corpus is not None:
            loosen(self.corpus, self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        if self.reopen is None:
            raise TypeError(f"The dataset {self.name!r} cannot be pickled, as it did not come from open_dataset.")
        return self.reopen, ()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r}>"

    def _no_imposed_order(self) -> UserError:
        return UserError(f"{type(self).__name__} cannot follow an order from outside. Make it the outermost dataset.")

    def _checked_indices(self, seq_order: Sequence[int] | Indices) -> Indices:
        indices = np.asarray(seq_order)
        if indices.ndim != 1 or (len(indices) and indices.dtype.kind not in "iu"):
            raise UserError("seq_order has to be a flat list of whole numbers.")
        if self.corpus is not None and len(outside := indices[(indices < 0) | (indices >= len(self.corpus))]):
            raise UserError(f"seq_order has the index {outside[0]}. Use indices from 0 to {len(self.corpus) - 1}.")
        return indices.astype(np.int64, copy=False)
