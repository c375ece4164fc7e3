"""The state that operations share: the run context, the default device and dtype, and the seeds."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
import torch

from returnn_core import TensorDict, UserError
from returnn_core.kit import current_run_context, run_context_ctx, set_run_context
from returnn_core_engine_torch import RunContext as RunCtx
from returnn_core_engine_torch import get_run_ctx
from returnn_core_engine_torch.steps.losses import Loss
from returnn_core_engine_torch.steps.tensor_ops import new_tensors

__all__ = [
    "Loss",
    "RunCtx",
    "get_default_array_index_dtype",
    "get_default_device",
    "get_default_dim_size_device",
    "get_default_float_dtype",
    "get_default_int_dtype",
    "get_run_ctx",
    "init_forward_step_run_ctx",
    "init_train_step_run_ctx",
    "is_executing_eagerly",
    "select_backend",
    "select_backend_torch",
    "set_default_device",
    "set_default_device_ctx",
    "set_default_float_dtype_ctx",
    "set_random_seed",
]


def is_executing_eagerly() -> bool:
    """Always True: each operation computes its values at once."""
    return True


def select_backend(name: str) -> None:
    """What new tensors of this thread are: "torch", or "numpy" for arrays, on which only Tensor's operators work."""
    if name not in ("torch", "numpy"):
        raise UserError(f"There is no backend {name!r}. Choose from 'torch', 'numpy'.")
    new_tensors.are_numpy = name == "numpy"


def select_backend_torch() -> None:
    """Makes new tensors torch tensors, as they are by default."""
    select_backend("torch")


def init_train_step_run_ctx(*, train_flag: bool = True, step: int = 0, epoch: int = 1) -> None:
    """Starts a step in a script that has no engine."""
    set_run_context(RunCtx(stage="train_step", train_flag=train_flag, step=step, epoch=epoch, device=_device()))


def init_forward_step_run_ctx(*, expected_outputs: TensorDict | None = None, step: int = 0, epoch: int = 1) -> None:
    """Starts a forward step in a script that has no engine."""
    set_run_context(
        RunCtx(stage="forward_step", expected_outputs=expected_outputs, step=step, epoch=epoch, device=_device())
    )


def is_tracing() -> bool:
    """Whether an export or a compiler records the operations, and would freeze what follows from this batch."""
    return bool(torch._C._is_tracing()) or torch.compiler.is_compiling()


def is_training(func: Any) -> bool:
    """The train flag as it holds for that function."""
    context = current_run_context()
    return context is not None and context.is_train_flag_enabled(func=func)


def get_default_device() -> str | None:
    """Where new tensors go: the device of the step, or the CPU between steps. None stands for torch's default."""
    context = current_run_context()
    if context is None:
        return None
    device: str | None = context.default_device
    return device


def get_default_dim_size_device() -> str:
    """Where the sizes of dynamic dims are kept."""
    return "cpu"


def _device() -> str:
    return get_default_device() or "cpu"


def set_default_device(device: str | None) -> None:
    """Sets where new tensors go, for the rest of the step or script."""
    context = get_run_ctx()
    context.device = context.default_device = device or "cpu"
    set_run_context(context)


@contextmanager
def set_default_device_ctx(device: str | None) -> Iterator[None]:
    """Sets where new tensors go within the block."""
    context = get_run_ctx()
    previous = context.device, context.default_device
    context.device = context.default_device = device or "cpu"
    try:
        with run_context_ctx(context):
            yield
    finally:
        context.device, context.default_device = previous


def get_default_float_dtype() -> str:
    """The dtype of new float tensors, which is torch's default."""
    return str(torch.get_default_dtype()).removeprefix("torch.")


@contextmanager
def set_default_float_dtype_ctx(dtype: str) -> Iterator[None]:
    """Sets torch's default dtype within the block."""
    previous = torch.get_default_dtype()
    torch.set_default_dtype(torch_dtype(dtype))
    try:
        yield
    finally:
        torch.set_default_dtype(previous)


def get_default_int_dtype() -> str:
    """The dtype of new int tensors."""
    return "int32"


def get_default_array_index_dtype() -> str:
    """The dtype of new index tensors."""
    return "int32"


def torch_dtype(name: Any) -> torch.dtype:
    dtype = getattr(torch, name, None) if isinstance(name, str) else name
    if not isinstance(dtype, torch.dtype):
        raise UserError(f"There is no dtype {name!r}. Use a name such as 'float32', 'int32' or 'bool'.")
    return dtype


class _InitialiserStream:
    """Hands out one generator per initialisation, so that initialisers leave torch's own generator alone."""

    def __init__(self) -> None:
        self.seed(42)
        self._seeded_in = None  # This module may first be imported inside get_model.

    def seed(self, seed: int) -> None:
        self._seeds = np.random.RandomState((5393 * seed + 1187) % 2**31)
        self._seeded_in = current_run_context()

    def next_generator(self) -> torch.Generator:
        context = current_run_context()
        if context is not self._seeded_in and getattr(context, "model_seed", None) is not None:
            self.seed(context.model_seed)
        return torch.Generator().manual_seed(int(self._seeds.randint(2**31)))


initialiser_stream = _InitialiserStream()


def set_random_seed(seed: int) -> None:
    """Seeds torch's generator, and that of the initialisers."""
    torch.manual_seed(seed)
    initialiser_stream.seed(seed)
