"""The options that every dataset takes."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core._callbacks import check_callback, forward_compatible_kwargs
from returnn_core._config.config import get_global_config
from returnn_core._data.prefetch import data_threads
from returnn_core._errors import UserError, whole_number
from returnn_core._files.text import FilePath

_RANK_SEED_STRIDE = 16127
_SEED_OFFSET_VARIABLE = "RETURNN_RANDOM_SEED_OFFSET"

# The options that make up an epoch's order, apart from sharding.
ORDER_OPTIONS = (
    "seq_ordering", "partition_epoch", "repeat_epoch", "seq_list_filter_file", "unique_seq_tags",
    "seq_order_seq_lens_file", "epoch_wise_filter",
)  # fmt: skip


@attrs.frozen
class Ranks:
    """The processes that share a training, and which of them this is."""

    rank: int = 0
    size: int = 1
    seed_by_rank: bool = False  # Each rank reads everything, in an order of its own.


@attrs.frozen
class Settings:
    """What a dataset takes from the global config and the environment when it is opened. Its members get the same."""

    threads: int
    skip_bad_seqs: int
    seed_offset: int
    adds_rank_to_seed: bool

    @classmethod
    def current(cls) -> "Settings":
        config = get_global_config(return_empty_if_none=True)
        text = os.environ.get(_SEED_OFFSET_VARIABLE, "").strip()
        offset = config.int("dataset_random_seed_offset", 0) or 0
        try:
            offset = int(text or offset)
        except ValueError:
            raise UserError(f"The variable {_SEED_OFFSET_VARIABLE} is {text!r}. Use a whole number.") from None
        return cls(data_threads(), config.int("skip_bad_seqs", 0) or 0, offset, adds_rank_to_seed=not text)


def _whole_number(least: int | None = None, optional: bool = False) -> Callable[[Any, Any, Any], None]:
    def check(_options: Any, field: Any, value: Any) -> None:
        if value is not None or not optional:
            whole_number(value, f"The option {field.alias!r}", least)

    return check


def _one_if_unset(value: Any) -> Any:
    return value or 1


@attrs.frozen(kw_only=True)
class DatasetOptions:
    """The common options of a dataset dict, checked, with the defaults from its wrapper or the engine filled in."""

    name: str = "dataset"
    seq_ordering: str | Callable[..., str] = "default"
    partition_epoch: int = attrs.field(default=1, converter=_one_if_unset, validator=_whole_number(1))
    repeat_epoch: int = attrs.field(default=1, converter=_one_if_unset, validator=_whole_number(1))
    fixed_random_seed: int | None = attrs.field(default=None, validator=_whole_number(0, optional=True))
    random_seed_offset: int | None = attrs.field(default=None, validator=_whole_number(optional=True))
    seq_list_filter_file: FilePath | None = None
    unique_seq_tags: bool = False
    seq_order_seq_lens_file: FilePath | None = None
    epoch_wise_filter: Mapping[Any, Any] | None = None
    num_shards: int = attrs.field(default=1, alias="_num_shards", validator=_whole_number(1))
    shard_index: int = attrs.field(default=0, alias="_shard_index", validator=_whole_number(0))
    skip_bad_seqs: int = attrs.field(default=0, validator=_whole_number(0))
    estimated_num_seqs: int | None = None
    chunking: Any = None
    min_chunk_size: Any = 0
    chunking_variance: float = 0
    context_window: Any = None

    ranks: Ranks = Ranks()
    settings: Settings = attrs.field(factory=Settings.current)
    # The options above that stood in the dataset's own dict, as opposed to defaults from a wrapper or the engine.
    given: Mapping[str, Any] = attrs.field(factory=dict)

    def __attrs_post_init__(self) -> None:
        if callable(self.seq_ordering):
            check_callback(self.seq_ordering, "seq_ordering", ["epoch"])
        if self.partition_epoch > 1 and self.repeat_epoch > 1:
            raise UserError("partition_epoch and repeat_epoch cannot both be above 1. Remove one of them.")
        if self.shard_index >= self.num_shards:
            raise UserError(f"_shard_index is {self.shard_index}. Use a number below _num_shards, {self.num_shards}.")

    @property
    def seed_offset(self) -> int:
        if self.random_seed_offset is not None:
            return self.random_seed_offset
        if self.settings.adds_rank_to_seed and self.ranks.seed_by_rank:
            return self.settings.seed_offset + _RANK_SEED_STRIDE * self.ranks.rank
        return self.settings.seed_offset

    def ordering(self, epoch: int) -> str:
        """The `seq_ordering` of `epoch`."""
        if callable(self.seq_ordering):
            return self.seq_ordering(epoch=epoch, **forward_compatible_kwargs())
        return self.seq_ordering

    def seed(self, epoch: int, hold: int = 1) -> int:
        """The seed of `epoch`. It changes once every `hold` passes over the corpus."""
        if self.fixed_random_seed is not None:
            return int(self.fixed_random_seed) % 2**32
        return ((int(epoch) - 1) // int(self.partition_epoch) // hold + 1 + int(self.seed_offset)) % 2**32

    def inherited(self) -> dict[str, Any]:
        """The defaults that a wrapper hands to its sub-datasets."""
        return {
            "random_seed_offset": self.random_seed_offset,
            "skip_bad_seqs": self.skip_bad_seqs,
            "_num_shards": self.num_shards,
            "_shard_index": self.shard_index,
        }

    def claim(self, *names: str) -> None:
        """Say that the class honours these options later. Opening refuses those that a class does not look at."""

    def changed(self, *names: str) -> list[str]:
        """Those of `names` to which the dataset's own dict gives another value than the default."""
        self.claim(*names)
        return [name for name in names if self._is_changed(name)]

    def _is_changed(self, name: str) -> bool:
        field = attrs.fields_dict(DatasetOptions).get(name.lstrip("_"))
        return field is not None and name in self.given and getattr(self, field.name) not in (field.default, {})

    def refuse(self, *names: str, remedy: str) -> None:
        """For datasets that cannot honour some of the common options."""
        if changed := self.changed(*names):
            raise UserError(f"This class does not support the option {changed[0]!r}. {remedy}")


COMMON_OPTIONS = frozenset(str(field.alias) for field in attrs.fields(DatasetOptions)) - {"ranks", "settings", "given"}
