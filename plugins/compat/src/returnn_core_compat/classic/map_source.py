"""`MapDatasetBase`: users' datasets with random access, and the source that serves them."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import EpochContext, Seq, Stream, Tensor, UserError
from returnn_core.kit import ORDER_OPTIONS, Array, DatasetOptions, Indices, SourceDataset, check_options, log
from returnn_core_compat.classic.base import OptionalNotImplementedError
from returnn_core_compat.classic.cached2 import dtype_name


class MapDatasetBase:
    """Subclasses define `__len__` and `__getitem__`. `data_types` has the format of `extern_data`."""

    data_types: Mapping[str, Mapping[str, Any]] = {}

    def __init__(self, data_types: Mapping[str, Mapping[str, Any]] | None = None) -> None:
        self.data_types = data_types or {}

    def __len__(self) -> int:
        raise UserError(f"{type(self).__name__} has no __len__. Add that method.")

    def __getitem__(self, seq_idx: int) -> Mapping[str, Array]:
        raise UserError(f"{type(self).__name__} has no __getitem__. Add that method.")

    def get_seq_len(self, seq_idx: int) -> int:
        """What orderings sort by. Without it, all sequences are read once for their lengths."""
        raise OptionalNotImplementedError

    def get_seq_tag(self, seq_idx: int) -> str:
        return f"seq-{seq_idx}"

    def get_seq_order(self, epoch: int | None = None) -> Sequence[int]:
        """The epoch's indices, in place of those from the ordering options."""
        raise OptionalNotImplementedError


class FromListDataset(MapDatasetBase):
    def __init__(
        self, data_list: Sequence[Mapping[str, Array]], sort_data_key: str | None = None, **kwargs: Any
    ) -> None:
        super().__init__(**kwargs)
        self._data_list = data_list
        self._sort_data_key = sort_data_key

    def __len__(self) -> int:
        return len(self._data_list)

    def __getitem__(self, seq_idx: int) -> Mapping[str, Array]:
        return self._data_list[seq_idx]

    def get_seq_len(self, seq_idx: int) -> int:
        if self._sort_data_key is None:
            return super().get_seq_len(seq_idx)
        return len(self[seq_idx][self._sort_data_key])


class _MapSource:
    def __init__(self, items: MapDatasetBase) -> None:
        self._items = items
        self._size = len(items)
        self._lock = threading.Lock()  # Users' code was written for one thread.
        first = self._read(0).data if self._size else {}
        declared = items.data_types or {key: {} for key in first}
        self.streams = {key: _stream(key, entry, first.get(key)) for key, entry in declared.items()}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._items,)

    def __len__(self) -> int:
        return self._size

    def tags(self) -> list[str]:
        return [str(self._items.get_seq_tag(index)) for index in range(self._size)]

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        return [self._read(index) for index in indices.tolist()]

    def _read(self, index: int) -> Seq:
        with self._lock:
            tag, item = str(self._items.get_seq_tag(index)), self._items[index]
        if not isinstance(item, Mapping):
            name = type(self._items).__name__
            raise UserError(f"{name}[{index}] is a {type(item).__name__}. Return a dict of arrays by data key.")
        return Seq(tag, {key: np.asarray(array) for key, array in item.items()})


class _SortableMapSource(_MapSource):
    def sort_lengths(self) -> Array:
        with self._lock:
            return np.array([self._items.get_seq_len(index) for index in range(self._size)])


class MapDataset(SourceDataset):
    """What the class name "MapDatasetWrapper" opens."""

    def __init__(
        self, options: DatasetOptions, *, map_dataset: Any, arguments: Mapping[str, Any] | None = None
    ) -> None:
        items = map_dataset
        if callable(map_dataset) and not isinstance(map_dataset, MapDatasetBase):
            check_options(map_dataset, arguments or {}, getattr(map_dataset, "__name__", "map_dataset"))
            items = map_dataset(**(arguments or {}))
        if not isinstance(items, MapDatasetBase):
            raise UserError(f"map_dataset is {items!r:.80}. Use a MapDatasetBase, or a function that returns one.")
        source_class = _SortableMapSource if _knows_lengths(items) else _MapSource
        super().__init__(options, source_class(items))
        self._items = items
        ignored = options.changed(*ORDER_OPTIONS)
        if self._has_own_order and ignored:
            log.warning("Dataset %r: %s has no effect, as get_seq_order decides.", self.name, " and ".join(ignored))

    @property
    def _has_own_order(self) -> bool:
        return type(self._items).get_seq_order is not MapDatasetBase.get_seq_order

    def plan(self, number: int) -> Any:
        try:
            order = np.asarray(self._items.get_seq_order(epoch=number))
        except NotImplementedError:
            return super().plan(number)
        return self.epoch(number, seq_order=np.array_split(order, self.options.num_shards)[self.options.shard_index])

    def reorder(self, seq_ordering: str) -> bool:
        return not self._has_own_order and super().reorder(seq_ordering)


def _knows_lengths(items: MapDatasetBase) -> bool:
    try:
        return len(items) > 0 and items.get_seq_len(0) is not None
    except NotImplementedError:
        return False


def _stream(key: str, entry: Mapping[str, Any], example: Array | None) -> Stream:
    """What `data_types` leaves open comes from the first sequence. Its dtype wins, as nothing is converted."""
    if example is not None and dtype_name(example) == "string":
        return Stream("string")
    if example is not None and "shape" not in entry and "dims" not in entry and "dim_tags" not in entry:
        entry = {"shape": (None, *example.shape[1:])[: example.ndim], **entry}
    if example is not None and example.ndim <= 1 and example.dtype.kind in "iu" and "sparse_dim" not in entry:
        entry = {"sparse": True, **entry}
    arguments = {**entry, "name": key}
    check_options(Tensor, arguments, f"data_types[{key!r}]")
    template = Tensor(**arguments)
    dtype = template.dtype if example is None else example.dtype
    labels = getattr(template.vocab, "labels", None)
    return Stream(dtype, template.shape[1:], template.sparse, template.dim, labels, has_time=bool(template.shape))
