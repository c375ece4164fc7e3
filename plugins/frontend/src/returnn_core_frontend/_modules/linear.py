"""Linear maps and embeddings."""

import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops.common import features_last, raw_or_none, wrap
from returnn_core_frontend._ops.packed import has_rows, packed_if_asked
from returnn_core_frontend._switches import switch
from returnn_core_frontend.init import Glorot

__all__ = ["Embedding", "Linear", "dim_match_priority_when_needed"]


def dim_match_priority_when_needed(dim: Dim, *other_dims: Dim) -> Dim:
    """The dim, or a copy that lookups prefer if it is among the others, as in a square weight."""
    if dim in other_dims:
        return dim.copy(match_priority=1)
    return dim


def _require_dims(module: Module, *dims: Dim) -> None:
    if not all(isinstance(dim, Dim) for dim in dims):
        raise UserError(f"{type(module).__name__} got the dims {dims}. Use Dim objects, as in Dim(512, name='model').")


def _leads_with(weight: Tensor, dim: Dim) -> bool:
    """Whether a lookup of the dim finds the first axis. A square weight has it twice."""
    first, second = weight.dims
    if first == dim and (first.match_priority > second.match_priority or second != dim):
        return True
    return weight.get_axis_from_description(dim) == 0


class Linear(Module):
    """`weight` has the dims [in, out]."""

    def __init__(self, in_dim: Dim, out_dim: Dim, *, with_bias: bool = True) -> None:
        _require_dims(self, in_dim, out_dim)
        self.in_dim, self.out_dim, self.with_bias = in_dim, out_dim, with_bias
        self.weight = Parameter([dim_match_priority_when_needed(in_dim, out_dim), out_dim], initial=Glorot())
        self.bias = Parameter([out_dim], initial=0.0) if with_bias else None

    def __call__(self, source: Tensor) -> Tensor:
        source = packed_if_asked(source, self.in_dim)
        if has_rows(source, self.in_dim):
            return source.map(self._project)
        return self._project(source)

    def _project(self, source: Tensor) -> Tensor:
        raw, rest = features_last(source, self.in_dim)
        weight, bias = self.weight, self.bias
        matrix = weight.raw_tensor
        if _leads_with(weight, self.in_dim):  # Not so if it is tied to an embedding.
            matrix = matrix.t()
        out = F.linear(raw, matrix, raw_or_none(bias))
        if out.dtype is not matrix.dtype and bias is not None and not switch("rf_module_output_keep_dtype"):
            out = out.to(matrix.dtype)  # Under autocast, older behaviour versions add the bias in full precision.
        return wrap(out, (*rest, self.out_dim), None, self.out_dim)


class Embedding(Module):
    """Looks up a vector for each label. `weight` has the dims [in, out]."""

    def __init__(self, in_dim: Dim, out_dim: Dim) -> None:
        _require_dims(self, in_dim, out_dim)
        self.in_dim, self.out_dim = in_dim, out_dim
        self.weight = Parameter([dim_match_priority_when_needed(in_dim, out_dim), out_dim], initial=Glorot())

    def __call__(self, source: Tensor) -> Tensor:
        weight, labels = self.weight, source.raw_tensor
        if labels.is_floating_point():
            raise UserError(f"An Embedding needs labels, but got {source}. Use a Linear for dense input.")
        if source.sparse_dim is not None and source.sparse_dim != self.in_dim:
            raise UserError(f"An Embedding of {self.in_dim} got {source}. Give it that sparse dim with set_sparse_dim.")
        table = weight.raw_tensor
        if not _leads_with(weight, self.in_dim):
            table = table.t()
        vectors = F.embedding(to_device(labels, table.device).long(), table)
        return wrap(vectors, (*source.dims, self.out_dim), None, self.out_dim)
