"""The Conformer encoder."""

import inspect
import math
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core import Dim, Tensor, UserError, get_global_config
from returnn_core.kit import NotSpecified
from returnn_core_frontend._modules.containers import ModuleList, Sequential
from returnn_core_frontend._modules.conv import Conv1d, Conv2d
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.norms import BatchNorm, LayerNorm
from returnn_core_frontend._modules.options import WithDropout, build, build_layers, build_own, compilable, given_or
from returnn_core_frontend._ops import regularisation
from returnn_core_frontend._ops.common import as_dim
from returnn_core_frontend._ops.conv import make_conv_out_spatial_dims, per_axis, pool
from returnn_core_frontend._ops.elementwise import relu, swish
from returnn_core_frontend._ops.shapes import expand_dim, gating, merge_dims
from returnn_core_frontend._switches import switch
from returnn_core_frontend.attention import RelPosSelfAttention
from returnn_core_frontend.decoder.transformer import FeedForward, attention_options, make_norm, positional_encoder
from returnn_core_frontend.encoder.base import ISeqDownsamplingEncoder

__all__ = [
    "ConformerConvBlock",
    "ConformerConvSubsample",
    "ConformerEncoder",
    "ConformerEncoderLayer",
    "ConformerPositionwiseFeedForward",
    "conv_norm_use_mask_default",
    "make_ff",
    "make_norm",
]


class ConformerPositionwiseFeedForward(FeedForward):
    """`FeedForward` with swish as its activation."""

    def __init__(self, out_dim: Dim | int, *, activation: Any = swish, **options: Any) -> None:
        super().__init__(out_dim, activation=activation, **options)


def make_ff(*, out_dim: Dim | int, ff: Any, ff_dim: Any, ff_activation: Any, dropout: float) -> Any:
    """The feed-forward block of a Conformer layer, from its options."""
    ff = given_or(ff, ConformerPositionwiseFeedForward)
    return build_own(ff, out_dim=as_dim(out_dim, "model"), ff_dim=ff_dim, activation=ff_activation, dropout=dropout)


def without_state(attended: Any) -> Any:
    """Causal self-attention also returns its state."""
    if isinstance(attended, tuple):
        return attended[0]
    return attended


def conv_norm_use_mask_default() -> bool | None:
    """`use_mask` of the Conformer's BatchNorm: `rf_conformer_conv_norm_use_mask`, else None from version 29 on."""
    config = get_global_config(raise_exception=False)
    explicit = None if config is None else config.bool("rf_conformer_conv_norm_use_mask", None)
    if explicit is None and not switch("rf_conformer_conv_norm_use_mask"):
        return False
    return explicit


class ConformerConvBlock(Module):
    """A gated Linear, a depthwise convolution, the norm, swish and a Linear."""

    def __init__(self, out_dim: Dim, *, kernel_size: int, norm: Any) -> None:
        self.out_dim = out_dim
        self.positionwise_conv1 = Linear(out_dim, 2 * out_dim)
        self.depthwise_conv = Conv1d(out_dim, out_dim, kernel_size, groups=out_dim.dimension, padding="same")
        self.positionwise_conv2 = Linear(out_dim, out_dim)
        self.norm = build(norm, out_dim)
        self._norm_takes_dim = "spatial_dim" in inspect.signature(self.norm).parameters

    def __call__(self, inp: Tensor, *, spatial_dim: Dim) -> Tensor:
        x, _ = gating(self.positionwise_conv1(inp), out_dim=self.out_dim)
        x, _ = self.depthwise_conv(x, in_spatial_dim=spatial_dim)
        x = self.norm(x, spatial_dim=spatial_dim) if self._norm_takes_dim else self.norm(x)
        return self.positionwise_conv2(swish(x))


class ConformerConvSubsample(ISeqDownsamplingEncoder):
    """2-D convolutions over time and features, each with an activation and, where a size is given, max pooling."""

    def __init__(
        self,
        in_dim: Dim,
        *,
        out_dims: Sequence[Dim | int],
        filter_sizes: Sequence[Any],
        strides: Sequence[Any] | None = None,
        pool_sizes: Sequence[Any] | None = None,
        activation: Any = relu,
        padding: str = "same",
    ) -> None:
        strides = strides or [1] * len(out_dims)
        if not len(out_dims) == len(filter_sizes) == len(strides):
            raise UserError("ConformerConvSubsample needs as many filter_sizes and strides as out_dims.")
        self.in_dim, self.pool_sizes, self.activation = in_dim, pool_sizes, build(activation)
        self.in_channel_dim = channels = Dim(1, name="channel")
        self.conv_layers = ModuleList()
        for out_dim, size, stride in zip(out_dims, filter_sizes, strides, strict=True):
            self.conv_layers.append(
                Conv2d(channels, as_dim(out_dim, "channels"), size, padding=padding, strides=stride)
            )
            channels = self.conv_layers[-1].out_dim
        self.out_feature_dim = self._spatial_dims(in_dim)[1]  # After all strides and pools.
        self.out_dim = self.out_feature_dim * channels
        self.downsample_factor = math.prod(
            per_axis(step, 2)[0] for step in (*strides, *(pool_sizes or ())[: len(strides)])
        )

    def _pool_size(self, layer: int) -> Any:
        if self.pool_sizes and layer < len(self.pool_sizes):
            return self.pool_sizes[layer]
        return None

    def _spatial_dims(self, time_dim: Dim) -> list[Dim]:
        dims = [time_dim, self.in_dim]
        for number, conv in enumerate(self.conv_layers):
            dims = make_conv_out_spatial_dims(
                dims, filter_size=conv.filter_size, padding=conv.padding, strides=conv.strides
            )
            if size := self._pool_size(number):
                dims = make_conv_out_spatial_dims(dims, filter_size=size, padding="same", strides=size)
        return dims

    def get_out_spatial_dim(self, in_spatial_dim: Dim) -> Dim:
        """The dim that a call gives for this one."""
        return self._spatial_dims(in_spatial_dim)[0]

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        x, dims = expand_dim(source, self.in_channel_dim), [in_spatial_dim, self.in_dim]
        for number, conv in enumerate(self.conv_layers):
            x, dims = conv(x, in_spatial_dims=dims)
            x = self.activation(x)
            if size := self._pool_size(number):
                x, dims = pool(x, mode="max", pool_size=size, padding="same", in_spatial_dims=dims)
        merged = [dims[1], self.conv_layers[-1].out_dim]
        x, _ = merge_dims(x.copy_transpose([*x.remaining_dims(merged), *merged]), dims=merged, out_dim=self.out_dim)
        x.feature_dim = self.out_dim
        # Time is the last axis, as in RETURNN. In memory the features stay last, where the next Linear wants them.
        return x.copy_transpose([*x.remaining_dims(dims[0]), dims[0]]), dims[0]


class ConformerEncoderLayer(WithDropout):
    """Pre-norm residual branches: half a feed-forward, self-attention, convolution, half a feed-forward."""

    def __init__(
        self,
        out_dim: Dim | int = 512,
        *,
        ff: Any = NotSpecified,
        ff_dim: Any = NotSpecified,
        ff_activation: Any = NotSpecified,
        dropout: float = 0.1,
        conv_kernel_size: int = 32,
        conv_norm: Any = NotSpecified,
        conv_norm_opts: Mapping[str, Any] | None = None,
        num_heads: int = 4,
        self_att: Any = None,
        self_att_opts: Mapping[str, Any] | None = None,
        att_dropout: float = 0.1,
        norm: Any = LayerNorm,
    ) -> None:
        dim = as_dim(out_dim, "model")
        super().__init__(dim, dropout)
        self.ffn1 = make_ff(out_dim=dim, ff=ff, ff_dim=ff_dim, ff_activation=ff_activation, dropout=dropout)
        self.ffn1_layer_norm = make_norm(norm, dim)
        self.ffn2 = make_ff(out_dim=dim, ff=ff, ff_dim=ff_dim, ff_activation=ff_activation, dropout=dropout)
        self.ffn2_layer_norm = make_norm(norm, dim)
        if conv_norm is NotSpecified or conv_norm is BatchNorm:
            conv_norm = BatchNorm
            conv_norm_opts = {"use_mask": conv_norm_use_mask_default(), **(conv_norm_opts or {})}
        self.conv_block = ConformerConvBlock(
            dim, kernel_size=conv_kernel_size, norm=build(conv_norm, dim, **(conv_norm_opts or {}))
        )
        self.conv_layer_norm = make_norm(norm, dim)
        options = {"in_dim": dim, **attention_options(dim, num_heads, att_dropout), **(self_att_opts or {})}
        self.self_att = build(given_or(self_att, RelPosSelfAttention), **options)
        self.self_att_layer_norm = make_norm(norm, dim)
        self.final_layer_norm = make_norm(norm, dim)

    @compilable
    def __call__(self, inp: Tensor, *, spatial_dim: Dim) -> Tensor:
        x = 0.5 * self._drop(self.ffn1(self.ffn1_layer_norm(inp))) + inp
        x = self._drop(without_state(self.self_att(self.self_att_layer_norm(x), axis=spatial_dim))) + x
        x = self._drop(self.conv_block(self.conv_layer_norm(x), spatial_dim=spatial_dim)) + x
        x = 0.5 * self._drop(self.ffn2(self.ffn2_layer_norm(x))) + x
        result: Tensor = self.final_layer_norm(x)
        return result


class ConformerEncoder(ISeqDownsamplingEncoder):
    """`input_layer`, a projection to `out_dim`, scaling, positions and dropout; then the layers."""

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim | int = 512,
        *,
        num_layers: int,
        input_layer: Any,
        input_embedding_scale: float | None = None,
        pos_enc: Any = None,
        input_dropout: float = 0.1,
        ff_dim: Any = NotSpecified,
        ff_activation: Any = NotSpecified,
        dropout: float = 0.1,
        conv_kernel_size: Any = NotSpecified,
        conv_norm: Any = NotSpecified,
        num_heads: int = 4,
        att_dropout: float = 0.1,
        encoder_layer: Any = None,
        encoder_layer_opts: Mapping[str, Any] | None = None,
        sequential: Any = Sequential,
    ) -> None:
        self.in_dim, self.out_dim = in_dim, as_dim(out_dim, "model")
        self.dropout = dropout
        self.input_dropout = input_dropout
        self.dropout_broadcast = regularisation.dropout_broadcast_default()
        self.input_layer = None if input_layer is None else build(input_layer, in_dim)
        self.downsample_factor = getattr(self.input_layer, "downsample_factor", 1)
        features = in_dim if self.input_layer is None else self.input_layer.out_dim
        self.input_projection = None if features == self.out_dim else Linear(features, self.out_dim, with_bias=False)
        if input_embedding_scale is None:
            input_embedding_scale = 1.0 if pos_enc is None else self.out_dim.get_dim_value() ** 0.5
        self.input_embedding_scale, self.pos_enc = input_embedding_scale, positional_encoder(pos_enc, self.out_dim)
        options = {
            "out_dim": self.out_dim,
            "ff_dim": ff_dim,
            "ff_activation": ff_activation,
            "dropout": dropout,
            "conv_kernel_size": conv_kernel_size,
            "conv_norm": conv_norm,
            "num_heads": num_heads,
            "att_dropout": att_dropout,
            **(encoder_layer_opts or {}),
        }
        self.layers = sequential(build_layers(encoder_layer or ConformerEncoderLayer, num_layers, options))

    def __call__(
        self, source: Tensor, *, in_spatial_dim: Dim, collected_outputs: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, Dim]:
        x, dim = source, in_spatial_dim
        if self.input_layer is not None:
            x, dim = self.input_layer(x, in_spatial_dim=dim)
        if self.input_projection is not None:
            x = self.input_projection(x)
        if self.input_embedding_scale != 1:
            x = x * self.input_embedding_scale
        if self.pos_enc is not None:
            x = x + self.pos_enc(spatial_dim=dim)
        x = regularisation.dropout(x, self.input_dropout, axis=self.dropout_broadcast and self.out_dim)
        return self.layers(x, spatial_dim=dim, collected_outputs=collected_outputs), dim
