"""The copy of a save that is written while the model trains on."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import torch

from returnn_core.kit import data_threads
from returnn_core_training.checkpoints import Copier

_HUGE_PAGES_FROM = 1 << 22  # The bytes from which NumPy asks for them.
_THREADS_FROM = 1 << 20  # The bytes from which handing a copy to a thread pays.


class TensorCopier(Copier):
    """Copies nested dicts with their tensors to the host's memory. Each copy overwrites the one before it.

    Fresh memory costs a page fault every few kilobytes, which takes longer than the copying itself.
    """

    def __init__(self) -> None:
        self._buffers: list[torch.Tensor] = []

    def __call__(self, content: Any) -> Any:
        tensors = list(_tensors_in(content))
        plain = {_place(tensor): tensor for tensor in tensors if _is_plain(tensor)}  # Tied weights stay one tensor.
        self._buffers = self._buffers_for(list(plain.values()))
        buffers = dict(zip(plain, self._buffers, strict=True))
        _copy_all([(buffers[place], tensor.detach()) for place, tensor in plain.items()])

        copies = {}
        for tensor in tensors:
            if _is_plain(tensor):
                copies[id(tensor)] = buffers[_place(tensor)]
            elif tensor.device.type not in ("cpu", "meta"):
                copies[id(tensor)] = tensor.detach().cpu()
        return copy.deepcopy(content, copies)

    def reserve(self, arrays: Any) -> None:
        if self._buffers:  # A save has come first.
            return
        tensors = [tensor for tensor in _tensors_in(arrays) if _is_plain(tensor)]
        self._buffers = [empty_on_host(tensor).zero_() for tensor in tensors]

    def _buffers_for(self, tensors: list[torch.Tensor]) -> list[torch.Tensor]:
        """New ones take no memory before they are filled, and by then those that no longer fit are gone."""
        spare = defaultdict(list)
        for buffer in self._buffers:
            spare[_form(buffer)].append(buffer)
        buffers = []
        for tensor in tensors:
            if spare[_form(tensor)]:
                buffers.append(spare[_form(tensor)].pop())
            else:
                buffers.append(empty_on_host(tensor))
        return buffers


def _copy_all(pairs: list[tuple[torch.Tensor, torch.Tensor]]) -> None:
    """One core does not use the memory's bandwidth, and torchrun leaves torch only one thread."""
    threads = max(1, data_threads() // torch.get_num_threads())
    with ThreadPoolExecutor(threads, "checkpoint-copier") as pool:
        pending = []
        for target, source in pairs:
            # A device's tensors stay with this thread, whose stream has computed them.
            if source.is_cpu and source.nbytes >= _THREADS_FROM:
                pending.append(pool.submit(target.copy_, source))
            else:
                target.copy_(source)
        for copied in pending:
            copied.result()


def empty_on_host(like: torch.Tensor) -> torch.Tensor:
    """As `empty_like`. NumPy asks Linux for huge pages and torch does not, which spares most page faults."""
    if not _is_plain(like) or like.nbytes < _HUGE_PAGES_FROM:
        return torch.empty_like(like, device="cpu")
    memory = torch.from_numpy(np.empty(like.nbytes, np.uint8)).view(like.dtype)
    return memory.as_strided(like.shape, torch.empty_like(like, device="meta").stride())


def _tensors_in(value: Any) -> Iterator[torch.Tensor]:
    if isinstance(value, torch.Tensor):
        yield value
    elif isinstance(value, Mapping):
        for item in value.values():
            yield from _tensors_in(item)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _tensors_in(item)


def _is_plain(tensor: torch.Tensor) -> bool:
    is_special = tensor.is_quantized or tensor.is_nested or tensor.is_meta
    return type(tensor) is torch.Tensor and tensor.layout == torch.strided and not is_special


def _form(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.shape, tensor.stride(), tensor.dtype


def _place(tensor: torch.Tensor) -> tuple[Any, ...]:
    return tensor.device, tensor.data_ptr(), tensor.is_conj(), *_form(tensor)
