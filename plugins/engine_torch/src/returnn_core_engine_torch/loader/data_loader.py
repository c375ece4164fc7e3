"""`DataLoader`: any dataset in a training loop of one's own."""

import copy
import warnings
import weakref
from collections.abc import Callable, Collection, Generator, Mapping
from contextlib import closing
from types import SimpleNamespace
from typing import Any, NamedTuple, Self, TypeAlias

import attrs
import torch.distributed

from returnn_core import UserError, open_dataset
from returnn_core.kit import Batching, Chunking, Cursor, log, whole_number
from returnn_core_engine_torch.loader.lightning import Prefetcher, is_asked_by_lightning
from returnn_core_engine_torch.loader.plan import Plan
from returnn_core_engine_torch.loader.tensor_batch import TensorBatch, to_tensors
from returnn_core_training.data_state import differences

_VERSION = 1
_BATCHING_OPTIONS = ("chunking", "min_chunk_size", "chunking_variance", "context_window")

Limit: TypeAlias = float | Mapping[str, float | None] | None


class _Position(NamedTuple):
    epoch: int
    cursor: Cursor = Cursor()


class DataLoader:
    """Padded batches of a dataset as torch tensors, for plain PyTorch and for Lightning.

    `dataset` is anything that `open_dataset` takes. `batch_size` is in frames, padding included, and None means no
    limit. It, `max_seqs`, `max_seq_length`, `min_seq_length` and `chunking` are the config keys of those names. `keys`
    picks data keys, and `num_threads` is how many threads read ahead.

    `rank` and `world_size` default to those of `torch.distributed` at the time of iterating. All ranks get the same
    number of batches, and every sequence comes once. A rank that is a batch short gets a filler, tagged "<filler>".

    Each iteration goes through the present epoch from its start, except for the first after `load_state_dict`.
    """

    batch_sampler = None  # Lightning expects this of whatever has a `sampler`.

    def __init__(
        self,
        dataset: Any,
        *,
        batch_size: Limit | Callable[..., Limit],
        max_seqs: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        max_seq_length: Limit = None,
        min_seq_length: Limit = None,
        chunking: Any = None,
        keys: Collection[str] | None = None,
        num_threads: int | None = None,
    ) -> None:
        self._batching = Batching(
            batch_size=batch_size,
            max_seqs=max_seqs,
            max_seq_length=max_seq_length,
            min_seq_length=min_seq_length,
            chunking=Chunking.parse(chunking, None),
        )
        self._rank, self._world_size = rank, world_size
        if world_size is not None and rank is not None:
            self._share()
        if num_threads is not None:
            whole_number(num_threads, "num_threads", 0)
        self._keys, self._threads = keys, num_threads
        self._unchecked_size = batch_size if max_seqs is None else None
        self.dataset = open_dataset(dataset)
        self.dataset.options.refuse(*_BATCHING_OPTIONS, remedy="Pass chunking to the DataLoader instead.")
        self._position = _Position(1)  # After the latest batch.
        self._previous = self._position  # Before it.
        self._resumes = False  # The next iteration goes on from `_position`.
        self._last_epoch = 1  # Iterations run to its end. It is the present one, except to catch up with Lightning.
        self._set_up_process(owns_dataset=self.dataset is not dataset)

    def _set_up_process(self, owns_dataset: bool) -> None:
        """The attributes that a copy in another process makes anew."""
        self._plan: Plan | None = None
        self._prefetcher = Prefetcher()
        self._iterators: weakref.WeakSet[Generator[TensorBatch, None, None]] = weakref.WeakSet()
        self._close_dataset: Callable[[], object] | None = None
        if owns_dataset:
            self._close_dataset = weakref.finalize(self, self.dataset.close)

    @property
    def epoch(self) -> int:
        """The present epoch, counted from 1."""
        return self._position.epoch

    def set_epoch(self, epoch: int) -> None:
        """Choose the epoch, counted from 1. It decides order and augmentation. A loaded state of that epoch is kept."""
        if epoch == 0:
            raise UserError("There is no epoch 0. Epochs count from 1, so call set_epoch(epoch + 1).")
        if whole_number(epoch, "The epoch", 1) != self.epoch:
            self._go_to(_Position(int(epoch)), resumes=False)

    def __iter__(self) -> Generator[TensorBatch, None, None]:
        batches = self._batches()
        self._iterators.add(batches)
        return batches

    def __len__(self) -> int:
        """The number of batches per rank in the whole of the present epoch. TypeError if only reading would tell."""
        if is_asked_by_lightning():
            raise TypeError("The number of batches may change with the epoch.")
        _, size = self._share()
        return self._plan_of(self.epoch).count_rounds(size)

    def state_dict(self) -> dict[str, Any]:
        """The place after the batches handed out so far, in plain values. It is the same on every rank."""
        position = self._position
        if self._prefetcher.waiting:
            position = self._previous
        return {
            "version": _VERSION,
            "epoch": position.epoch,
            "cursor": [int(number) for number in attrs.astuple(position.cursor)],
            "fingerprint": copy.deepcopy(self._plan_of(position.epoch).fingerprint),
        }

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Let the next iteration go on from a `state_dict` of any number of ranks. Warns if the data has changed."""
        if not isinstance(state, Mapping) or not {"version", "epoch"} <= state.keys():
            raise UserError(f"{state!r:.80} is not the state of a DataLoader. Pass what state_dict() has returned.")
        if state["version"] != _VERSION:
            raise UserError(f"The DataLoader's state has the version {state['version']!r}. Update returnn-core.")
        changes = differences(state["fingerprint"], self._plan_of(state["epoch"]).fingerprint)
        if changes:
            warnings.warn(
                f"The dataset has changed since the DataLoader's state was saved: {'; '.join(changes)}. "
                f"In the rest of epoch {state['epoch']}, sequences may be repeated or missed.",
                stacklevel=2,
            )
        self._go_to(_Position(state["epoch"], Cursor(*state["cursor"])), resumes=True)

    @property
    def sampler(self) -> SimpleNamespace:
        """Lightning names each epoch by `sampler.set_epoch`, counting from 0 as torch's samplers do."""
        return SimpleNamespace(set_epoch=self._set_epoch_from_zero)

    def close(self) -> None:
        """End all iterations, and close the dataset unless it was passed in open."""
        for batches in list(self._iterators):
            batches.close()
        if self._close_dataset:
            self._close_dataset()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __getstate__(self) -> dict[str, Any]:
        of_process = ("_plan", "_prefetcher", "_iterators", "_close_dataset")
        return {name: value for name, value in vars(self).items() if name not in of_process}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        self._set_up_process(owns_dataset=True)

    def _batches(self) -> Generator[TensorBatch, None, None]:
        rank, size = self._share()
        if not self._resumes:
            self._position = _Position(self.epoch)
        self._resumes = False
        self._prefetcher = Prefetcher()
        epoch, start = self._position
        while True:
            with closing(self._plan_of(epoch).batches(rank, size, start)) as batches:
                for batch in batches:
                    tensors = to_tensors(batch)
                    self._check_batch_size(tensors)
                    self._previous, self._position = self._position, _Position(epoch, batch.end)
                    yield tensors
            if self.epoch != epoch or epoch >= self._last_epoch:
                return
            self._position = _Position(epoch + 1)
            epoch, start = self._position

    def _check_batch_size(self, batch: TensorBatch) -> None:
        """Once, on the first batch. In torch's own loader, `batch_size` counts sequences."""
        size, self._unchecked_size = self._unchecked_size, None
        if isinstance(size, int) and size > 0 and any((lengths > size).any() for lengths in batch.lengths.values()):
            log.warning(
                "batch_size=%d counts frames, and the first sequence alone has more. "
                "For a number of sequences, pass batch_size=None and max_seqs.",
                size,
            )

    def _go_to(self, position: _Position, resumes: bool) -> None:
        self._position = self._previous = position
        self._resumes, self._last_epoch = resumes, position.epoch

    def _set_epoch_from_zero(self, index: int) -> None:
        epoch = index + 1
        fetcher, self._prefetcher.early_fetcher = self._prefetcher.early_fetcher, None
        if fetcher is None or epoch == self.epoch:
            self.set_epoch(epoch)
        elif epoch > self.epoch and self._prefetcher.waiting and self._previous.cursor != Cursor():
            # Lightning counts an epoch as done if max_steps has ended it. Its rest comes first.
            self._last_epoch = epoch
        else:
            self.set_epoch(epoch)
            iter(fetcher)  # What it has fetched is from the wrong epoch.
            self._prefetcher.early_fetcher = None

    def _plan_of(self, epoch: int) -> Plan:
        if self._plan is None or self._plan.number != epoch:
            self._plan = Plan(self.dataset.epoch(epoch), self._batching, self._keys, self._threads)
        return self._plan

    def _share(self) -> tuple[int, int]:
        """The rank and the number of ranks. Lightning makes its process group after the loader, so ask late."""
        rank, size = self._rank, self._world_size
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            if size is None:
                size = torch.distributed.get_world_size()
            if rank is None and size != 1:
                rank = torch.distributed.get_rank()
        if size is None:
            size = 1
        if rank is None and size == 1:
            rank = 0
        size = whole_number(size, "world_size", 1)
        if rank is None or whole_number(rank, "rank", 0) >= size:
            raise UserError(
                f"rank is {rank} and world_size is {size}. Give both, with a rank from 0 to world_size - 1."
            )
        return int(rank), size
