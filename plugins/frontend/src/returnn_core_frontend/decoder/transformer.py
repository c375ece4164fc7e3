"""The Transformer decoder, which without an encoder is a language model."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core import Dim, Tensor, UserError, single_step_dim
from returnn_core.kit import NotSpecified, behavior_version
from returnn_core_frontend._building import build_from_dict
from returnn_core_frontend._modules.containers import Sequential
from returnn_core_frontend._modules.linear import Embedding, Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.norms import LayerNorm
from returnn_core_frontend._modules.options import WithDropout, build, build_layers, build_own, compilable, given_or
from returnn_core_frontend._ops import regularisation
from returnn_core_frontend._ops.common import as_dim
from returnn_core_frontend._ops.creation import last_frame_position_of_dim, zeros
from returnn_core_frontend._ops.elementwise import identity, relu, swish
from returnn_core_frontend._ops.indexing import gather
from returnn_core_frontend._ops.positions import sinusoidal_positional_encoding
from returnn_core_frontend._ops.shapes import gating
from returnn_core_frontend.attention import CausalSelfAttention, CrossAttention
from returnn_core_frontend.state import State

__all__ = ["FeedForward", "FeedForwardGated", "TransformerDecoder", "TransformerDecoderLayer", "make_norm"]


def make_norm(norm: Any, out_dim: Dim) -> Any:
    """A norm over `out_dim`, from a class, a build dict or a module, which is copied."""
    return build_own(norm, out_dim)


class FeedForward(WithDropout):
    """Linear to `ff_dim` (by default 4 times the model's), activation, dropout, and Linear back."""

    def __init__(
        self,
        out_dim: Dim | int,
        *,
        ff_dim: Any = NotSpecified,
        dropout: float = 0.1,
        activation: Any = relu,
        with_bias: bool = True,
    ) -> None:
        out_dim = as_dim(out_dim, "model")
        super().__init__(out_dim, dropout)
        ff_dim = as_dim(given_or(ff_dim, out_dim * 4), "ff")
        self.activation = build(activation)
        self.linear_ff = Linear(out_dim, ff_dim, with_bias=with_bias)
        self.linear_out = Linear(ff_dim, out_dim, with_bias=with_bias)

    def __call__(self, inp: Tensor) -> Tensor:
        return self.linear_out(self._drop(self.activation(self.linear_ff(inp)), self.linear_ff.out_dim))


class FeedForwardGated(WithDropout):
    """A feed-forward block whose hidden features are activation(a) * gate_activation(b), by default SwiGLU."""

    def __init__(
        self,
        out_dim: Dim | int,
        *,
        ff_dim: Any = NotSpecified,
        dropout: float = 0.1,
        activation: Any = swish,
        gate_activation: Any = identity,
        with_bias: bool = False,
    ) -> None:
        out_dim = as_dim(out_dim, "model")
        super().__init__(out_dim, dropout)
        size = 8 * out_dim.get_dim_value() // 3  # Gives about as many parameters as FeedForward has.
        ff_dim = as_dim(given_or(ff_dim, math.ceil(size / 256) * 256), "ff")
        self.activation, self.gate_activation = build(activation), build(gate_activation)
        self.linear_ff = Linear(out_dim, 2 * ff_dim, with_bias=with_bias)
        self.linear_out = Linear(ff_dim, out_dim, with_bias=with_bias)

    def __call__(self, inp: Tensor) -> Tensor:
        hidden, dim = gating(
            self.linear_ff(inp),
            act_func=self.activation,
            gate_func=self.gate_activation,
            out_dim=self.linear_out.in_dim,
        )
        return self.linear_out(self._drop(hidden, dim))


def attention_options(dim: Dim, num_heads: int, att_dropout: float) -> dict[str, Any]:
    return {
        "proj_dim": dim,
        "key_dim_total": dim,
        "value_dim_total": dim,
        "num_heads": num_heads,
        "att_dropout": att_dropout,
    }


class TransformerDecoderLayer(WithDropout):
    """Pre-norm residual branches: self-attention, cross-attention if there is an encoder, and feed-forward."""

    def __init__(
        self,
        encoder_dim: Dim | None,
        out_dim: Dim | int = 512,
        *,
        ff: Any = NotSpecified,
        ff_dim: Any = NotSpecified,
        ff_activation: Any = NotSpecified,
        dropout: float = 0.1,
        num_heads: int = 8,
        self_att: Any = None,
        self_att_opts: Mapping[str, Any] | None = None,
        att_dropout: float = 0.1,
        cross_att: Any = None,
        norm: Any = LayerNorm,
    ) -> None:
        dim = as_dim(out_dim, "model")
        super().__init__(dim, dropout)
        self.encoder_dim, options = encoder_dim, attention_options(dim, num_heads, att_dropout)
        self.ff = build_own(
            given_or(ff, FeedForward), out_dim=dim, ff_dim=ff_dim, dropout=dropout, activation=ff_activation
        )
        self.ff_layer_norm = make_norm(norm, dim)
        self.self_att = build_own(
            given_or(self_att, CausalSelfAttention),
            **{"in_dim": dim, **options, **(self_att_opts or {})},
        )
        self.self_att_layer_norm = make_norm(norm, dim)
        self.cross_att = self.cross_att_layer_norm = None
        if encoder_dim is not None:
            self.cross_att = build_own(
                given_or(cross_att, CrossAttention),
                encoder_dim=encoder_dim,
                query_in_dim=dim,
                **options,
            )
            self.cross_att_layer_norm = make_norm(norm, dim)

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> State:
        return State(self_att=self.self_att.default_initial_state(batch_dims=batch_dims))

    def transform_encoder(self, encoder: Tensor, *, axis: Dim) -> State:
        """The keys and values for the cross-attention."""
        if self.cross_att is None:
            raise UserError("This decoder was built with encoder_dim=None, so it cannot attend to an encoder.")
        return State(cross_att=self.cross_att.transform_encoder(encoder, axis=axis))

    @compilable
    def __call__(
        self, x: Tensor, *, spatial_dim: Dim, state: State, encoder: State | None = None
    ) -> tuple[Tensor, State]:
        branch, history = self.self_att(self.self_att_layer_norm(x), axis=spatial_dim, state=state["self_att"])
        x = self._drop(branch) + x
        if self.cross_att is not None and self.cross_att_layer_norm is not None:
            if encoder is None:
                raise UserError("This decoder attends to an encoder. Pass encoder=decoder.transform_encoder(...).")
            x = self._drop(self.cross_att(self.cross_att_layer_norm(x), encoder["cross_att"])) + x
        return self._drop(self.ff(self.ff_layer_norm(x))) + x, State(self_att=history)


class TransformerDecoder(Module):
    """From behaviour version 20 it ties the embedding, scales it and applies input dropout by default."""

    def __init__(
        self,
        encoder_dim: Dim | None,
        vocab_dim: Dim,
        model_dim: Dim | int = 512,
        *,
        num_layers: int,
        ff: Any = NotSpecified,
        ff_dim: Any = NotSpecified,
        ff_activation: Any = NotSpecified,
        pos_enc: Any = sinusoidal_positional_encoding,
        dropout: float = 0.1,
        num_heads: int = 8,
        att_dropout: float = 0.1,
        norm: Any = LayerNorm,
        layer: Any = None,
        layer_opts: Mapping[str, Any] | None = None,
        embed_dim: Dim | None = None,
        share_embedding: bool | None = None,
        input_embedding: bool = True,
        input_embedding_scale: float | None = None,
        input_dropout: float | None = None,
        logits_with_bias: bool = False,
        sequential: Any = Sequential,
        decoder_layer: Any = None,
        decoder_layer_opts: Mapping[str, Any] | None = None,
    ) -> None:
        dim, is_recent = as_dim(model_dim, "model"), behavior_version() >= 20
        self.encoder_dim, self.vocab_dim, self.model_dim, self.embed_dim = encoder_dim, vocab_dim, dim, embed_dim
        self.input_embedding = Embedding(vocab_dim, embed_dim or dim) if input_embedding else None
        self.input_embedding_proj = Linear(embed_dim, dim, with_bias=False) if embed_dim else None
        self.pos_enc = positional_encoder(pos_enc, embed_dim or dim)
        if input_embedding_scale is None:
            is_scaled = is_recent if input_embedding else pos_enc is not None
            input_embedding_scale = dim.get_dim_value() ** 0.5 if is_scaled else 1.0
        self.input_embedding_scale = input_embedding_scale
        if input_dropout is None:
            input_dropout = dropout if is_recent else 0.0
        self.input_dropout = input_dropout
        options = {
            "encoder_dim": encoder_dim,
            "out_dim": dim,
            "ff": ff,
            "ff_dim": ff_dim,
            "ff_activation": ff_activation,
            "dropout": dropout,
            "num_heads": num_heads,
            "att_dropout": att_dropout,
            "norm": norm,
            **(layer_opts or decoder_layer_opts or {}),
        }
        self.layers = sequential(build_layers(layer or decoder_layer or TransformerDecoderLayer, num_layers, options))
        self.final_layer_norm = make_norm(norm, dim)
        self.logits = Linear(dim, vocab_dim, with_bias=logits_with_bias)
        can_share = self.input_embedding is not None and embed_dim in (None, dim)
        if share_embedding and not can_share:
            raise UserError("share_embedding needs an input embedding of the model dim. Leave out embed_dim.")
        if share_embedding is None:
            share_embedding = is_recent and can_share
        if self.input_embedding and share_embedding:
            self.logits.weight = self.input_embedding.weight

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> State:
        state = State({name: layer.default_initial_state(batch_dims=batch_dims) for name, layer in self.layers.items()})
        state["pos"] = zeros((), dtype="int32", device="cpu")
        return state

    def transform_encoder(self, encoder: Tensor, *, axis: Dim) -> State:
        """The `encoder` argument of a call. Compute it once for all steps."""
        return State({name: layer.transform_encoder(encoder, axis=axis) for name, layer in self.layers.items()})

    def __call__(
        self,
        source: Tensor,
        *,
        spatial_dim: Dim,
        state: State,
        encoder: State | None = None,
        collected_outputs: dict[str, Tensor] | None = None,
        output_only_last_frame: bool = False,
    ) -> tuple[Tensor, State]:
        """The logits and the next state. With `single_step_dim` the source is one label per sequence."""
        position = state["pos"]
        x = source
        if self.input_embedding is not None:
            x = self.input_embedding(x)
        x = x * self.input_embedding_scale
        if self.pos_enc is not None:
            x = x + self.pos_enc(spatial_dim=spatial_dim, offset=position)
        x = regularisation.dropout(x, self.input_dropout)
        if self.input_embedding_proj is not None:
            x = self.input_embedding_proj(x)
        length = 1 if spatial_dim is single_step_dim else spatial_dim.get_size_tensor(device=position.device)
        new = State(pos=position + length)
        for name, layer in self.layers.items():
            x, new[name] = layer(
                x, spatial_dim=spatial_dim, state=state[name], encoder=encoder[name] if encoder else None
            )
            if collected_outputs is not None:
                collected_outputs[name] = x
        if output_only_last_frame and spatial_dim is not single_step_dim:
            x = gather(x, indices=last_frame_position_of_dim(spatial_dim), axis=spatial_dim)
        return self.logits(self.final_layer_norm(x)), new


def positional_encoder(pos_enc: Any, feat_dim: Dim) -> Any:
    if pos_enc is None or isinstance(pos_enc, Module):
        return pos_enc
    if isinstance(pos_enc, Mapping):
        return build_from_dict(pos_enc, feat_dim=feat_dim)
    if isinstance(pos_enc, type):
        return pos_enc(feat_dim=feat_dim)
    return functools.partial(pos_enc, feat_dim=feat_dim)
