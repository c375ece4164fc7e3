"""The collectives that teams use. Decisions and objects go through gloo on the CPU, so no GPU has to wait for them."""

import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, TypeVar

import torch
import torch.distributed as dist

from returnn_core import UserError
from returnn_core_engine_torch.distributed.connecting import explaining_gloo
from returnn_core_engine_torch.distributed.watch import Watch

T = TypeVar("T")

_BUCKET_BYTES = 1 << 26  # Tensors travel in flat copies of about this size.
_LONGEST_NAP_SECONDS = 0.02


class Group:
    def __init__(self, timeout: timedelta, *, on_cpu: bool) -> None:
        self.rank = dist.get_rank()
        self.size = dist.get_world_size()
        self._on_cpu = on_cpu
        with explaining_gloo(self.rank):
            self._control = dist.new_group(backend="gloo", timeout=timeout)
            self.watch = Watch(dist.new_group(backend="gloo", timeout=timeout))

    def close(self) -> None:
        self.watch.finish()
        dist.destroy_process_group()

    @contextmanager
    def doing(self, activity: str) -> Iterator[None]:
        before, self.watch.activity = self.watch.activity, activity
        try:
            yield
        finally:
            self.watch.activity = before

    def all_gather_numbers(
        self, row: Sequence[float], purpose: str, meanwhile: Callable[[float], None] | None = None
    ) -> list[list[float]]:
        """Each rank's numbers, from one small all-reduce. `meanwhile` is told the seconds waited, again and again."""
        table = torch.zeros(self.size, len(row), dtype=torch.float64, device="cpu")
        table[self.rank] = torch.tensor(row, dtype=torch.float64, device="cpu")
        with self._waiting(purpose):
            began = time.monotonic()
            work: Any = dist.all_reduce(table, group=self._control, async_op=True)
            while meanwhile and not work.is_completed():  # Signal handlers do not run within `wait`.
                meanwhile(waited := time.monotonic() - began)
                time.sleep(min(waited / 20, _LONGEST_NAP_SECONDS))
            work.wait()
        return table.tolist()

    def all_gather(self, value: T, purpose: str) -> list[T]:
        values = [value] * self.size
        with self._waiting(purpose):
            dist.all_gather_object(values, value, self._control)
        return values

    def broadcast(self, source: int, value: T, purpose: str) -> T:
        box = [value if source == self.rank else None]
        with self._waiting(purpose):
            dist.broadcast_object_list(box, source, self._control)
        return box[0]  # type: ignore[return-value]

    def send(self, value: Any, rank: int, purpose: str) -> None:
        with self._waiting(purpose):
            dist.send_object_list([value], rank, self._control)

    def receive(self, rank: int, purpose: str) -> Any:
        box = [None]
        with self._waiting(purpose):
            dist.recv_object_list(box, rank, self._control)
        return box[0]

    def broadcast_tensors(
        self, source: int, tensors: Iterable[torch.Tensor], purpose: str, *, takes: bool = True
    ) -> None:
        """Overwrites the tensors with those of `source`, on the ranks that say `takes`."""
        for bucket in _buckets(tensors):
            flat = self._flattened(bucket)
            with self._waiting(purpose):
                dist.broadcast(flat.view(torch.uint8), source, self._group_for(flat))
            if takes and source != self.rank:
                _fill(bucket, flat)

    def average(self, tensors: Iterable[torch.Tensor], counted: Sequence[bool], purpose: str) -> None:
        """Overwrites the tensors with their mean over the ranks that count. Integers come from the first of these."""
        tensors = list(tensors)
        whole_numbers = [tensor for tensor in tensors if not _is_fractional(tensor)]
        self.broadcast_tensors(counted.index(True), whole_numbers, purpose)
        for bucket in _buckets(filter(_is_fractional, tensors)):
            flat = self._flattened(bucket)
            if flat.element_size() < 4:
                flat = flat.float()
            if not counted[self.rank]:
                flat.zero_()
            with self._waiting(purpose):
                dist.all_reduce(flat, group=self._group_for(flat))
            _fill(bucket, flat.div_(sum(counted)))

    def _flattened(self, bucket: list[torch.Tensor]) -> torch.Tensor:
        flat = torch.cat([tensor.detach().reshape(-1) for tensor in bucket])
        if self._on_cpu:
            return flat.cpu()
        return flat

    def _group_for(self, tensor: torch.Tensor) -> Any:
        if tensor.is_cpu:
            return self._control
        return None

    @contextmanager
    def _waiting(self, purpose: str) -> Iterator[None]:
        with self.doing(f"waits to {purpose}"):
            try:
                yield
            except RuntimeError as error:
                raise UserError(
                    f"Rank {self.rank} has waited in vain to {purpose}. {self.watch.describe()} If a rank is only "
                    f"slow, raise timeout_sec in torch_distributed. torch says: {error}"
                ) from None


def _is_fractional(tensor: torch.Tensor) -> bool:
    return tensor.is_floating_point() or tensor.is_complex()


def _buckets(tensors: Iterable[torch.Tensor]) -> Iterator[list[torch.Tensor]]:
    kinds: dict[Any, list[torch.Tensor]] = {}
    for tensor in tensors:
        if tensor.numel():
            kinds.setdefault((tensor.dtype, tensor.device), []).append(tensor)
    for members in kinds.values():
        first, size = 0, 0
        for end, tensor in enumerate(members, 1):
            size += tensor.nbytes
            if size >= _BUCKET_BYTES or end == len(members):
                yield members[first:end]
                first, size = end, 0


def _fill(bucket: list[torch.Tensor], flat: torch.Tensor) -> None:
    for tensor, values in zip(bucket, flat.split([tensor.numel() for tensor in bucket]), strict=True):
        tensor.detach().copy_(values.view(tensor.shape))
