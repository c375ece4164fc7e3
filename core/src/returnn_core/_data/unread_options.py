"""Refusing the common options that a `Dataset` subclass never looks at, as they would be dropped without a word."""

from contextlib import closing
from typing import Any

import attrs

from returnn_core._data.dataset import Dataset
from returnn_core._data.options import ORDER_OPTIONS, DatasetOptions
from returnn_core._errors import UserError

# What else counts as a look at an option.
_ALSO = {"num_shards": ["_num_shards"], "shard_index": ["_num_shards"], "given": ORDER_OPTIONS}


class WatchedOptions(DatasetOptions):
    """Takes note of the options that are looked at."""

    @classmethod
    def of(cls, options: DatasetOptions) -> "WatchedOptions":
        watched = cls(**{str(field.alias): getattr(options, field.name) for field in attrs.fields(DatasetOptions)})
        vars(watched)["unread"] = options.changed(*ORDER_OPTIONS)
        if options.num_shards > 1:
            vars(watched)["unread"].append("_num_shards")
        # These methods look at options without honouring them.
        vars(watched).update(seed=options.seed, _is_changed=options._is_changed)
        return watched

    def __getattribute__(self, name: str) -> Any:
        WatchedOptions.claim(self, *_ALSO.get(name, [name]))
        return object.__getattribute__(self, name)

    def claim(self, *names: str) -> None:
        unread = object.__getattribute__(self, "__dict__").get("unread")
        if unread:
            unread[:] = [name for name in unread if name not in names]


def refuse_unread_options(dataset: Dataset, options: DatasetOptions) -> None:
    """Some classes look only when they plan an epoch, or when they read one."""
    unread = getattr(options, "unread", [])
    epoch = dataset.epoch(1) if unread else None
    if epoch is not None and unread:
        with closing(epoch.numbered(threads=0)) as numbered:
            next(numbered, None)
    if unread:
        remedy = "Remove it" if unread[0] in ORDER_OPTIONS else "All shards would be the same. Use none"
        raise UserError(f"{type(dataset).__name__} ignores the option {unread[0]!r}. {remedy}, or mend the class.")
