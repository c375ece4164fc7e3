"""VariableDataset: another dataset in each epoch."""

import weakref
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, UserError, get_global_config, open_dataset
from returnn_core.kit import (
    ORDER_OPTIONS,
    Corpus,
    DatasetOptions,
    Epoch,
    Indices,
    check_callback,
    dataset_dict,
    forward_compatible_kwargs,
    global_config_ctx,
    whole_number,
)
from returnn_core_datasets_meta.members import check_shard, streams_difference, warn_of_idle_options


@attrs.define(eq=False)
class _Opened:
    spec: Any
    dataset: Dataset
    epochs: weakref.WeakSet[Epoch] = attrs.field(factory=weakref.WeakSet)


class VariableDataset(Dataset):
    """`get_dataset(epoch=...)` describes the dataset of each epoch. Equal descriptions are opened once."""

    def __init__(
        self,
        options: DatasetOptions,
        *,
        get_dataset: Callable[..., Any],
        dataset_lru_cache_size: int = 1,
        always_same_tags: bool = False,
    ) -> None:
        super().__init__(options)
        warn_of_idle_options(self, *ORDER_OPTIONS, "fixed_random_seed", where="in the dict that get_dataset returns")
        if not callable(get_dataset):
            raise UserError("get_dataset has to be a function `f(*, epoch, **kwargs)` that returns a dataset dict.")
        self._get_dataset = check_callback(get_dataset, "get_dataset", ["epoch", "self"])
        self._config = get_global_config(raise_exception=False)
        self._cache_size = whole_number(dataset_lru_cache_size, "dataset_lru_cache_size", 1)
        self._opened: list[_Opened] = []  # The one used last is last.
        self.resources.callback(self._close_all)
        self.streams = {}
        first = self._dataset_of(1).dataset
        self.streams, self._target_keys = first.streams, first.target_keys
        if always_same_tags and first.corpus is not None:
            tags = first.corpus.tags
            self.corpus = Corpus(len(tags), lambda: tags)

    @property
    def target_keys(self) -> Sequence[str]:
        return self._target_keys

    @property
    def epochs_per_pass(self) -> None:
        return None

    def plan(self, number: int) -> Epoch:
        return self._epoch(number)

    def select(self, number: int, indices: Indices) -> Epoch:
        return self._epoch(number, seq_order=indices)

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        return self._epoch(number, seq_list=tags)

    def can_reshard_after(self, number: int) -> bool:
        return self._dataset_of(number).dataset.can_reshard_after(number)

    def visit(self, number: int, function: Callable[[Dataset, int], Any]) -> list[Any]:
        return [function(self, number), *self._dataset_of(number).dataset.visit(number, function)]

    def _epoch(self, number: int, **order: Any) -> Epoch:
        opened = self._dataset_of(number)
        epoch = opened.dataset.epoch(number, **order)
        opened.epochs.add(epoch)
        return epoch

    def _dataset_of(self, number: int) -> _Opened:
        spec = dataset_dict(self._get_dataset(epoch=number, self=self, **forward_compatible_kwargs()))
        opened = next((opened for opened in self._opened if _same(opened.spec, spec)), None)
        self._opened = [other for other in self._opened if other is not opened]
        self._make_room()
        opened = opened or _Opened(_copied(spec), self._open(spec, number))
        self._opened.append(opened)
        self.members = [opened.dataset]
        return opened

    def _make_room(self) -> None:
        """Done before the next one opens, so that its memory and cached files are free by then."""
        for old in self._opened[: max(len(self._opened) + 1 - self._cache_size, 0)]:
            if not old.epochs and not isinstance(old.spec, Dataset):  # The user may hand in an open one again.
                self._opened.remove(old)
                old.dataset.close()

    def _open(self, spec: Any, number: int) -> Dataset:
        options = self.options
        with ExitStack() as stack:
            if self._config is not get_global_config(raise_exception=False):  # It names the cache.
                stack.enter_context(global_config_ctx(self._config))
            name, defaults = f"{self.name}.dataset", options.inherited()
            dataset = open_dataset(spec, name=name, defaults=defaults, ranks=options.ranks, settings=options.settings)
        try:
            check_shard(self, dataset)
            difference = self.streams and streams_difference(dataset.streams, self.streams)
            if difference:
                raise UserError(f"The dataset of epoch {number} has {difference} as in epoch 1. Keep them the same.")
            if self.corpus is not None and not _same_tags(dataset.corpus, self.corpus):
                raise UserError(
                    f"Epoch {number} has other tags than epoch 1, or another order. Unset always_same_tags."
                )
        except BaseException:
            dataset.close()
            raise
        return dataset

    def _close_all(self) -> None:
        while self._opened:
            self._opened.pop().dataset.close()


def _same_tags(found: Corpus | None, expected: Corpus) -> bool:
    return found is not None and (found.tags == expected.tags or list(found.tags) == list(expected.tags))


def _copied(node: Any) -> Any:
    """A copy of the containers alone, as `get_dataset` may change one dict in place and return it again."""
    if type(node) is dict:
        return {key: _copied(value) for key, value in node.items()}
    if type(node) in (list, tuple):
        return type(node)(map(_copied, node))
    return node


def _same(old: Any, new: Any) -> bool:
    """Like `==`, which fails on arrays."""
    if isinstance(old, dict) and isinstance(new, dict):
        return old.keys() == new.keys() and all(_same(value, new[key]) for key, value in old.items())
    if isinstance(old, list | tuple) and isinstance(new, list | tuple):
        return len(old) == len(new) and all(map(_same, old, new))
    return old is new or (not isinstance(old, np.ndarray) and not isinstance(new, np.ndarray) and bool(old == new))
