"""`Dataset`: the members of the classic protocol, each with the default that follows from the others."""

import functools
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import numpy as np

from returnn_core import Stream, UserError
from returnn_core.kit import Array, Corpus, Ordering
from returnn_core_compat.classic.options import CommonOptions
from returnn_core_compat.classic.seq import DatasetSeq, time_length
from returnn_core_compat.util.numbers_dict import NumbersDict

_BYTE_LABELS = [chr(byte) for byte in range(256)]


class OptionalNotImplementedError(NotImplementedError):
    """The dataset lacks a member that the protocol leaves optional."""


class Dataset(CommonOptions):
    num_inputs: int | None = 0
    num_outputs: Any = None  # {key: (dim, ndim)}, with ndim counting time.
    _estimated_num_seqs: int | None = None
    _num_timesteps: int | None = None  # Subclasses set it if they know it.
    _ordered_by_options = False  # Whether `get_seq_order_for_epoch`, and so the sharding, is in use.

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(name, **options)
        self._common_options.setdefault("name", type(self).__name__)
        self.labels: dict[str, Sequence[str]] = {}

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name!r} epoch={self.epoch}>"

    def _lacks(self, member: str) -> OptionalNotImplementedError:
        return OptionalNotImplementedError(f"{self} does not implement {member}.")

    # Epochs

    def initialize(self) -> None:
        self.init_seq_order()

    def init_seq_order(self, epoch: int | None = None, seq_list: Any = None, seq_order: Any = None) -> bool:
        """Begin an epoch, in the dataset's own order or that of the given tags or corpus indices."""
        self.epoch = epoch
        self._unread_epoch = None
        return True

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        self.epoch = self._unread_epoch = None

    def get_seq_order_for_epoch(
        self, epoch: int | None, num_seqs: int, get_seq_len: Callable[[int], float] | None = None
    ) -> list[int]:
        """The corpus indices of that epoch under the common options."""
        if epoch is None:
            return []
        lengths = None
        if get_seq_len is not None:
            lengths = functools.partial(_all_lengths, get_seq_len, num_seqs)
        ordering = Ordering(self._checked_options(), Corpus(num_seqs, self._tags_for_filters, lengths))
        self._ordered_by_options = True
        order: list[int] = ordering.indices(epoch).tolist()
        return order

    def _tags_for_filters(self) -> Sequence[str]:
        try:
            return self.get_all_tags()
        except NotImplementedError:
            raise UserError(f"Options that go by tag need get_all_tags(). Add it to {type(self).__name__}.") from None

    def _get_random_seed_for_epoch(self, epoch: int | None, num_epochs_fixed: int = 1) -> int:
        return self._checked_options().seed(epoch or 1, num_epochs_fixed)

    # Reading

    def load_seqs(self, start: int, end: int) -> None:
        """Make the positions from `start` up to, but without, `end` readable."""
        self._unread_epoch = None
        self._load_seqs(start, end)

    def _load_seqs(self, start: int, end: int) -> None:
        """For subclasses that have to prepare for reads."""

    def get_data(self, seq_idx: int, key: str) -> Array:
        if key == "data" and type(self).get_input_data is not Dataset.get_input_data:
            return self.get_input_data(seq_idx)
        if key != "data" and type(self).get_targets is not Dataset.get_targets:
            return self.get_targets(key, seq_idx)
        raise self._lacks("get_data")

    def get_input_data(self, seq_idx: int) -> Array:
        return self.get_data(seq_idx, "data")

    def get_targets(self, target: str, seq_idx: int) -> Array:
        return self.get_data(seq_idx, target)

    def get_tag(self, seq_idx: int) -> str:
        return f"seq-{seq_idx}"

    def get_seq_length(self, seq_idx: int) -> NumbersDict:
        return NumbersDict({key: time_length(self.get_data(seq_idx, key)) for key in self.get_data_keys()})

    # Size

    @property
    def num_seqs(self) -> int:
        raise NotImplementedError(f"{self} does not know how many sequences this epoch has.")

    def _known_size(self) -> int | None:
        try:
            return self.num_seqs
        except Exception:  # The protocol does not say what is raised.
            return None

    @property
    def estimated_num_seqs(self) -> int | None:
        if self.epoch and self._known_size() is not None:
            return self.num_seqs
        return self._estimated_num_seqs or self._common_options.get("estimated_num_seqs")

    def is_less_than_num_seqs(self, n: int) -> bool:
        return n < self.num_seqs

    def have_seqs(self) -> bool:
        try:
            return self.get_total_num_seqs(fast=True) > 0
        except (NotImplementedError, TypeError):
            return self.is_less_than_num_seqs(0)

    def get_complete_frac(self, sorted_seq_idx: int, *, allow_only_lr_suitable: bool = False) -> float | None:
        """The share of the epoch that is done with that position, or None if even an estimate is lacking."""
        size = self._known_size() if allow_only_lr_suitable else self.estimated_num_seqs
        if not size:
            return None
        return min((sorted_seq_idx + 1) / size, 1.0)

    def get_total_num_seqs(self, *, fast: bool = False) -> int:
        if fast:
            raise self._lacks("get_total_num_seqs")
        return len(self.get_all_tags())

    def get_num_timesteps(self) -> int:
        if not self._num_timesteps:
            raise self._lacks("get_num_timesteps")
        return self._num_timesteps

    def len_info(self, *, fast: bool = False) -> str:
        try:
            frames: object = self.get_num_timesteps()
        except NotImplementedError:
            frames = "unknown"
        try:
            size: int | None = self.get_total_num_seqs()
        except NotImplementedError:
            size = self._known_size()
        return f"{type(self).__name__}, sequences: {'unknown' if size is None else size}, frames: {frames}"

    # Description

    def _peek(self) -> None:
        """For classes that have to see a sequence before they can describe their keys."""

    def get_data_keys(self) -> list[str]:
        keys = list(self.num_outputs or ())
        if self.num_inputs:
            return ["data", *(key for key in keys if key != "data")]
        return keys

    def get_target_list(self) -> list[str]:
        return [key for key in self.get_data_keys() if key != "data"]

    def _dim_and_rank(self, key: str) -> tuple[int | None, int]:
        entry = (self.num_outputs or {}).get(key)
        if isinstance(entry, list | tuple):
            return entry[0], entry[1]
        if entry is None and key == "data" and self.num_inputs:
            return self.num_inputs, 2
        if isinstance(entry, int):
            return entry, 2 if key == "data" else 1
        return self._undeclared_dim_and_rank(key)

    def _undeclared_dim_and_rank(self, key: str) -> tuple[int | None, int]:
        raise UserError(f"{self} does not describe the key {key!r}. Add it to num_outputs as (dim, ndim).")

    def get_data_dim(self, key: str) -> int | None:
        return self._dim_and_rank(key)[0]

    def is_data_sparse(self, key: str) -> bool:
        return self._dim_and_rank(key)[1] == 1

    def get_data_shape(self, key: str) -> list[int | None]:
        dim, rank = self._dim_and_rank(key)
        if rank <= 1:
            return []
        return [*[None] * (rank - 2), dim]

    def get_data_dtype(self, key: str) -> str:
        return "int32" if self.is_data_sparse(key) else "float32"

    def _describe_stream(self, key: str) -> Stream:
        """The answers above as one value."""
        dtype = self.get_data_dtype(key)
        if dtype == "string":
            return Stream("string")
        shape = self.get_data_shape(key)
        labels = self.labels.get(key)
        if labels is not None and not len(labels):
            labels = None
        sparse = self.is_data_sparse(key) and np.dtype(dtype).kind != "f"
        dim = self.get_data_dim(key) if sparse or len(shape) else None
        return Stream(dtype, shape, sparse, dim, labels)

    def can_serialize_data(self, key: str) -> bool:
        return len(self.labels.get(key, ())) > 1

    def serialize_data(self, key: str, data: Iterable[int]) -> str:
        """Class indices as text. Single characters are joined directly, and longer labels with spaces."""
        labels = self.labels[key]
        if len(labels) == len(_BYTE_LABELS) and list(labels) == _BYTE_LABELS:
            return bytes(map(int, data)).decode(errors="replace")
        separator = "" if all(len(label) == 1 for label in labels) else " "
        return separator.join(labels[index] for index in data)

    # Optional members

    def get_all_tags(self) -> Sequence[str]:
        raise self._lacks("get_all_tags")

    def get_current_seq_order(self) -> Sequence[int]:
        raise self._lacks("get_current_seq_order")

    def get_corpus_seq_idx(self, seq_idx: int) -> int:
        return self.get_current_seq_order()[seq_idx]

    def get_corpus_seq(self, corpus_seq_idx: int) -> DatasetSeq:
        raise self._lacks("get_corpus_seq")

    def get_estimated_seq_length(self, seq_idx: int) -> int:
        raise self._lacks("get_estimated_seq_length")

    def have_corpus_seq_idx(self) -> bool:
        return False

    def have_get_corpus_seq(self) -> bool:
        return False

    def supports_seq_order_sorting(self) -> bool:
        return False

    def supports_sharding(self) -> bool:
        return False

    def _takes_its_shard(self) -> bool:
        """If not, whoever reads the dataset has to pick the shard's sequences."""
        return self._ordered_by_options or bool(self._members) or self.supports_sharding()


def _all_lengths(get_seq_len: Callable[[int], float], num_seqs: int) -> list[float]:
    return [get_seq_len(index) for index in range(num_seqs)]
