"""The base class of datasets that change the sequences of one other dataset."""

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from returnn_core import Dataset, UserError
from returnn_core.kit import ORDER_OPTIONS, DatasetOptions, Epoch, IndexedEpoch, Indices, dataset_dict
from returnn_core_datasets_meta.members import check_shard


class Wrapper(Dataset):
    """A subclass defines `transform`, and replaces `streams` if it changes them.

    The wrapped dataset, `member`, makes the order. The wrapper's common options go to it.
    """

    def __init__(self, options: DatasetOptions, dataset: Any) -> None:
        super().__init__(options)
        spec = dataset_dict(dataset)
        for name in options.changed(*ORDER_OPTIONS, "fixed_random_seed"):
            if isinstance(spec, Dataset) or spec.setdefault(name, options.given[name]) != options.given[name]:
                raise UserError(f"The dataset inside has its own {name}. Set that option there alone.")
        self.member = self.open_member(spec, "dataset", {"seq_ordering": options.seq_ordering})
        check_shard(self, self.member)
        self.streams, self.corpus = self.member.streams, self.member.corpus

    @abstractmethod
    def transform(self, epoch: Epoch) -> Epoch:
        """The wrapper's epoch, made from the member's by `Epoch.map` and `Epoch.take`."""

    @property
    def target_keys(self) -> Sequence[str]:
        if self.streams.keys() == self.member.streams.keys():
            return self.member.target_keys
        return super().target_keys

    def plan(self, number: int) -> Epoch:
        return self._transformed(self.member.epoch(number))

    def select(self, number: int, indices: Indices) -> Epoch:
        return self._following(self.member.epoch(number, seq_order=indices))

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        return self._following(self.member.epoch(number, seq_list=tags))

    def reorder(self, seq_ordering: str) -> bool:
        return self.member.reorder(seq_ordering)

    def _transformed(self, inner: Epoch) -> Epoch:
        epoch = self.transform(inner)
        if epoch is not inner:
            epoch.dataset = self
        return epoch

    def _following(self, inner: Epoch) -> Epoch:
        """Other wrappers join sequences by position, so an imposed order has to stay as it is."""
        epoch = self._transformed(inner)
        if not _same_order(epoch, inner):
            raise UserError(
                f"{type(self).__name__} drops or reorders sequences, so it cannot follow an order from outside. "
                "Make it the outermost dataset."
            )
        return epoch


def _same_order(epoch: Epoch, other: Epoch) -> bool:
    if epoch.indices is not None and other.indices is not None:
        return np.array_equal(epoch.indices, other.indices)
    if isinstance(epoch, IndexedEpoch) and isinstance(other, IndexedEpoch):
        return epoch.tags(np.arange(len(epoch))) == other.tags(np.arange(len(other)))
    return epoch.size == other.size  # The tags of a stream are checked as it is read.
