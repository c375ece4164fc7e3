"""The PyTorch engine. These are the names that configs and observers use; each is imported on first use."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_engine_torch.ctc import ctc_greedy
    from returnn_core_engine_torch.loader.data_loader import DataLoader
    from returnn_core_engine_torch.loader.tensor_batch import TensorBatch
    from returnn_core_engine_torch.observers import Observer, Pass, Run, Step
    from returnn_core_engine_torch.optimization.lion import Lion
    from returnn_core_engine_torch.optimization.optimizer import wrap_user_blacklist_wd_modules
    from returnn_core_engine_torch.steps.context import RunContext, get_run_ctx
    from returnn_core_engine_torch.steps.forward_callback import ForwardCallback
    from returnn_core_engine_torch.steps.inf_nan import debug_inf_nan
    from returnn_core_engine_torch.steps.recomputing import gradient_checkpoint_scope
    from returnn_core_engine_torch.steps.tensor_ops import convert_to_tensor, reduce_sum
    from returnn_core_engine_torch.weights.buffers import convert_parameters_to_buffers

__all__ = [
    "DataLoader",
    "ForwardCallback",
    "Lion",
    "Observer",
    "Pass",
    "Run",
    "RunContext",
    "Step",
    "TensorBatch",
    "convert_parameters_to_buffers",
    "convert_to_tensor",
    "ctc_greedy",
    "debug_inf_nan",
    "get_run_ctx",
    "gradient_checkpoint_scope",
    "reduce_sum",
    "wrap_user_blacklist_wd_modules",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "DataLoader": "loader.data_loader",
        "ForwardCallback": "steps.forward_callback",
        "Lion": "optimization.lion",
        "Observer": "observers",
        "Pass": "observers",
        "Run": "observers",
        "RunContext": "steps.context",
        "Step": "observers",
        "TensorBatch": "loader.tensor_batch",
        "convert_parameters_to_buffers": "weights.buffers",
        "convert_to_tensor": "steps.tensor_ops",
        "ctc_greedy": "ctc",
        "debug_inf_nan": "steps.inf_nan",
        "get_run_ctx": "steps.context",
        "gradient_checkpoint_scope": "steps.recomputing",
        "reduce_sum": "steps.tensor_ops",
        "wrap_user_blacklist_wd_modules": "optimization.optimizer",
    },
)
