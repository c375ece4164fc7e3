"""`torch_batching` with buckets by length."""

import numbers
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import attrs

from returnn_core._data.epoch import Epoch
from returnn_core._errors import UserError, check_options
from returnn_core._logs import log

T = TypeVar("T")

_BUCKET_CLASS = "BucketOrderingIterDataPipe"


@attrs.frozen
class Buckets:
    """Each sequence waits in the smallest bucket that fits it, and a full bucket is a batch."""

    length_key: str
    limits: tuple[tuple[float, int], ...]  # The longest sequence and the most sequences, for each bucket; ascending.
    monotonic: bool = False  # Progress counts the sequences handed out, and so never falls.

    @classmethod
    def parse(cls, option: Any, *, monotonic: bool) -> "Buckets":
        """From the config key `torch_batching`."""
        if not isinstance(option, Mapping) or option.get("class") != _BUCKET_CLASS:
            raise UserError(
                f"The config key 'torch_batching' is not supported in this form. Use {{'class': {_BUCKET_CLASS!r}, "
                "'buckets': [(max_len, max_seqs), ...], 'length_key': ...}, or batch_size with a laplace ordering."
            )
        options = {key: value for key, value in option.items() if key != "class"}
        check_options(lambda buckets, length_key, monotonic_data_keys=None: None, options, "torch_batching")
        given = options["buckets"]
        if not (isinstance(given, list | tuple) and given and all(map(_is_bucket, given))):
            raise UserError(f"The buckets of torch_batching are {given!r}. List pairs (max_len, max_seqs) above 0.")
        keys = options.get("monotonic_data_keys")
        if keys is not None:
            if not isinstance(keys, list | tuple | set) or not set(keys) <= {"complete_frac", "seq_idx"}:
                raise UserError(f"monotonic_data_keys is {keys!r}. List 'complete_frac' and 'seq_idx', or neither.")
            monotonic = "complete_frac" in keys
        return cls(options["length_key"], tuple(sorted((length, int(count)) for length, count in given)), monotonic)

    def groups(self, items: Iterable[T], length_of: Callable[[T], int], epoch: Epoch) -> Iterator[tuple[list[T], T]]:
        """Each batch's items, and the item that tells how far the epoch has come with it."""
        waiting: list[list[T]] = [[] for _ in self.limits]
        arrivals: deque[T] = deque()
        kept = dropped = 0

        def handed_out(group: list[T]) -> tuple[list[T], T]:
            earliest = [arrivals.popleft() for _ in group]
            return group, (earliest if self.monotonic else group)[-1]

        for item in items:
            length = length_of(item)
            bucket = next((i for i, (longest, _) in enumerate(self.limits) if length <= longest), None)
            if bucket is None:
                dropped += 1
                continue
            kept += 1
            arrivals.append(item)
            waiting[bucket].append(item)
            if len(waiting[bucket]) == self.limits[bucket][1]:
                yield handed_out(waiting[bucket])
                waiting[bucket] = []
        yield from map(handed_out, filter(None, waiting))
        if dropped and not kept and epoch.done_chunks is None:
            raise UserError(f"All {dropped} sequences are too long for torch_batching. Add a larger bucket.")
        if dropped:
            log.info("%s: dropped %d of %d sequences that fit no bucket.", epoch.place, dropped, kept + dropped)


def _is_bucket(pair: Any) -> bool:
    is_pair = isinstance(pair, list | tuple) and len(pair) == 2
    return is_pair and isinstance(pair[0], numbers.Real) and isinstance(pair[1], numbers.Integral) and min(pair) > 0
