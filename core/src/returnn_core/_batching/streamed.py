"""Batches formed as sequences arrive, where lengths are not known ahead or chunking changes them."""

import math
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from typing import TypeAlias

import numpy as np

from returnn_core._batching.length_filter import LengthFilter
from returnn_core._batching.limits import check_limit, per_key, seq_count_limit
from returnn_core._batching.rounds import Mark, Turn, turns
from returnn_core._batching.rules import Batching
from returnn_core._callbacks import forward_compatible_kwargs
from returnn_core._data.batch import Batch, Cursor, pad
from returnn_core._data.epoch import Epoch
from returnn_core._data.source import EpochContext, Seq
from returnn_core._errors import UserError
from returnn_core._logs import log

# A sequence or a chunk of it: its position, its data, which chunk it is, and of how many. A plain tuple is fastest.
_Piece: TypeAlias = tuple[int, Seq, int, int]


class StreamedBatches:
    def __init__(self, epoch: Epoch, batching: Batching, timed_keys: Collection[str], keys: Collection[str]) -> None:
        self._epoch, self._batching, self._timed_keys, self._keys = epoch, batching, timed_keys, keys

    def batches(
        self, start: Cursor, threads: int, share: tuple[int, int], in_step: bool
    ) -> Generator[Batch, None, None]:
        epoch, batching = self._epoch, self._batching
        first = start if batching.keeps_order else Cursor()
        with closing(epoch.numbered(first.position, threads)) as numbered:
            pieces = self._pieces(numbered, first)
            if buckets := batching.buckets:
                groups = buckets.groups(pieces, lambda piece: len(piece[1].data[buckets.length_key]), epoch)
            elif batching.grouping:
                groups = ((group, group[-1]) for group in batching.grouping(pieces, epoch))
            else:
                groups = self._greedy(pieces)
            marked = ((group, self._mark(*last)) for group, last in groups)
            yield from map(self._padded, turns(marked, epoch, batching, start, share, in_step))

    def _greedy(self, pieces: Iterator[_Piece]) -> Iterator[tuple[list[_Piece], _Piece]]:
        varying = callable(self._batching.batch_size) or callable(self._batching.max_seqs)
        open_batch: list[_Piece] = []
        frame_limits: dict[str, float] = {}
        longest = dict.fromkeys(self._timed_keys, 0)
        sum_limits = per_key(self._batching.packed_batch_size, self._timed_keys)
        sums = dict.fromkeys(sum_limits, 0)
        max_seqs = math.inf
        for piece in pieces:
            data = piece[1].data
            if varying or not open_batch:
                frame_limits, max_seqs = self._limits(piece[0], piece[1])
            count = len(open_batch) + 1
            is_full = count > max_seqs
            for key in longest:
                length = len(data[key])
                if length > longest[key]:
                    longest[key] = length
                if count * longest[key] > frame_limits.get(key, math.inf):
                    is_full = True
            for key, limit in sum_limits.items():
                sums[key] += len(data[key])
                is_full |= sums[key] > limit
            if is_full and open_batch:
                yield open_batch, open_batch[-1]
                open_batch = []
                longest = {key: len(data[key]) for key in longest}
                sums = {key: len(data[key]) for key in sums}
            open_batch.append(piece)
        if open_batch:
            yield open_batch, open_batch[-1]

    def _pieces(self, numbered: Iterator[tuple[int, Seq]], start: Cursor) -> Iterator[_Piece]:
        epoch, chunking = self._epoch, self._batching.chunking
        length_filter = LengthFilter(self._batching, self._timed_keys)
        chunked = too_short = 0
        for position, seq in numbered:
            if length_filter.keys and not length_filter.keeps(seq):
                continue
            if chunking is None:
                yield position, seq, 0, 1
                continue
            chunks = chunking.split(seq, self._timed_keys, self._chunk_shift(seq))
            chunked += 1
            too_short += not chunks
            done = (epoch.done_chunks or {}).get(position, ())
            for number in range(start.chunk if position == start.position else 0, len(chunks)):
                if number not in done:
                    yield position, chunks[number], number, len(chunks)
        length_filter.report(epoch, whole_epoch=start == Cursor())
        if too_short and too_short == chunked and start == Cursor() and epoch.done_chunks is None:
            raise UserError(f"None of the {chunked} sequences gives a chunk. Lower min_chunk_size.")
        if too_short:
            log.info("%s: dropped %d sequences that are too short for a chunk.", epoch.place, too_short)

    def _chunk_shift(self, seq: Seq) -> float:
        if not self._batching.random_chunk_start:
            return 0.0
        number = self._epoch.number
        context = EpochContext(number, self._epoch.dataset.options.seed(number))
        return context.random_states([seq.tag], "chunking")[0].random_sample()

    def _limits(self, position: int, seq: Seq) -> tuple[dict[str, float], float]:
        done = self._epoch.complete_frac(position, seq)
        arguments = {
            "epoch": self._epoch.number,
            "epoch_continuous": None if done is None else self._epoch.number - 1 + done,
            "seq_idx": position,
            **forward_compatible_kwargs(),
        }
        batch_size, max_seqs = self._batching.batch_size, self._batching.max_seqs
        frames = batch_size(**arguments) if callable(batch_size) else batch_size
        seqs = max_seqs(**arguments) if callable(max_seqs) else max_seqs
        check_limit(frames, "batch_size")
        return per_key(frames, self._timed_keys), seq_count_limit(seqs)

    def _mark(self, position: int, seq: Seq, chunk: int, chunks: int) -> Mark:
        return position, (chunk + 1) % chunks, self._epoch.complete_frac(position, seq)

    def _padded(self, turn: Turn[list[_Piece]]) -> Batch:
        if turn.rows is None:
            return Batch([], {}, {}, turn.end)
        positions, seqs, chunks, counts = zip(*turn.rows, strict=True)
        batch = pad(seqs, self._keys)
        batch.end, batch.complete_frac, batch.positions = turn.end, turn.complete_frac, np.array(positions)
        if self._batching.chunking:
            batch.chunks = list(zip(chunks, counts, strict=True))
        return batch
