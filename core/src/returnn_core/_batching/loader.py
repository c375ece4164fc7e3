"""`iter_batches`: picks the faster of the two ways to batch an epoch. Both give the same batches."""

from collections.abc import Collection, Generator
from contextlib import closing
from itertools import islice

import attrs

from returnn_core._batching.batch import Batch, Cursor
from returnn_core._batching.length_filter import LengthFilter
from returnn_core._batching.limits import per_key
from returnn_core._batching.planned import plan_epoch, read_plan
from returnn_core._batching.rules import Batching
from returnn_core._batching.streamed import StreamedBatches
from returnn_core._data.epoch import Epoch, IndexedEpoch
from returnn_core._data.prefetch import data_threads, in_background
from returnn_core._errors import UserError, error_context, suggest
from returnn_core._logs import log

_BATCHES_AHEAD = 4


def iter_batches(
    epoch: Epoch,
    batching: Batching,
    *,
    keys: Collection[str] | None = None,
    start: Cursor | None = None,
    threads: int | None = None,
    share: tuple[int, int] = (0, 1),
) -> Generator[Batch, None, None]:
    """The epoch's padded batches with the data of `keys` (default: all), read ahead. Close it to stop early.

    All keys count towards the limits, asked for or not. `start` is the `end` of an earlier batch.
    With `share=(i, n)`, only every n-th batch comes, from the i-th on. The others are not read if they can be planned.
    """
    if batching.drop_last_batch:
        every = iter_batches(
            epoch, attrs.evolve(batching, drop_last_batch=False), keys=keys, start=start, threads=threads
        )
        yield from _share_of(_all_but_last(every, epoch), share)
        return
    streams = epoch.dataset.streams
    keys, start = list(streams if keys is None else keys), start or Cursor()
    threads = data_threads() if threads is None else threads
    timed_keys = [key for key, stream in streams.items() if stream.has_time]
    with error_context(epoch.place):
        _check(epoch, batching, keys, timed_keys)
        batch_size, max_seqs = batching.batch_size, batching.max_seqs
        if isinstance(epoch, IndexedEpoch) and not (batching.chunking or callable(batch_size) or callable(max_seqs)):
            length_filter, frame_limits = LengthFilter(batching, timed_keys), per_key(batch_size, timed_keys)
            lengths = epoch.lengths()
            deciding = {batching.buckets.length_key} if batching.buckets else set(frame_limits)
            if length_filter.keys | deciding <= lengths.keys():
                plan = plan_epoch(epoch, lengths, batching, length_filter, frame_limits, start)
                yield from read_plan(epoch, islice(plan, share[0], None, share[1]), keys, epoch.threads(threads))
                return
        batches = StreamedBatches(epoch, batching, timed_keys, keys).batches(start, threads)
        batches = _share_of(batches, share)
        yield from in_background(batches, _BATCHES_AHEAD) if threads else batches


def _share_of(batches: Generator[Batch, None, None], share: tuple[int, int]) -> Generator[Batch, None, None]:
    with closing(batches):
        yield from islice(batches, share[0], None, share[1])


def _all_but_last(batches: Generator[Batch, None, None], epoch: Epoch) -> Generator[Batch, None, None]:
    with closing(batches):
        if (held := next(batches, None)) is None:
            return
        for following in batches:
            yield held
            held = following
    log.info("%s: dropping the last batch, with %d sequences.", epoch.place, len(held.tags))


def _check(epoch: Epoch, batching: Batching, keys: Collection[str], timed_keys: Collection[str]) -> None:
    streams = epoch.dataset.streams
    for key in keys:
        if key not in streams:
            raise UserError(f"There is no data key {key!r}. {suggest(key, streams)}")
    if batching.buckets and (key := batching.buckets.length_key) not in timed_keys:
        raise UserError(f"The length_key of torch_batching is {key!r}, without lengths. {suggest(key, timed_keys)}")
    for name, limit in batching.named_keys().items():
        for key in limit.keys() - streams.keys():
            log.warning("%s has no key %r, which %s names. %s", epoch.place, key, name, suggest(key, timed_keys))
