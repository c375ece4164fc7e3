"""The epoch of `map_seq_stream`, which may drop, add and reorder sequences."""

import threading
from collections import deque
from collections.abc import Generator, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from typing import Any

from returnn_core import Dataset, Seq, UserError
from returnn_core.kit import Epoch, Numbered
from returnn_core_datasets_meta.mapping import UNTAGGED, Mapper
from returnn_core_datasets_meta.workers.child import request_input
from returnn_core_datasets_meta.workers.pool import BLOCK_SIZE, fetch, in_blocks
from returnn_core_datasets_meta.workers.process import Remote, WorkerError


class RewrittenStream(Epoch):
    def __init__(
        self,
        dataset: Dataset,
        inner: Epoch,
        mapper: Mapper,
        copies: Sequence[Remote],
        seeds: Sequence[int],
        ahead: int,
        keeps_size: bool,
    ) -> None:
        """`copies` are the mapper in each worker, if there are any. Each has a seed, or else this process."""
        super().__init__(dataset, inner.number, inner.size if keeps_size else None)
        self._inner, self._mapper, self._copies, self._ahead = inner, mapper, copies, ahead
        self._seeds = seeds

    def produce(self, start: int, threads: int | None) -> Numbered:
        count, done = 0, None
        with closing(self._inputs(threads)) as inputs, closing(self._outputs(inputs)) as outputs:
            for position, seq in enumerate(outputs):
                if position == self.size:
                    raise self._wrong_count("more")
                if self.size is None and seq.complete_frac is not None:
                    done = min(max(seq.complete_frac, done or 0.0), 1.0)
                count = position + 1
                if position >= start:
                    yield position, Seq(f"seq-{position}" if seq.tag == UNTAGGED else seq.tag, seq.data, done)
        if self.size is not None and count + self.dataset.skip_bad_seqs < self.size:
            raise self._wrong_count(str(count))

    def _inputs(self, threads: int | None) -> Numbered:
        with closing(self._inner.numbered(0, threads)) as numbered:
            for position, seq in numbered:
                yield position, Seq(seq.tag, seq.data, self._inner.complete_frac(position, seq))

    def _outputs(self, inputs: Numbered) -> Generator[Seq, None, None]:
        if not self._copies:
            yield from self._mapper.map_stream(inputs, self.number, self._seeds[0])
            return
        dealer = _Dealer(inputs, len(self._copies))
        with ExitStack() as stack:
            turns = deque(stack.enter_context(closing(self._of_worker(w, dealer))) for w in range(len(self._copies)))
            while turns:
                seq = next(turns[0], None)
                if seq is None:
                    turns.popleft()
                else:
                    turns.rotate(-1)
                    yield seq

    def _of_worker(self, worker: int, dealer: "_Dealer") -> Generator[Seq, None, None]:
        blocks = self._copies[worker].create(_run_in_worker, self.number, self._seeds[worker])
        try:
            yield from fetch(blocks, self._ahead, partial(dealer.next_for, worker))
        except WorkerError:
            if dealer.error is not None and worker in dealer.told_of_error:
                raise dealer.error from None
            raise
        dealer.finished(worker)

    def _wrong_count(self, count: str) -> UserError:
        return UserError(
            f"map_seq_stream is declared to preserve the number of sequences, but gave {count} for {self.size}. "
            "Set map_seq_stream_preserves_num_seqs=False."
        )


class _Dealer:
    """Input i goes to worker i % W, whichever of them asks first."""

    def __init__(self, inputs: Numbered, workers: int) -> None:
        self._inputs, self._lock = inputs, threading.Lock()
        self._hands: list[deque[tuple[int, Seq]]] = [deque() for _ in range(workers)]
        self.error: BaseException | None = None
        self.told_of_error: set[int] = set()

    def next_for(self, worker: int) -> list[tuple[int, Seq]] | None:
        """Its next inputs: none at the end, and None in place of those that could not be read."""
        with self._lock:
            hand = self._hands[worker]
            try:
                while len(hand) < BLOCK_SIZE and (item := next(self._inputs, None)):
                    self._hands[item[0] % len(self._hands)].append(item)
            except BaseException as error:
                self.error = error
            if self.error is not None and not hand:
                self.told_of_error.add(worker)
                return None
            return [hand.popleft() for _ in range(min(len(hand), BLOCK_SIZE))]

    def finished(self, worker: int) -> None:
        """Its callback may have stopped early. What it would have got must not pile up."""
        with self._lock:
            self._hands[worker] = deque(maxlen=0)


def _run_in_worker(mapper: Mapper, epoch: int, seed: int) -> Any:
    def inputs() -> Iterator[tuple[int, Seq]]:
        while block := request_input():
            yield from block
        if block is None:
            raise RuntimeError("The parent could not read the next input.")

    return in_blocks(mapper.map_stream(inputs(), epoch, seed))
