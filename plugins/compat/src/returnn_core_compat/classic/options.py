"""The common options, as the attributes that classic datasets read and assign."""

import functools
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Self

import attrs

from returnn_core import UserError
from returnn_core.kit import COMMON_OPTIONS, DatasetOptions, Ranks, suggest

DEFAULTS = {str(field.alias): field.default for field in attrs.fields(DatasetOptions) if field.alias in COMMON_OPTIONS}
NEUTRAL = {"window": 1, "shuffle_frames_of_nseqs": 0}  # Accepted at these values only.

_ranks: ContextVar[Ranks | None] = ContextVar("ranks", default=None)


def current_ranks() -> Ranks:
    return _ranks.get() or Ranks()


@contextmanager
def building_for(ranks: Ranks) -> Iterator[None]:
    """Classic datasets built within the block belong to this rank, also those inside a user's wrapper."""
    token = _ranks.set(ranks)
    try:
        yield
    finally:
        _ranks.reset(token)


class _Option:
    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, dataset: "CommonOptions | None", owner: type | None = None) -> Any:
        if dataset is None:
            return self
        if self._name == "random_seed_offset":
            return dataset._checked_options().seed_offset
        return dataset._common_options.get(self._name, DEFAULTS[self._name])

    def __set__(self, dataset: "CommonOptions", value: Any) -> None:
        if value is None or (self._name.endswith("_epoch") and not value):
            dataset._common_options.pop(self._name, None)
        else:
            dataset._common_options[self._name] = value
        dataset._unread_epoch = None


class CommonOptions:
    """Also remembers the constructor's arguments: a pickle or copy is built anew, and so needs no open files."""

    name = _Option()
    seq_ordering = _Option()
    partition_epoch = _Option()
    repeat_epoch = _Option()
    fixed_random_seed = _Option()
    random_seed_offset = _Option()
    seq_list_filter_file = _Option()
    unique_seq_tags = _Option()
    chunking = _Option()
    _num_shards = _Option()
    _shard_index = _Option()
    window = NEUTRAL["window"]

    _unread_epoch: int | None = None  # It has begun under these options, so its reader need not begin it again.
    _common_options: dict[str, Any]  # Only those that were set.
    _ranks: Ranks
    _members: list["CommonOptions"]  # Those built with this one as their `parent_dataset`.
    epoch: int | None = None
    _constructor_arguments: tuple[tuple[Any, ...], dict[str, Any]]

    def __new__(cls, /, *args: Any, **kwargs: Any) -> Self:
        dataset = super().__new__(cls)
        dataset._common_options = {}
        dataset._ranks = current_ranks()
        dataset._constructor_arguments = (args, kwargs)
        dataset._members = []
        return dataset

    def __init__(self, name: str | None = None, **options: Any) -> None:
        for key, value in {"name": name, **options}.items():
            if key in NEUTRAL and value != NEUTRAL[key]:
                raise UserError(f"{type(self).__name__} does not support {key}={value!r}. Remove that option.")
            if key not in NEUTRAL and key not in COMMON_OPTIONS:
                raise UserError(f"{type(self).__name__} has no option {key!r}. {suggest(key, COMMON_OPTIONS)}")
            if key in COMMON_OPTIONS and value is not None and (value or not key.endswith("_epoch")):
                self._common_options[key] = value
        self._checked_options()

    def _checked_options(self) -> DatasetOptions:
        return DatasetOptions(**self._common_options, ranks=self._ranks)

    def set_sharding(self, *, num_shards: int, shard_index: int) -> None:
        """As if `_num_shards` and `_shard_index` had been given, from the next `init_seq_order` on."""
        DatasetOptions(_num_shards=num_shards, _shard_index=shard_index)  # Checks them.
        self._num_shards = num_shards
        self._shard_index = shard_index
        for member in self._members:
            member.set_sharding(num_shards=num_shards, shard_index=shard_index)

    def _add_member(self, member: "CommonOptions") -> None:
        """It takes our seed offset and our shard, unless it has its own."""
        if "random_seed_offset" in self._common_options:
            member._common_options.setdefault("random_seed_offset", self.random_seed_offset)
        if "_num_shards" in member._common_options:
            return
        self._members.append(member)
        if self._num_shards > 1:
            member.set_sharding(num_shards=self._num_shards, shard_index=self._shard_index)

    def __reduce__(self) -> tuple[Any, ...]:
        return _rebuild, (self._builder(), self._ranks, self._common_options, self._assigned(), self.epoch)

    def _duplicate(self, ranks: Ranks, common_options: dict[str, Any]) -> Self:
        """A copy with these options that is in no epoch."""
        duplicate: Self = _rebuild(self._builder(), ranks, common_options, self._assigned())
        return duplicate

    def _builder(self) -> Any:
        args, kwargs = self._constructor_arguments
        return functools.partial(type(self), *args, **kwargs)

    def _assigned(self) -> dict[str, Any]:
        """Plain public attributes come along, as a config may have assigned them after building the object."""
        return {
            key: value
            for key, value in vars(self).items()
            if isinstance(value, int | float | str) and not key.startswith("_") and key != "epoch"
        }


def _rebuild(
    build: Any, ranks: Ranks, common: dict[str, Any], assigned: dict[str, Any], epoch: int | None = None
) -> Any:
    with building_for(ranks):
        dataset = build()
    vars(dataset).update(assigned, _common_options=dict(common))
    if dataset._num_shards > 1:
        dataset.set_sharding(num_shards=dataset._num_shards, shard_index=dataset._shard_index)
    dataset.initialize()
    if epoch is not None:
        # Setting `epoch` alone would fool a class that skips its set-up when it is asked for the same epoch again.
        dataset.init_seq_order(epoch=epoch)
        dataset._unread_epoch = epoch
    return dataset
