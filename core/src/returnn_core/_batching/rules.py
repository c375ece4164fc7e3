"""The config keys that decide which sequences share a batch."""

import numbers
import operator
from collections.abc import Callable, Mapping
from typing import Any, TypeAlias, cast

import attrs

from returnn_core._batching.buckets import Buckets
from returnn_core._batching.chunking import Chunking
from returnn_core._batching.limits import Limit, check_limit
from returnn_core._callbacks import check_callback
from returnn_core._config.config import Config
from returnn_core._config.typos import misspelt_keys
from returnn_core._errors import UserError, try_each

# From an iterator of tuples (position, sequence, chunk, number of chunks) and the epoch, to an iterator of their lists.
Grouping: TypeAlias = Callable[..., Any]
_FRAME_LIMITS = ("batch_size", "packed_batch_size", "max_seq_length", "min_seq_length")


@attrs.frozen(kw_only=True)
class Batching:
    """The rules by which `iter_batches` forms batches. Each is the config key of that name.

    `batch_size` and `max_seqs` may be functions of the keywords `epoch`, `epoch_continuous` and `seq_idx`.
    """

    batch_size: Limit | Callable[..., Limit] = None  # Frames, padding included.
    max_seqs: int | Callable[..., int | None] | None = None  # -1 also means no limit.
    packed_batch_size: Limit = None  # Frames without padding.
    max_seq_length: Limit = None
    min_seq_length: Limit = None
    chunking: Chunking | None = None
    random_chunk_start: bool = False
    drop_last_batch: bool = False
    buckets: Buckets | None = None  # In place of `batch_size` and `max_seqs`.
    grouping: Grouping | None = None  # Likewise. It is an engine's form of a function in `torch_batching`.
    shuffle_buffer: int = 0  # Batches.

    @property
    def keeps_order(self) -> bool:
        return self.buckets is None and self.grouping is None and not self.shuffle_buffer

    def __attrs_post_init__(self) -> None:
        try_each(lambda name: _check_rule(name, getattr(self, name)), [*_FRAME_LIMITS, "max_seqs", "shuffle_buffer"])

    @classmethod
    def from_config(cls, config: Config, *, train: bool, grouping: Grouping | None = None) -> "Batching":
        """The rules for training or for evaluation. One UserError names all faults."""
        size_key = "batch_size_train" if train else "batch_size_dev"
        if not config.has(size_key):
            size_key = "batch_size"
        value = config.typed_value
        limits = {name: value(name) for name in ("max_seqs", "packed_batch_size", "max_seq_length", "min_seq_length")}
        limits |= {name: config.is_true(name) for name in ("random_chunk_start", "drop_last_batch")}
        limits["shuffle_buffer"] = (value("online_shuffle_batches") or 0) if train else 0
        parts: list[Callable[[], Any]] = [
            lambda: None if grouping else _buckets(config, size_key),
            lambda: Chunking.parse(value("chunking"), value("min_chunk_size")),
            lambda: cls(batch_size=value(size_key), grouping=grouping, **limits),
        ]
        buckets, chunking, rules = try_each(operator.call, parts)
        return attrs.evolve(cast(Batching, rules), buckets=buckets, chunking=chunking)

    def named_keys(self) -> dict[str, Mapping[str, Any]]:
        """The limits that are written as dicts, by config key."""
        limits = {name: getattr(self, name) for name in _FRAME_LIMITS}
        limits["chunking"] = self.chunking and self.chunking.size
        return {name: limit for name, limit in limits.items() if isinstance(limit, Mapping)}


def _buckets(config: Config, size_key: str) -> Buckets | None:
    option = config.typed_value("torch_batching")
    if option is not None:
        return Buckets.parse(option, monotonic=(config.int("behavior_version", 0) or 0) >= 35)
    if not (config.has(size_key) or config.typed_value("packed_batch_size")):
        typos = "".join(f" It has {key!r}." for key, known in misspelt_keys(config).items() if known == size_key)
        raise UserError(f"The config needs the key 'batch_size': frames per batch, or None for no limit.{typos}")
    return None


def _check_rule(name: str, value: Any) -> None:
    if callable(value) and name in ("batch_size", "max_seqs"):
        check_callback(value, name, ["epoch", "epoch_continuous", "seq_idx"])
    elif name == "max_seqs":
        if value not in (None, -1) and not (isinstance(value, numbers.Real) and float(value) >= 1):
            raise UserError(f"max_seqs is {value!r}. Use a number that is 1 or more, or None for no limit.")
    elif name == "shuffle_buffer":
        if not isinstance(value, numbers.Integral) or int(value) < 0:
            raise UserError(f"online_shuffle_batches is {value!r}. Use a number of batches.")
    else:
        check_limit(value, name)
