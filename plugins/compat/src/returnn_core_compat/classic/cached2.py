"""`CachedDataset2`: the classic protocol on top of one method that gives the next sequence."""

from typing import Any

import attrs

from returnn_core import Stream, UserError
from returnn_core.kit import Array, suggest
from returnn_core_compat.classic.base import Dataset
from returnn_core_compat.classic.seq import DatasetSeq


@attrs.define
class _Window:
    """The loaded part of an epoch."""

    seqs: dict[int, DatasetSeq] = attrs.field(factory=dict)
    next: int = 0  # The first position that is neither collected nor skipped.
    end: int | None = None  # A position that proved to lie beyond the epoch.

    def reset(self) -> None:
        self.seqs = {}
        self.next = 0
        self.end = None


class CachedDataset2(Dataset):
    _num_seqs: int | None = None  # Subclasses set it in `init_seq_order` if they know it.
    _example_seq: DatasetSeq | None = None  # Tells the keys and dtypes.
    _jumps_to_any_position = False

    def __init__(self, name: str | None = None, **options: Any) -> None:
        super().__init__(name, **options)
        self._loaded_window = _Window()

    def _collect_single_seq(self, seq_idx: int) -> DatasetSeq | None:
        """The sequence at that position of the epoch, or None after the end. Positions rise from call to call."""
        raise UserError(f"{type(self).__name__} has no _collect_single_seq(seq_idx). Add that method.")

    def init_seq_order(self, epoch: int | None = None, seq_list: Any = None, seq_order: Any = None) -> bool:
        self._loaded_window.reset()
        self._num_seqs = None
        return super().init_seq_order(epoch=epoch, seq_list=seq_list, seq_order=seq_order)

    def finish_epoch(self, *, free_resources: bool = False) -> None:
        self._loaded_window.seqs.clear()
        super().finish_epoch(free_resources=free_resources)

    @property
    def num_seqs(self) -> int:
        if self._num_seqs is None:
            return super().num_seqs
        return self._num_seqs

    def is_less_than_num_seqs(self, n: int) -> bool:
        size = self._known_size()
        if size is not None:
            return n < size
        self._collect_until(n + 1)
        return self._loaded_window.end is None or n < self._loaded_window.end

    def _load_seqs(self, start: int, end: int) -> None:
        window = self._loaded_window
        if self._jumps_to_any_position and start not in window.seqs:
            window.seqs = {}
            window.next = start
        for position in [position for position in window.seqs if position < start]:
            del window.seqs[position]
        window.next = max(window.next, start)
        self._collect_until(end)

    def _collect_until(self, end: int) -> None:
        window = self._loaded_window
        size = self._known_size()
        if size is not None:
            end = min(end, size)
        while window.end is None and window.next < end:
            seq = self._collect_single_seq(seq_idx=window.next)
            if seq is None:
                window.end = window.next
                if size is None and (window.end == 0 or window.end - 1 in window.seqs):
                    self._num_seqs = window.end
            elif isinstance(seq, DatasetSeq):
                window.seqs[window.next] = seq
                self._example_seq = self._example_seq or seq
                window.next += 1
            else:
                raise UserError(f"{self}: _collect_single_seq gave a {type(seq).__name__}. Return a DatasetSeq.")

    def _get_seq(self, seq_idx: int) -> DatasetSeq:
        window = self._loaded_window
        if seq_idx not in window.seqs and self._jumps_to_any_position:
            self.load_seqs(seq_idx, seq_idx + 1)
        elif seq_idx not in window.seqs:
            self._collect_until(seq_idx + 1)
        if seq_idx in window.seqs:
            return window.seqs[seq_idx]
        if self.epoch is None:
            raise UserError(f"{self} has no sequences yet. Call init_seq_order(epoch=1) first.")
        size = self._known_size() or 0
        if window.end is not None and window.end <= seq_idx < size:
            raise UserError(f"{self} announced {size} sequences, but has none at {window.end}. Correct _num_seqs.")
        if seq_idx >= 0 and self.is_less_than_num_seqs(seq_idx):
            raise UserError(f"{self} is past position {seq_idx}. Read in rising order, or call init_seq_order again.")
        raise UserError(f"{self} has no position {seq_idx}. Ask is_less_than_num_seqs first.")

    def get_data(self, seq_idx: int, key: str) -> Array:
        seq = self._get_seq(seq_idx)
        if key not in seq.features:
            raise UserError(f"{self}: sequence {seq.seq_tag!r} has no key {key!r}. {suggest(key, seq.features)}")
        return seq.features[key]

    def get_tag(self, seq_idx: int) -> str:
        return self._get_seq(seq_idx).seq_tag

    def get_complete_frac(self, sorted_seq_idx: int, *, allow_only_lr_suitable: bool = False) -> float | None:
        seq = self._loaded_window.seqs.get(sorted_seq_idx)
        if seq is not None and seq.complete_frac is not None:
            return seq.complete_frac
        return super().get_complete_frac(sorted_seq_idx, allow_only_lr_suitable=allow_only_lr_suitable)

    def _peek(self) -> None:
        if self._example_seq is None and self.epoch is None:
            self.init_seq_order(epoch=1)
            self._collect_until(1)
            self._unread_epoch = 1

    def _example_arrays(self) -> dict[str, Array]:
        if self._example_seq is None and self.epoch is None:
            self._peek()
            self.init_seq_order()
        elif self._example_seq is None:
            self._collect_until(self._loaded_window.next + 1)
        if self._example_seq is None:
            return {}
        return self._example_seq.features

    def get_data_keys(self) -> list[str]:
        return sorted(self._example_arrays() or super().get_data_keys())

    def get_data_dtype(self, key: str) -> str:
        array = self._example_arrays().get(key)
        if array is None:
            return super().get_data_dtype(key)
        return dtype_name(array)

    def _undeclared_dim_and_rank(self, key: str) -> tuple[int | None, int]:
        array = self._example_arrays().get(key)
        if array is None:
            return super()._undeclared_dim_and_rank(key)
        if array.ndim <= 1:
            return None, array.ndim
        return array.shape[-1], array.ndim

    def _describe_stream(self, key: str) -> Stream:
        """The arrays win over `num_outputs`, which RETURNN's torch engine never compared with them."""
        stream = super()._describe_stream(key)
        array = self._example_arrays().get(key)
        if array is None:
            return stream
        actual = array.shape[1:]
        if len(actual) != len(stream.shape) or (actual and stream.shape[-1] not in (None, actual[-1])):
            shape = (*[None] * (len(actual) - 1), *actual[-1:])
            stream = Stream(stream.dtype, shape, sparse=not actual and array.dtype.kind in "iu")
        return attrs.evolve(stream, has_time=array.ndim > 0)


def dtype_name(array: Array) -> str:
    is_text = array.dtype.kind == "U" or (array.ndim == 0 and array.dtype.kind in "OS")
    if is_text:
        return "string"
    return str(array.dtype.name)
