"""`gradient_checkpoint_scope`: tensors that the backward pass computes again, so that nothing has to keep them.

In the scope, the memory of each result is noted with the operation that filled it. Where autograd wants to save a
tensor in such memory, it gets the note. That has to hold for uses after the scope too, so the results get a tensor
class that puts autograd's hooks around each call that takes them. No hook or mode outlives the scope.
"""

import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from typing import Any

import torch
from torch.autograd.graph import saved_tensors_hooks
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map_only
from torch.utils.weak import WeakIdKeyDictionary

_origins: Any = WeakIdKeyDictionary()  # By storage: an operation, and which result.
_is_in_scope = ContextVar("is_in_scope", default=False)
_numbers = itertools.count()


@contextmanager
def gradient_checkpoint_scope() -> Iterator[None]:
    """Tensors that are computed in the block are not kept for the backward pass, but computed again there.

    That holds also where they are used after the block. The random draws are the same, and so are all values and
    gradients. It suits results that are large and cheap, such as weights with noise.
    """
    if _is_in_scope.get() or not torch.is_grad_enabled():
        yield
        return
    token = _is_in_scope.set(True)
    try:
        with saved_tensors_hooks(_pack, _unpack), _Recording(), _Marking():  # type: ignore[no-untyped-call]
            yield
    finally:
        _is_in_scope.reset(token)


class _Operation:
    """A call of a torch operator that can be repeated."""

    def __init__(self, func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self.number = next(_numbers)
        self.results: list[Any] | None = None  # Set once it is repeated.
        self._func = func
        self._arguments = tree_map_only(torch.Tensor, _reference, (args, kwargs))
        self._generator: Any = None  # `torch`, or the module of a device.
        if torch.Tag.nondeterministic_seeded in func.tags:
            device = kwargs.get("device") or getattr(args[0], "device", torch.device("cpu"))
            self._generator = torch if device.type == "cpu" else torch.get_device_module(device)
            self._random_state = self._generator.get_rng_state()

    def repeat_with_sources(self) -> None:
        waiting, needed = [self], set()
        while waiting:
            operation = waiting.pop()
            if operation.results is None and operation not in needed:
                needed.add(operation)
                waiting += [leaf.operation for leaf in tree_leaves(operation._arguments) if isinstance(leaf, _Note)]
        for operation in sorted(needed, key=lambda operation: operation.number):
            operation._repeat()

    def _repeat(self) -> None:
        writes = self._func._schema.is_mutable  # Its arguments' earlier values may be needed too.
        arguments = tree_map_only(_Note, lambda note: note.tensor(copy=writes), self._arguments)
        args, kwargs = tree_map_only(_Kept, _Kept.tensor, arguments)
        with ExitStack() as stack:
            stack.enter_context(torch.no_grad())
            stack.enter_context(torch._C._DisableAutocast())  # Its casts are operations of their own.
            if self._generator is not None:
                stack.callback(self._generator.set_rng_state, self._generator.get_rng_state())
                self._generator.set_rng_state(self._random_state)
            self.results = tree_leaves(self._func(*args, **kwargs))


class _Note:
    """Stands for a tensor in the memory of an operation's result."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self.operation, self._index = _origins[tensor.untyped_storage()]
        self._dtype = tensor.dtype
        self._layout = tensor.storage_offset(), tensor.shape, tensor.stride()

    def tensor(self, *, copy: bool = False) -> torch.Tensor:
        self.operation.repeat_with_sources()
        storage = self.operation.results[self._index].untyped_storage()
        if copy:
            storage = storage.clone()
        return torch.empty(0, dtype=self._dtype, device=storage.device).set_(storage, *self._layout)


class _Kept:
    """A tensor from elsewhere. Under hooks, autograd no longer checks that it stays unchanged."""

    def __init__(self, tensor: torch.Tensor) -> None:
        self._tensor = tensor
        self._version = tensor._version

    def tensor(self) -> torch.Tensor:
        if self._tensor._version != self._version:
            raise RuntimeError(
                f"A tensor of the shape {tuple(self._tensor.shape)} was changed in place, but the backward pass of "
                "gradient_checkpoint_scope needs its earlier values. Change a copy."
            )
        return self._tensor


class _Forgetting(TorchDispatchMode):
    """Memory that is written to no longer holds the result that was noted."""

    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _call_and_forget(func, args, kwargs or {})


class _Recording(TorchDispatchMode):
    def __torch_dispatch__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if not _is_repeatable(func, args, kwargs):
            return _call_and_forget(func, args, kwargs)
        operation = _Operation(func, args, kwargs)
        foreign = [leaf.untyped_storage() for leaf in tree_leaves((args, kwargs)) if _is_foreign(leaf)]
        result = _call_and_forget(func, args, kwargs)
        for index, leaf in enumerate(tree_leaves(result)):
            if _is_plain(leaf) and not any(leaf.untyped_storage() is storage for storage in foreign):
                _origins[leaf.untyped_storage()] = operation, index
        return result


class _Marking(TorchFunctionMode):
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        return _marked(func(*args, **(kwargs or {})))


class _Recomputable(torch.Tensor):
    @classmethod
    def __torch_function__(
        cls, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Mapping[str, Any] | None = None
    ) -> Any:
        with ExitStack() as stack:
            stack.enter_context(torch._C.DisableTorchFunctionSubclass())
            if not _is_in_scope.get():
                stack.enter_context(saved_tensors_hooks(_pack, _unpack))
                stack.enter_context(_Forgetting())  # type: ignore[no-untyped-call]
            return _marked(func(*args, **(kwargs or {})))


def _marked(result: Any) -> Any:
    for leaf in tree_leaves(result):
        if type(leaf) is torch.Tensor and _is_noted(leaf):
            leaf.__class__ = _Recomputable
    return result


def _pack(tensor: torch.Tensor) -> _Note | _Kept:
    return _reference(tensor.detach())  # A saved result must not hold on to its own graph.


def _unpack(packed: _Note | _Kept) -> torch.Tensor:
    return packed.tensor()


def _reference(tensor: torch.Tensor) -> _Note | _Kept:
    if _is_noted(tensor):
        return _Note(tensor)
    return _Kept(tensor)


def _call_and_forget(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
    for tensor in filter(_is_plain, _written(func, args, kwargs)):
        _origins.pop(tensor.untyped_storage(), None)
    return func(*args, **kwargs)


def _is_repeatable(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> bool:
    if func.is_view or kwargs.get("generator") is not None:
        return False
    if "batch_norm" in func.name() or "rnn" in func.name():  # They change state without declaring it.
        return False
    return all(map(_is_noted, _written(func, args, kwargs)))


def _written(func: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> list[Any]:
    declared = func._schema.arguments
    given = {argument.name: value for argument, value in zip(declared, args, strict=False)} | dict(kwargs)
    names = [argument.name for argument in declared if argument.alias_info and argument.alias_info.is_write]
    return tree_leaves([given[name] for name in names if name in given])


def _is_plain(value: Any) -> bool:
    """Whether it is a tensor that its memory and strides describe in full."""
    if type(value) not in (torch.Tensor, torch.nn.Parameter, _Recomputable):
        return False
    return value.layout == torch.strided and not (value.is_nested or value.is_conj() or value.is_neg())


def _is_noted(value: Any) -> bool:
    return _is_plain(value) and value.untyped_storage() in _origins


def _is_foreign(value: Any) -> bool:
    return _is_plain(value) and not _is_noted(value)
