"""Batches formed as sequences arrive, where lengths are not known ahead or chunking changes them."""

import math
from collections.abc import Collection, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

from returnn_core._batching.batch import Batch, Cursor, pad
from returnn_core._batching.length_filter import LengthFilter
from returnn_core._batching.limits import check_limit, per_key
from returnn_core._batching.regrouping import resumed
from returnn_core._batching.rules import Batching
from returnn_core._callbacks import forward_compatible_kwargs
from returnn_core._data.epoch import Epoch
from returnn_core._data.source import Seq
from returnn_core._errors import UserError
from returnn_core._logs import log


class _Piece(NamedTuple):
    """A sequence, or one chunk of it."""

    seq: Seq
    position: int
    next_chunk: int  # 0 after the sequence's last piece.

    @property
    def end(self) -> Cursor:
        return Cursor(self.position + (not self.next_chunk), self.next_chunk)


def seq_count_limit(max_seqs: Any) -> float:
    return math.inf if max_seqs in (None, -1) else float(max_seqs)


class StreamedBatches:
    def __init__(self, epoch: Epoch, batching: Batching, timed_keys: Collection[str], keys: Collection[str]) -> None:
        self._epoch, self._batching, self._timed_keys, self._keys = epoch, batching, timed_keys, keys

    def batches(self, start: Cursor, threads: int) -> Generator[Batch, None, None]:
        epoch, batching = self._epoch, self._batching
        first = start if batching.keeps_order else Cursor()
        with closing(epoch.numbered(first.position, threads)) as numbered:
            pieces = self._pieces(numbered, first)
            if buckets := batching.buckets:
                groups = buckets.groups(pieces, lambda piece: len(piece.seq.data[buckets.length_key]), epoch)
            else:
                groups = self._greedy(pieces)
            if batching.keeps_order:
                yield from (self._finish(group, last, last.end) for group, last in groups)
            else:
                for group, mark, done in resumed(groups, batching.shuffle_buffer, epoch, start):
                    yield self._finish(group, mark, Cursor(mark.position, batches=done))

    def _greedy(self, pieces: Iterator[_Piece]) -> Iterator[tuple[list[_Piece], _Piece]]:
        varying = callable(self._batching.batch_size) or callable(self._batching.max_seqs)
        open_batch: list[_Piece] = []
        longest: dict[str, int] = {}
        limits = None
        for piece in pieces:
            if varying or limits is None:
                limits = self._limits(piece)
            frame_limits, max_seqs = limits
            own = {key: len(piece.seq.data[key]) for key in self._timed_keys}
            longest = {key: max(length, longest.get(key, 0)) for key, length in own.items()}
            count = len(open_batch) + 1
            if open_batch and (count > max_seqs or any(count * longest[k] > n for k, n in frame_limits.items())):
                yield open_batch, open_batch[-1]
                open_batch, longest = [], own
            open_batch.append(piece)
        if open_batch:
            yield open_batch, open_batch[-1]

    def _pieces(self, numbered: Iterator[tuple[int, Seq]], start: Cursor) -> Iterator[_Piece]:
        length_filter, chunking = LengthFilter(self._batching, self._timed_keys), self._batching.chunking
        chunked = too_short = 0
        for position, seq in numbered:
            if not length_filter.keeps(seq):
                continue
            chunks = chunking.split(seq, self._timed_keys) if chunking else [seq]
            chunked, too_short = chunked + 1, too_short + (not chunks)
            for number in range(start.chunk if position == start.position else 0, len(chunks)):
                yield _Piece(chunks[number], position, (number + 1) % len(chunks))
        length_filter.report(self._epoch, whole_epoch=start == Cursor())
        if too_short and too_short == chunked and start == Cursor():
            raise UserError(f"None of the {chunked} sequences gives a chunk. Lower min_chunk_size.")
        if too_short:
            log.info("%s: dropped %d sequences that are too short for a chunk.", self._epoch.place, too_short)

    def _limits(self, piece: _Piece) -> tuple[dict[str, float], float]:
        done = self._epoch.complete_frac(piece.position, piece.seq)
        arguments = {
            "epoch": self._epoch.number,
            "epoch_continuous": None if done is None else self._epoch.number - 1 + done,
            "seq_idx": piece.position,
            **forward_compatible_kwargs(),
        }
        batch_size, max_seqs = self._batching.batch_size, self._batching.max_seqs
        frames = batch_size(**arguments) if callable(batch_size) else batch_size
        check_limit(frames, "batch_size")
        return per_key(frames, self._timed_keys), seq_count_limit(
            max_seqs(**arguments) if callable(max_seqs) else max_seqs
        )

    def _finish(self, pieces: list[_Piece], mark: _Piece, end: Cursor) -> Batch:
        batch = pad([piece.seq for piece in pieces], self._keys)
        batch.end, batch.complete_frac = end, self._epoch.complete_frac(mark.position, mark.seq)
        return batch
