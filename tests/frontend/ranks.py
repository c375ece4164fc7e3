"""What each rank of test_ranks.py runs."""

import torch
import torch.distributed

import returnn_core_frontend as rf
from frontend.helpers import F, sized
from returnn_core import Config, Dim
from returnn_core.kit import set_global_config

LENGTHS = [5, 2, 3]
VALUES = torch.randn(3, 5, 4, generator=torch.Generator().manual_seed(1))


def normalised(rows, is_filler=False):
    """The result, the gradient of the input, and the running statistics."""
    rf.init_train_step_run_ctx()
    rf.get_run_ctx().is_filler = is_filler
    raw, batch, norm = VALUES[rows].clone().requires_grad_(), Dim(len(LENGTHS[rows])), rf.BatchNorm(F)
    out = norm(rf.convert_to_tensor(raw, dims=[batch, sized(LENGTHS[rows], batch), F]))
    (rf.reduce_sum(rf.sin(out), axis=out.dims).raw_tensor * (not is_filler)).backward()
    return out.copy_masked(0).raw_tensor.detach(), raw.grad, list(norm.to_torch_module().buffers())


def as_rank(rank, folder):
    torch.distributed.init_process_group("gloo", f"file://{folder}/meeting", rank=rank, world_size=2)
    set_global_config(Config({"behavior_version": 34, "rf_batch_norm_distributed": True}))
    rows = [slice(0, 1), slice(1, 3)][rank]
    torch.save([normalised(rows), normalised(rows, is_filler=rank == 0)], folder / f"{rank}.pt")
    torch.distributed.destroy_process_group()
