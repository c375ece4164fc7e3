"""LSTMs."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._context import is_training
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import expanded, finite_padding, raw_or_none, union, without, wrap
from returnn_core_frontend._ops.creation import zeros
from returnn_core_frontend._ops.positions import frame_dims
from returnn_core_frontend._ops.regularisation import dropout_broadcast_default
from returnn_core_frontend.init import Glorot
from returnn_core_frontend.state import State

__all__ = ["LSTM", "LstmState", "ZoneoutLSTM"]


class LstmState(State):
    """Holds `h` and `c`."""


class LSTM(Module):
    """The gates are in torch's order. With `single_step_dim` the input is one frame."""

    def __init__(self, in_dim: Dim, out_dim: Dim, *, with_bias: bool = True) -> None:
        self.in_dim, self.out_dim = in_dim, out_dim
        self.ff_weight = Parameter([4 * out_dim, in_dim], initial=Glorot())
        self.rec_weight = Parameter([4 * out_dim, out_dim], initial=Glorot())
        self.bias = Parameter([4 * out_dim], initial=0.0) if with_bias else None

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> LstmState:
        blank = zeros([*batch_dims, self.out_dim], dtype=self.ff_weight.dtype, feature_dim=self.out_dim)
        return LstmState(h=blank, c=blank.copy())

    def __call__(self, source: Tensor, *, state: LstmState, spatial_dim: Dim) -> tuple[Tensor, LstmState]:
        time, h, c = frame_dims(spatial_dim), state["h"], state["c"]
        batch = union(source.remaining_dims((*time, self.in_dim)), without(union(h.dims, c.dims), [self.out_dim]))
        x = expanded(finite_padding(source, spatial_dim), (*time, *batch, self.in_dim), h, c)
        shape = x.shape[len(time) : -1]
        count, lengths = math.prod(shape), None
        x = x.reshape(len(x) if time else 1, count, x.shape[-1])
        units = self.out_dim.get_dim_value()
        h, c = (expanded(part, (*batch, self.out_dim), source).reshape(count, units).to(x.device) for part in (h, c))
        if spatial_dim.need_masking():
            lengths = expanded(spatial_dim.get_size_tensor(device="cpu"), batch, source).reshape(-1)
            if bool((lengths == len(x)).all()):
                lengths = None
        if len(x) and count:
            out, h, c = self._run(x, h, c, lengths)
        else:
            out = h.new_zeros(len(x), *h.shape)
        out = out.reshape(*out.shape[: len(time)], *shape, units)
        h, c = (wrap(part.reshape(*shape, units), (*batch, self.out_dim), None, self.out_dim) for part in (h, c))
        return wrap(out, (*time, *batch, self.out_dim), None, self.out_dim), LstmState(h=h, c=c)

    def _run(self, x: Any, h: Any, c: Any, lengths: Any) -> tuple[Any, Any, Any]:
        """From [time, batch, in] to the outputs and the last state. `lengths` is None without padding."""
        weights, bias = [self.ff_weight.raw_tensor, self.rec_weight.raw_tensor], self.bias
        if bias is not None:
            weights += [bias.raw_tensor, torch.zeros_like(bias.raw_tensor)]
        if len(x) == 1 and lengths is None:
            h, c = torch.lstm_cell(x[0], (h, c), *weights)
            return h[None], h, c
        if x.is_cpu and torch.is_autocast_enabled("cpu"):  # Many CPUs have no kernel for half precision.
            with torch.autocast("cpu", enabled=False):
                dtype = weights[0].dtype
                return self._run(x.to(dtype), h.to(dtype), c.to(dtype), lengths)
        options = (weights, bias is not None, 1, 0.0, torch.is_grad_enabled(), False)
        if lengths is None:
            out, h, c = torch.lstm(x, (h[None], c[None]), *options, False)
            return out, h[0], c[0]
        packed = pack_padded_sequence(x, lengths.clamp_min(1), enforce_sorted=False)
        first = [part[packed.sorted_indices][None] for part in (h, c)]
        out, *last = torch.lstm(packed.data, packed.batch_sizes, first, *options)
        out, _ = pad_packed_sequence(packed._replace(data=out), total_length=len(x))
        has_frames = to_device(lengths > 0, x.device)[:, None]
        h, c = (
            torch.where(has_frames, new[0, packed.unsorted_indices], old) for new, old in zip(last, (h, c), strict=True)
        )
        return out, h, c


class ZoneoutLSTM(LSTM):
    """In training a unit keeps its old state with the zoneout probability. Otherwise old and new mix in that ratio."""

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim,
        *,
        with_bias: bool = True,
        zoneout_factor_cell: float = 0.0,
        zoneout_factor_output: float = 0.0,
        use_zoneout_output: bool = True,
        forget_bias: float = 0.0,
        parts_order: str = "ifco",
    ) -> None:
        super().__init__(in_dim, out_dim, with_bias=with_bias)
        self.zoneout_factor_cell, self.zoneout_factor_output = zoneout_factor_cell, zoneout_factor_output
        self.use_zoneout_output, self.forget_bias = use_zoneout_output, forget_bias
        self.parts_order = parts_order.replace("c", "j").replace("g", "j")
        self.dropout_broadcast = dropout_broadcast_default()
        if sorted(self.parts_order) != sorted("ifjo"):
            raise UserError(f"parts_order={parts_order!r} is no order of the letters i, f, c (also j or g) and o.")

    def _run(self, x: Any, h: Any, c: Any, lengths: Any) -> tuple[Any, Any, Any]:
        recurrent = self.rec_weight.raw_tensor
        outputs = []
        remaining = None if lengths is None else to_device(lengths, x.device)[:, None]
        for time, fed in enumerate(F.linear(x, self.ff_weight.raw_tensor, raw_or_none(self.bias))):
            part = dict(zip(self.parts_order, (fed + F.linear(h, recurrent)).chunk(4, -1), strict=True))
            cell = (part["f"] + self.forget_bias).sigmoid() * c + part["i"].sigmoid() * part["j"].tanh()
            output = part["o"].sigmoid() * cell.tanh()
            new_c = self._zoneout(c, cell, self.zoneout_factor_cell)
            new_h = self._zoneout(h, output, self.zoneout_factor_output)
            outputs.append(new_h if self.use_zoneout_output else output)
            if remaining is not None:
                new_h = new_h.where(time < remaining, h)
                new_c = new_c.where(time < remaining, c)
            h, c = new_h, new_c
        return torch.stack(outputs), h, c

    def _zoneout(self, old: Any, new: Any, factor: float) -> Any:
        if not factor:
            return new
        if not is_training(ZoneoutLSTM.__call__):
            return factor * old + (1 - factor) * new
        shape = new.shape[-1:] if self.dropout_broadcast else new.shape
        return torch.where(torch.rand(shape, device=new.device) < factor, old, new)
