"""The E-Branchformer layer, for the option `encoder_layer` of a Conformer encoder."""

from typing import Any

from returnn_core import Dim, Tensor
from returnn_core.kit import NotSpecified
from returnn_core_frontend._modules.conv import Conv1d
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.norms import LayerNorm
from returnn_core_frontend._modules.options import WithDropout, build, build_own, compilable, given_or
from returnn_core_frontend._ops.common import as_dim
from returnn_core_frontend._ops.elementwise import gelu, identity
from returnn_core_frontend._ops.joining import concat
from returnn_core_frontend._ops.shapes import split
from returnn_core_frontend.attention import RelPosSelfAttention
from returnn_core_frontend.decoder.transformer import attention_options, make_norm
from returnn_core_frontend.encoder.conformer import make_ff, without_state

__all__ = ["EBranchformerLayer", "FeedForwardConvGated", "Merge"]


class FeedForwardConvGated(WithDropout):
    """The local branch. Of the hidden features, the first half passes a depthwise convolution and gates the second."""

    def __init__(
        self,
        out_dim: Dim | int,
        *,
        ff_dim: Any = NotSpecified,
        kernel_size: int = 31,
        dropout: float = 0.1,
        activation: Any = gelu,
        gate_activation: Any = identity,
        with_bias: bool = True,
        norm: Any = LayerNorm,
    ) -> None:
        out_dim = as_dim(out_dim, "model")
        super().__init__(out_dim, dropout)
        ff_dim = as_dim(given_or(ff_dim, out_dim * 3), "ff")
        self.activation = build(activation)
        self.gate_activation = build(gate_activation)
        self.linear_ff = Linear(out_dim, 2 * ff_dim, with_bias=with_bias)
        self.norm = make_norm(norm, ff_dim)
        self.conv = Conv1d(ff_dim, ff_dim, kernel_size, groups=ff_dim.dimension, padding="same", with_bias=with_bias)
        self.linear_out = Linear(ff_dim, out_dim, with_bias=with_bias)

    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Tensor:
        ff_dim = self.linear_out.in_dim
        hidden = self.activation(self.linear_ff(x))
        gates, values = split(hidden, axis=self.linear_ff.out_dim, out_dims=[ff_dim, ff_dim])
        gates, _ = self.conv(self.norm(gates), in_spatial_dim=spatial_dim)
        return self.linear_out(self._drop(values * self.gate_activation(gates), ff_dim))


class Merge(Module):
    """Joins the features of two branches, adds their depthwise convolution, and projects to `out_dim`."""

    def __init__(self, *, in_dim1: Dim, in_dim2: Dim, out_dim: Dim, merge_conv_kernel: int = 3) -> None:
        self.in_dim1 = in_dim1
        self.in_dim2 = in_dim2
        self.out_dim = out_dim
        both = in_dim1 + in_dim2
        self.depthwise_conv_fusion = Conv1d(both, both, merge_conv_kernel, groups=both.dimension, padding="same")
        self.merge_proj = Linear(both, out_dim)

    def __call__(self, x1: Tensor, x2: Tensor, *, spatial_dim: Dim) -> Tensor:
        joined, _ = concat((x1, self.in_dim1), (x2, self.in_dim2), out_dim=self.merge_proj.in_dim)
        convolved, _ = self.depthwise_conv_fusion(joined, in_spatial_dim=spatial_dim)
        return self.merge_proj(joined + convolved)


class EBranchformerLayer(WithDropout):
    """Pre-norm residual branches: half a feed-forward, self-attention merged with `cgmlp`, half a feed-forward."""

    def __init__(
        self,
        out_dim: Dim | int = 512,
        *,
        ff: Any = NotSpecified,
        ff_dim: Any = NotSpecified,
        ff_activation: Any = NotSpecified,
        dropout: float = 0.1,
        num_heads: int = 4,
        self_att: Any = NotSpecified,
        att_dropout: float = 0.1,
        cgmlp: Any = NotSpecified,
        cgmlp_ff_dim: Any = NotSpecified,
        cgmlp_conv_kernel: int = 31,
        merge_conv_kernel: int = 3,
        norm: Any = LayerNorm,
    ) -> None:
        dim = as_dim(out_dim, "model")
        super().__init__(dim, dropout)
        self.ffn1 = make_ff(out_dim=dim, ff=ff, ff_dim=ff_dim, ff_activation=ff_activation, dropout=dropout)
        self.ffn1_layer_norm = make_norm(norm, dim)
        self.ffn2 = make_ff(out_dim=dim, ff=ff, ff_dim=ff_dim, ff_activation=ff_activation, dropout=dropout)
        self.ffn2_layer_norm = make_norm(norm, dim)
        self.self_att = build_own(
            given_or(self_att, RelPosSelfAttention),
            in_dim=dim,
            **attention_options(dim, num_heads, att_dropout),
        )
        self.self_att_layer_norm = make_norm(norm, dim)
        self.cgmlp = build_own(
            given_or(cgmlp, FeedForwardConvGated),
            out_dim=dim,
            ff_dim=cgmlp_ff_dim,
            kernel_size=cgmlp_conv_kernel,
            dropout=dropout,
        )
        self.cgmlp_layer_norm = make_norm(norm, dim)
        self.merge = Merge(in_dim1=dim, in_dim2=dim, out_dim=dim, merge_conv_kernel=merge_conv_kernel)
        self.final_layer_norm = make_norm(norm, dim)

    @compilable
    def __call__(self, inp: Tensor, *, spatial_dim: Dim) -> Tensor:
        x = 0.5 * self._drop(self.ffn1(self.ffn1_layer_norm(inp))) + inp
        attended = self._drop(without_state(self.self_att(self.self_att_layer_norm(x), axis=spatial_dim)))
        local = self._drop(self.cgmlp(self.cgmlp_layer_norm(x), spatial_dim=spatial_dim))
        x = self._drop(self.merge(attended, local, spatial_dim=spatial_dim)) + x
        x = 0.5 * self._drop(self.ffn2(self.ffn2_layer_norm(x))) + x
        result: Tensor = self.final_layer_norm(x)
        return result
