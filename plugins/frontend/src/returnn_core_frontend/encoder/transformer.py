"""The Transformer encoder."""

from collections.abc import Mapping
from typing import Any

from returnn_core import Dim, Tensor
from returnn_core.kit import NotSpecified, log
from returnn_core_frontend._modules.containers import Sequential
from returnn_core_frontend._modules.linear import Embedding, Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.norms import LayerNorm
from returnn_core_frontend._modules.options import WithDropout, build, build_layers, build_own, compilable, given_or
from returnn_core_frontend._ops import regularisation
from returnn_core_frontend._ops.common import as_dim
from returnn_core_frontend._ops.positions import sinusoidal_positional_encoding
from returnn_core_frontend.attention import SelfAttention
from returnn_core_frontend.decoder.transformer import FeedForward, attention_options, make_norm, positional_encoder
from returnn_core_frontend.encoder.conformer import without_state

__all__ = ["TransformerEncoder", "TransformerEncoderLayer"]


class TransformerEncoderLayer(WithDropout):
    """Pre-norm residual branches: self-attention and feed-forward."""

    def __init__(
        self,
        out_dim: Dim | int = 512,
        *,
        ff: Any = NotSpecified,
        dropout: float = 0.1,
        num_heads: int = 8,
        self_att: Any = None,
        att_dropout: float = 0.1,
        norm: Any = LayerNorm,
    ) -> None:
        dim = as_dim(out_dim, "model")
        super().__init__(dim, dropout)
        self.ff = build_own(given_or(ff, FeedForward), out_dim=dim, dropout=dropout)
        self.ff_layer_norm = make_norm(norm, dim)
        self.self_att = build_own(
            given_or(self_att, SelfAttention),
            in_dim=dim,
            **attention_options(dim, num_heads, att_dropout),
        )
        self.self_att_layer_norm = make_norm(norm, dim)

    @compilable
    def __call__(self, x: Tensor, *, spatial_dim: Dim) -> Tensor:
        x = self._drop(without_state(self.self_att(self.self_att_layer_norm(x), axis=spatial_dim))) + x
        return self._drop(self.ff(self.ff_layer_norm(x))) + x


class TransformerEncoder(Module):
    """A scaled embedding with positions and dropout, the layers, and a last norm.

    With `input_embedding=None` the source has the features already, and is not scaled.
    """

    def __init__(
        self,
        vocab_dim: Dim,
        model_dim: Dim | int = 512,
        *,
        num_layers: int,
        ff: Any = NotSpecified,
        pos_enc: Any = sinusoidal_positional_encoding,
        dropout: float = 0.1,
        num_heads: int = 8,
        att_dropout: float = 0.1,
        norm: Any = LayerNorm,
        layer: Any = None,
        layer_opts: Mapping[str, Any] | None = None,
        embed_dim: Dim | None = None,
        input_embedding: Any = Embedding,
        input_embedding_scale: float | None = None,
        input_dropout: float | None = None,
        sequential: Any = Sequential,
    ) -> None:
        self.vocab_dim = vocab_dim
        self.model_dim = self.out_dim = dim = as_dim(model_dim, "model")
        self.embed_dim = embed_dim
        self.input_embedding = build(input_embedding, vocab_dim, embed_dim or dim) if input_embedding else None
        self.input_embedding_proj = Linear(embed_dim, dim, with_bias=False) if embed_dim else None
        self.pos_enc = positional_encoder(pos_enc, embed_dim or dim)
        if input_embedding_scale is None:
            input_embedding_scale = dim.get_dim_value() ** 0.5
        elif not input_embedding and input_embedding_scale != 1:
            log.warning(
                "input_embedding_scale has no effect on a TransformerEncoder without input_embedding, as in RETURNN. "
                "Scale the input yourself."
            )
        self.input_embedding_scale = input_embedding_scale
        self.input_dropout = dropout if input_dropout is None else input_dropout
        options = {
            "out_dim": dim,
            "ff": ff,
            "dropout": dropout,
            "num_heads": num_heads,
            "att_dropout": att_dropout,
            "norm": norm,
            **(layer_opts or {}),
        }
        self.layers = sequential(build_layers(layer or TransformerEncoderLayer, num_layers, options))
        self.final_layer_norm = make_norm(norm, dim)

    def __call__(
        self, source: Tensor, *, spatial_dim: Dim, collected_outputs: dict[str, Tensor] | None = None
    ) -> Tensor:
        x = source
        if self.input_embedding is not None:
            x = self.input_embedding(x) * self.input_embedding_scale
        if self.pos_enc is not None:
            x = x + self.pos_enc(spatial_dim=spatial_dim)
        x = regularisation.dropout(x, self.input_dropout)
        if self.input_embedding_proj is not None:
            x = self.input_embedding_proj(x)
        x = self.layers(x, spatial_dim=spatial_dim, collected_outputs=collected_outputs)
        result: Tensor = self.final_layer_norm(x)
        return result
