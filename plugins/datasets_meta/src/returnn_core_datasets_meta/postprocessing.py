"""PostprocessingDataset: a user's callback applied to another dataset."""

import pickle
from collections.abc import Callable, Sequence
from typing import Any

from returnn_core import Dataset, EpochContext, Seq, UserError
from returnn_core.kit import (
    ORDER_OPTIONS,
    DatasetOptions,
    Epoch,
    IndexedEpoch,
    Indices,
    Numbered,
    StreamEpoch,
    check_callback,
    whole_number,
)
from returnn_core_datasets_meta.isolation.inspection import has_own_generator
from returnn_core_datasets_meta.isolation.own_process import OwnProcess, pack_for_own_process
from returnn_core_datasets_meta.mapping import Mapper
from returnn_core_datasets_meta.members import open_leader, warn_of_idle_options
from returnn_core_datasets_meta.rewritten_stream import RewrittenStream
from returnn_core_datasets_meta.tensor_dicts import Converter, output_streams
from returnn_core_datasets_meta.workers.child import is_worker
from returnn_core_datasets_meta.workers.pool import Pool, at_once
from returnn_core_datasets_meta.workers.process import Remote
from returnn_core_datasets_meta.workers.shipping import pack_for_workers


class PostprocessingDataset(Dataset):
    """`map_seq` changes each sequence in its place. `map_seq_stream` may drop, add and reorder, so it is a stream."""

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
        if self._rewrites:
            option = "map_seq_stream"
            callback = check_callback(map_seq_stream, option, ["epoch", "rng"], positional=["iterator"])
        else:
            option = "map_seq"
            callback = check_callback(map_seq, option, ["epoch", "seq_idx", "rng"], positional=["seq"])
        if map_seq_stream_preserves_num_seqs is None:
            map_seq_stream_preserves_num_seqs = getattr(callback, "preserves_num_seqs", False)
        self._keeps_size = bool(map_seq_stream_preserves_num_seqs)
        workers = whole_number(num_workers, "num_workers", 0)
        self._ahead = whole_number(buf_size, "buf_size", 1)

        self._member = open_leader(self, dataset, "dataset")
        self.streams = output_streams(self._member.streams, map_outputs)
        if not self._rewrites:
            self.corpus = self._member.corpus
        self._mapper = Mapper(callback, Converter(self._member.streams, self.streams))
        self._keeps_generator = not is_worker() and has_own_generator(callback)
        self._pool: Pool | None = None
        self._copies: list[Remote] = []
        self._own_process: OwnProcess | None = None
        if workers:
            self._start_workers(workers, pack_for_workers(self._mapper, option))
        elif self._mapper.shared_state:
            packed = pack_for_own_process(self._mapper, option)
            if packed is not None:
                self._own_process = OwnProcess(packed, self.name)
                self.resources.callback(self._own_process.close)

    @property
    def target_keys(self) -> Sequence[str]:
        if self.streams.keys() == self._member.streams.keys():
            return self._member.target_keys
        return super().target_keys

    def plan(self, number: int) -> Epoch:
        inner = self._member.epoch(number)
        if not self._rewrites:
            return self._mapped(inner)
        seed, copies = self.options.seed(number), self._copies
        seeds = [(seed * 683859 * len(copies) + 30411 * worker) % (2**32 - 1) for worker in range(len(copies))]
        if self._own_process is not None:
            copies = [self._own_process.remote()]
        return RewrittenStream(self, inner, self._mapper, copies, seeds or [seed], self._ahead, self._keeps_size)

    def fingerprint(self, number: int) -> dict[str, Any]:
        return {"workers of map_seq_stream": len(self._copies) * self._rewrites}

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

    def _start_workers(self, count: int, packed: bytes) -> None:
        self._pool = Pool(self.name, count)
        self.resources.callback(self._pool.close)
        self._copies = at_once(lambda worker: worker.create(pickle.loads, packed), self._pool.workers)

    def _mapped(self, inner: Epoch) -> Epoch:
        if self._pool is None and (self._keeps_generator or not isinstance(inner, IndexedEpoch)):
            return self._mapped_in_order(inner)
        epoch = inner.map_blocks(self._map_block, self)
        if self._pool is not None:
            epoch.min_threads += self._pool.readers
        return epoch

    def _mapped_in_order(self, inner: Epoch) -> Epoch:
        """Threads read ahead, but the callback gets one sequence after the other."""

        def produce(start: int, threads: int | None) -> Numbered:
            inputs = StreamEpoch(inner.dataset, inner.number, lambda at, _: inner.numbered(at, threads), inner.size)
            inputs.indices = inner.indices
            return inputs.map_blocks(self._map_block, self).numbered(start, threads=0)

        epoch = StreamEpoch(self, inner.number, produce, inner.size)
        if self.corpus is not None:
            epoch.indices = inner.indices
        return epoch

    def _map_block(self, block: list[tuple[int, Seq]], context: EpochContext) -> list[Seq]:
        if self._pool is not None:
            return list(self._pool.call_any(self._copies, Mapper.map_each, block, context))
        if self._own_process is not None:
            return list(self._own_process.remote().call(Mapper.map_each, block, context))
        return self._mapper.map_each(block, context)
