"""The Conformer in two parts, so that something can be put between its front end and its layers."""

from collections.abc import Mapping
from typing import Any

from returnn_core import Dim, Tensor
from returnn_core.kit import NotSpecified
from returnn_core_frontend._modules.containers import Sequential
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.options import build, build_layers
from returnn_core_frontend._ops import regularisation
from returnn_core_frontend._ops.common import as_dim
from returnn_core_frontend.encoder.base import ISeqDownsamplingEncoder, ISeqFramewiseEncoder
from returnn_core_frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoderLayer

__all__ = ["ConformerConvSubsample", "ConformerEncoderLayer", "ConformerEncoderV2", "ConformerFrontend"]


class ConformerFrontend(ISeqDownsamplingEncoder):
    """`input_layer` with a projection to `out_dim`, if there is one; then scaling and dropout."""

    def __init__(
        self,
        in_dim: Dim,
        out_dim: Dim | int = 512,
        *,
        input_layer: Any,
        input_embedding_scale: float = 1.0,
        input_dropout: float = 0.1,
    ) -> None:
        self.in_dim = in_dim
        self.out_dim = as_dim(out_dim, "model")
        self.input_embedding_scale = input_embedding_scale
        self.input_dropout = input_dropout
        self.dropout_broadcast = regularisation.dropout_broadcast_default()
        self.input_layer = self.input_projection = None
        if input_layer is not None:
            self.input_layer = build(input_layer, in_dim)
            self.input_projection = Linear(self.input_layer.out_dim, self.out_dim, with_bias=False)
        self.downsample_factor = getattr(self.input_layer, "downsample_factor", 1)

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        x, dim = source, in_spatial_dim
        if self.input_layer is not None:
            x, dim = self.input_layer(x, in_spatial_dim=dim)
        if self.input_projection is not None:
            x = self.input_projection(x)
        if self.input_embedding_scale != 1:
            x = x * self.input_embedding_scale
        return regularisation.dropout(x, self.input_dropout, axis=self.dropout_broadcast and self.out_dim), dim


class ConformerEncoderV2(ISeqFramewiseEncoder):
    """The layers of `ConformerEncoder`, with the same options."""

    def __init__(
        self,
        out_dim: Dim | int = 512,
        *,
        num_layers: int,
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
        self.out_dim = as_dim(out_dim, "model")
        self.dropout = dropout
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

    def __call__(self, x: Tensor, *, spatial_dim: Dim, collected_outputs: dict[str, Tensor] | None = None) -> Tensor:
        encoded: Tensor = self.layers(x, spatial_dim=spatial_dim, collected_outputs=collected_outputs)
        return encoded
