"""The config keys that decide which sequences share a batch."""

import inspect
import numbers
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core._batching.chunking import Chunking
from returnn_core._batching.limits import Limit, check_limit
from returnn_core._batching.regrouping import Buckets
from returnn_core._callbacks import forward_compatible_kwargs
from returnn_core._config.config import Config
from returnn_core._config.typos import misspelt_keys
from returnn_core._errors import UserError


@attrs.frozen(kw_only=True)
class Batching:
    """`batch_size` and `max_seqs` may be functions of the keywords `epoch`, `epoch_continuous` and `seq_idx`."""

    batch_size: Limit | Callable[..., Limit] = None  # Frames, padding included.
    max_seqs: int | Callable[..., int | None] | None = None  # -1 also means no limit.
    max_seq_length: Limit = None
    min_seq_length: Limit = None
    chunking: Chunking | None = None
    drop_last_batch: bool = False
    buckets: Buckets | None = None  # In place of `batch_size` and `max_seqs`.
    shuffle_buffer: int = 0  # Batches.

    @property
    def keeps_order(self) -> bool:
        return self.buckets is None and not self.shuffle_buffer

    def __attrs_post_init__(self) -> None:
        for name in ("batch_size", "max_seqs"):
            if callable(function := getattr(self, name)):
                _check_signature(function, name)
        if not callable(self.batch_size):
            check_limit(self.batch_size, "batch_size")
        check_limit(self.max_seq_length, "max_seq_length")
        check_limit(self.min_seq_length, "min_seq_length")
        max_seqs: Any = self.max_seqs
        is_count = isinstance(max_seqs, numbers.Real) and float(max_seqs) >= 1
        if not (is_count or callable(max_seqs) or max_seqs in (None, -1)):
            raise UserError(f"max_seqs is {max_seqs!r}. Use a number that is 1 or more, or None for no limit.")
        if not isinstance(self.shuffle_buffer, numbers.Integral) or self.shuffle_buffer < 0:
            raise UserError(f"online_shuffle_batches is {self.shuffle_buffer!r}. Use a number of batches.")

    @classmethod
    def from_config(cls, config: Config, *, train: bool) -> "Batching":
        specific = "batch_size_train" if train else "batch_size_dev"
        size_key = specific if config.has(specific) else "batch_size"
        buckets = None
        if (custom := config.typed_value("torch_batching")) is not None:
            buckets = Buckets.parse(custom, monotonic=(config.int("behavior_version", 0) or 0) >= 35)
        elif not config.has(size_key):
            typos = "".join(f" It has {key!r}." for key, known in misspelt_keys(config).items() if known == size_key)
            raise UserError(f"The config needs the key 'batch_size': frames per batch, or None for no limit.{typos}")
        return cls(
            batch_size=config.typed_value(size_key),
            max_seqs=config.typed_value("max_seqs"),
            max_seq_length=config.typed_value("max_seq_length"),
            min_seq_length=config.typed_value("min_seq_length"),
            chunking=Chunking.parse(config.typed_value("chunking"), config.typed_value("min_chunk_size")),
            drop_last_batch=config.is_true("drop_last_batch"),
            buckets=buckets,
            shuffle_buffer=(config.typed_value("online_shuffle_batches") or 0) if train else 0,
        )

    def named_keys(self) -> dict[str, Mapping[str, Any]]:
        """The limits that are written as dicts, by config key."""
        limits = {name: getattr(self, name) for name in ("batch_size", "max_seq_length", "min_seq_length")}
        limits["chunking"] = self.chunking and self.chunking.size
        return {name: limit for name, limit in limits.items() if isinstance(limit, Mapping)}


def _check_signature(function: Callable[..., Any], name: str) -> None:
    arguments = {"epoch": 1, "epoch_continuous": 0.0, "seq_idx": 0, **forward_compatible_kwargs()}
    try:
        inspect.signature(function, follow_wrapped=False).bind(**arguments)
    except TypeError:
        raise UserError(
            f"The function {name} has other parameters than it is called with. "
            f"Write it as {name}(*, epoch, epoch_continuous, seq_idx, **kwargs)."
        ) from None
