"""`reduce_type = "grad"`: DistributedDataParallel around the whole step function."""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import GradBucket  # type: ignore[attr-defined]
from torch.nn.parallel import DistributedDataParallel

from returnn_core import UserError
from returnn_core.kit import check_options, examples
from returnn_core_engine_torch.distributed.lockstep import LockstepTeam, StepModule
from returnn_core_engine_torch.distributed.team import Batches, TrainingPass

_ALLOWING_UNUSED = ("find_unused_parameters", "static_graph")


class DdpTeam(LockstepTeam):
    _wrapper: Any = None
    _is_first_step = True

    def training_batches(self, batches: Batches, training: TrainingPass) -> Batches:
        if self._wrapper is None:
            self._wrapper = self._wrap()
        return super().training_batches(batches, training)

    def _share_gradients(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        wrapper, step = self._wrapper, forward
        if self._is_first_step:
            self._is_first_step = False
            # After resuming amid an accumulation, the wrapper has to learn what the earlier batches did and used.
            used = [param for param in self._model.parameters() if param.grad is not None]
            if used:
                wrapper.require_forward_param_sync = False

                def step() -> torch.Tensor:
                    return sum((param.flatten()[:0].sum() for param in used), forward())

        with ExitStack() as stack:
            if not completes_update and hasattr(wrapper, "no_sync"):
                stack.enter_context(wrapper.no_sync())
            backward(wrapper(step))
        if completes_update and not any(map(self._options.options.get, _ALLOWING_UNUSED)):
            self._refuse_unused_parameters()

    def _wrap(self) -> Any:
        cls = self._options.wrapper_class or DistributedDataParallel
        devices = [self._device.index] if self._device.type == "cuda" else None
        arguments = {"module": StepModule(self._model), "device_ids": devices, **self._options.options}
        check_options(cls, arguments, f"torch_distributed: {getattr(cls, '__name__', cls)}")
        own_buffers = [(buffer, buffer.clone()) for buffer in self._buffers().values()]
        wrapper = cls(**arguments)
        for buffer, own in own_buffers:  # The wrapper has copied rank 0's, but a resumed rank has its own.
            buffer.detach().copy_(own)
        if type(wrapper) is DistributedDataParallel and self._device.type == "cpu" and self.size > 2:
            wrapper.register_comm_hook(None, _mean_in_any_order)
        return wrapper

    def _refuse_unused_parameters(self) -> None:
        """The wrapper would let this update through with gradients that are not averaged."""
        unused = [name for name, p in self._model.named_parameters() if p.requires_grad and p.grad is None]
        if unused:
            raise UserError(
                f"The parameters {examples(unused)} got no gradient. Give torch_distributed the entry "
                "'options': {'find_unused_parameters': True}, or the reduce_type 'grad_explicit'."
            )


def _mean_in_any_order(_state: Any, bucket: GradBucket) -> torch.futures.Future[torch.Tensor]:
    """A new wrapper lays out its buckets in another way, and with them the order in which the ranks are summed.

    In double precision that order does not show in the result, so a resumed training has the same bits.
    """
    gradients = bucket.buffer()
    wide = gradients.double()
    work: Any = dist.all_reduce(wide, async_op=True)
    return work.get_future().then(lambda _: gradients.copy_(wide / dist.get_world_size()))  # type: ignore[no-any-return]
