"""The task `forward`: `task` leads it, `step` computes a batch, `ranks` divides batches, and `journal` keeps them."""

from returnn_core_engine_torch.forwarding.step import Forwarder
from returnn_core_engine_torch.forwarding.task import require_callback_methods, run_forward

__all__ = ["Forwarder", "require_callback_methods", "run_forward"]
