"""The PyTorch engine. These are the names that configs and observers use; each is imported on first use."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from returnn_core_engine_torch.observers.interface import Observer
    from returnn_core_engine_torch.steps.context import RunContext, get_run_ctx
    from returnn_core_engine_torch.steps.forward_callback import ForwardCallback
    from returnn_core_engine_torch.steps.tensor_ops import convert_to_tensor, reduce_sum

__all__ = ["ForwardCallback", "Observer", "RunContext", "convert_to_tensor", "get_run_ctx", "reduce_sum"]

_MODULES = {
    "ForwardCallback": "steps.forward_callback",
    "Observer": "observers.interface",
    "RunContext": "steps.context",
    "convert_to_tensor": "steps.tensor_ops",
    "get_run_ctx": "steps.context",
    "reduce_sum": "steps.tensor_ops",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"{__name__}.{_MODULES[name]}"), name)
    return globals()[name]
