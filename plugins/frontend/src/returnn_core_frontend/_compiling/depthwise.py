"""Depthwise convolutions on the CPU as sums of shifted frames, which Inductor fuses with their neighbours.

oneDNN's kernels take a fifth of a small layer's time. Choosing among them also ties a graph to a range of batch sizes.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F


class _Conv1d(NamedTuple):
    """The arguments of `aten.conv1d`."""

    input: Any
    weight: Any
    bias: Any = None
    stride: Sequence[int] = (1,)
    padding: Sequence[int] = (0,)
    dilation: Sequence[int] = (1,)
    groups: int = 1


def unroll_depthwise_convolutions(module: torch.fx.GraphModule) -> None:
    for node in module.graph.find_nodes(op="call_function", target=torch.ops.aten.conv1d.default):
        conv = _Conv1d(*node.args, **node.kwargs)
        if _is_plain_depthwise(conv, node.meta["val"]):
            node.target = _sum_of_shifts
            node.args = conv.input, conv.weight, conv.bias, conv.padding
            node.kwargs = {}
    module.recompile()


def _is_plain_depthwise(conv: _Conv1d, result: Any) -> bool:
    # Autocast would not round the sum as it does the kernel.
    if not result.is_cpu or result.dtype is not torch.float32:
        return False
    return [*conv.stride, *conv.dilation] == [1, 1] and conv.weight.meta["val"].shape[:2] == (conv.groups, 1)


def _sum_of_shifts(x: Any, weight: Any, bias: Any, padding: Sequence[int]) -> Any:
    """`x` and the result are [batch, channel, time]."""
    frames = F.pad(x.transpose(1, 2), (0, 0, padding[0], padding[0]))
    taps = weight[:, 0].t().contiguous().unbind()
    length = frames.shape[1] - len(taps) + 1
    total: Any = sum(frames.narrow(1, shift, length) * tap for shift, tap in enumerate(taps))
    if bias is not None:
        total = total + bias
    return total.transpose(1, 2)
