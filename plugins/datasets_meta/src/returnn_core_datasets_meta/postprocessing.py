"""PostprocessingDataset: a user's callback applied to another dataset."""

import inspect
import pickle
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from returnn_core import Dataset, UserError
from returnn_core.kit import ORDER_OPTIONS, DatasetOptions, Epoch, IndexedEpoch, Indices, forward_compatible_kwargs
from returnn_core_datasets_meta.mapped_epochs import MapEach, MappedEpoch, MappedStream
from returnn_core_datasets_meta.mapping import Mapper
from returnn_core_datasets_meta.members import checked_count, open_leader, warn_of_idle_options
from returnn_core_datasets_meta.rewritten_stream import RewrittenStream
from returnn_core_datasets_meta.tensor_dicts import Converter, output_streams
from returnn_core_datasets_meta.workers.pool import Pool, at_once
from returnn_core_datasets_meta.workers.process import Remote
from returnn_core_datasets_meta.workers.shipping import pack_for_workers


class PostprocessingDataset(Dataset):
    def __init__(
        self,
        options: DatasetOptions,
        *,
        dataset: Any,
        map_seq: Callable[..., Any] | None = None,
        map_seq_stream: Callable[..., Any] | None = None,
        map_outputs: Any = None,
        map_seq_stream_preserves_num_seqs: bool | None = None,
        num_workers: int = 0,
        buf_size: int = 1,
    ) -> None:
        super().__init__(options)
        options.refuse("seq_ordering", remedy="Set it on the dataset inside.")
        warn_of_idle_options(self, *ORDER_OPTIONS, where="on the dataset inside")
        if (map_seq is None) == (map_seq_stream is None):
            raise UserError("Give exactly one of map_seq and map_seq_stream.")
        self._rewrites = map_seq is None
        option = "map_seq_stream" if self._rewrites else "map_seq"
        callback = _checked_callback(map_seq_stream if self._rewrites else map_seq, option)
        declared = map_seq_stream_preserves_num_seqs
        self._keeps_size = bool(getattr(callback, "preserves_num_seqs", False) if declared is None else declared)
        workers, self._ahead = checked_count(num_workers, "num_workers", 0), checked_count(buf_size, "buf_size")

        self._member = open_leader(self, dataset, "dataset")
        self.streams = output_streams(self._member.streams, map_outputs)
        self.corpus = None if self._rewrites else self._member.corpus
        self._mapper = Mapper(callback, Converter(self._member.streams, self.streams))
        self._map_each: MapEach = self._mapper.map_each
        self._copies: list[Remote] = []
        self._readers = 0
        if workers:
            packed = pack_for_workers(self._mapper, option)
            pool = Pool(self.name, workers)
            self.resources.callback(pool.close)
            self._copies = at_once(lambda worker: worker.create(pickle.loads, packed), pool.workers)
            self._map_each, self._readers = partial(pool.call_any, self._copies, Mapper.map_each), pool.readers

    @property
    def target_keys(self) -> Sequence[str]:
        return self._member.target_keys if self.streams.keys() == self._member.streams.keys() else super().target_keys

    def plan(self, number: int) -> Epoch:
        inner = self._member.epoch(number)
        if self._rewrites:
            return RewrittenStream(self, inner, self._mapper, self._copies, self._ahead, self._keeps_size)
        return self._mapped(inner)

    def select(self, number: int, indices: Indices) -> Epoch:
        return self._imposed(number, seq_order=indices)

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        return self._imposed(number, seq_list=tags)

    def _imposed(self, number: int, **order: Any) -> Epoch:
        if self._rewrites:
            raise UserError(
                "map_seq_stream cannot follow an order from outside. Use map_seq, or make this the outermost dataset."
            )
        return self._mapped(self._member.epoch(number, **order))

    def _mapped(self, inner: Epoch) -> Epoch:
        epoch: Epoch
        if isinstance(inner, IndexedEpoch):
            epoch = MappedEpoch(self, inner, self._map_each, self._readers)
        else:
            epoch = MappedStream(self, inner, self._map_each, self._readers)
        epoch.indices = None if self.corpus is None else inner.indices
        return epoch


def _checked_callback(callback: Any, option: str) -> Callable[..., Any]:
    remedy = "Write it as `def f(sequence or iterator, *, epoch, rng, **kwargs)`."
    if not callable(callback):
        raise UserError(f"{option} is {callback!r:.80}. {remedy}")
    keywords = {"epoch": 1, "rng": None, **({"seq_idx": 0} if option == "map_seq" else {})}
    try:
        inspect.signature(callback, follow_wrapped=False).bind(None, **keywords, **forward_compatible_kwargs())
    except TypeError as error:
        raise UserError(f"{option} cannot be called: {error}. {remedy}") from None
    except ValueError:  # Some compiled functions do not tell their signature.
        pass
    checked: Callable[..., Any] = callback
    return checked
