"""`iter_batches`: picks the faster of the two ways to batch an epoch.

Both give the same batches, unless a sequence is unreadable: a planned batch then has one row less, while in a streamed
one the next sequence moves up.
"""

from collections.abc import Collection, Generator
from contextlib import closing

from returnn_core._batching.length_filter import LengthFilter
from returnn_core._batching.limits import per_key
from returnn_core._batching.planned import plan_epoch, read_plan
from returnn_core._batching.rounds import turns
from returnn_core._batching.rules import Batching
from returnn_core._batching.streamed import StreamedBatches
from returnn_core._data.batch import Batch, Cursor
from returnn_core._data.epoch import Epoch, IndexedEpoch
from returnn_core._data.prefetch import in_background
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
    in_step: bool = False,
) -> Generator[Batch, None, None]:
    """The epoch's padded batches with the data of `keys` (default: all), read ahead. Close it to stop early.

    All keys count towards the limits, asked for or not. `start` is the `end` of an earlier batch.
    With `share=(i, n)`, only every n-th batch comes, from the i-th on. The others are not read if they can be planned.
    With `in_step`, all shares get as many batches, some without a row, and the same `end`s, from which any n resumes.
    """
    streams = epoch.dataset.streams
    keys = list(streams if keys is None else keys)
    start = start or Cursor()
    if threads is None:
        threads = epoch.dataset.options.settings.threads
    timed_keys = [key for key, stream in streams.items() if stream.has_time]
    with error_context(epoch.place):
        _check(epoch, batching, keys, timed_keys)
        batches = StreamedBatches(epoch, batching, timed_keys, keys).batches(start, threads, share, in_step)
        if threads:
            batches = in_background(batches, _BATCHES_AHEAD)
        batch_size, max_seqs = batching.batch_size, batching.max_seqs
        needs_data = batching.chunking or batching.grouping or callable(max_seqs)
        if isinstance(epoch, IndexedEpoch) and not (needs_data or callable(batch_size)):
            length_filter, frame_limits = LengthFilter(batching, timed_keys), per_key(batch_size, timed_keys)
            lengths = epoch.lengths()
            deciding = {batching.buckets.length_key} if batching.buckets else set(frame_limits)
            deciding.update(per_key(batching.packed_batch_size, timed_keys))
            if length_filter.keys | deciding <= lengths.keys():
                groups = plan_epoch(epoch, lengths, batching, length_filter, frame_limits, start)
                batches = read_plan(epoch, turns(groups, epoch, batching, start, share, in_step), keys, threads)
        with closing(batches):
            yield from (batch for batch in batches if batch.tags or in_step)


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
