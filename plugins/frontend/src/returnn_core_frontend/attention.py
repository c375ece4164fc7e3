"""Attention modules. The output of a joint projection is grouped by head: q, k and v of head 0, then of head 1."""

from collections.abc import Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError, single_step_dim
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops import positions
from returnn_core_frontend._ops.attend import as_keys, attend, zero_padding
from returnn_core_frontend._ops.common import as_dim, expanded, sizes_on, without, wrap
from returnn_core_frontend._ops.creation import range_over_dim, zeros
from returnn_core_frontend._ops.joining import concat, cum_concat_step
from returnn_core_frontend._ops.positions import relative_positional_encoding, sinusoidal_positional_encoding  # noqa: F401
from returnn_core_frontend._ops.regularisation import dropout
from returnn_core_frontend._switches import switch
from returnn_core_frontend.init import Glorot
from returnn_core_frontend.state import State

__all__ = [
    "CausalSelfAttention",
    "CausalSelfAttentionState",
    "CrossAttention",
    "LearnedRelativePositionalEncoding",
    "RelPosSelfAttention",
    "RotaryPosCausalSelfAttention",
    "RotaryPosSelfAttention",
    "SelfAttention",
    "SelfAttentionBase",
    "dot_attention",
]


def dot_attention(
    query: Tensor,
    keys: Tensor,
    values: Tensor,
    *,
    key_dim: Dim,
    axis: Dim,
    att_dropout: float = 0.0,
    att_dropout_broadcast: bool | None = None,
) -> Tensor:
    """Attends over `axis` of the keys and values. Scores are scaled by 1 / sqrt(key size)."""
    keys, values = zero_padding(keys, axis), zero_padding(values, axis)
    if axis in query.dims:
        keys, values, axis = as_keys(axis, keys, values)
    return attend(
        query,
        keys,
        values,
        key_dim,
        axis,
        dropout=att_dropout,
        broadcast=switch("rf_att_dropout_broadcast", att_dropout_broadcast),
    )


class _MultiHead(Module):
    proj: Linear | None

    def __init__(
        self,
        proj_dim: Dim | None,
        key_dim: Dim,
        value_dim: Dim,
        num_heads: int | Dim,
        att_dropout: float,
        broadcast: bool | None,
    ) -> None:
        self.num_heads = heads = as_dim(num_heads, "num_heads")
        if key_dim.get_dim_value() % heads.get_dim_value() or value_dim.get_dim_value() % heads.get_dim_value():
            raise UserError(
                f"{key_dim} and {value_dim} cannot be split into {heads.dimension} heads. Change num_heads."
            )
        self.out_dim, self.key_dim_total, self.value_dim_total = proj_dim or value_dim, key_dim, value_dim
        self.key_dim_per_head, self.value_dim_per_head = key_dim.div_left(heads), value_dim.div_left(heads)
        self.att_dropout, self.att_dropout_broadcast = att_dropout, switch("rf_att_dropout_broadcast", broadcast)

    def _split(self, projected: Tensor, *parts: Dim) -> list[Tensor]:
        """Splits the last axis into heads, and each head into the parts."""
        raw, dims = projected.raw_tensor, (*projected.dims[:-1], self.num_heads)
        pieces = raw.unflatten(-1, (self.num_heads.dimension, -1)).split_with_sizes(
            [part.dimension for part in parts], -1
        )
        return [wrap(piece, (*dims, part), None, part) for piece, part in zip(pieces, parts, strict=True)]

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, axis: Dim, **options: Any) -> Tensor:
        """Attends, joins the heads and projects. The padding of `k` and `v` has to be finite."""
        out = attend(
            q,
            k,
            v,
            self.key_dim_per_head,
            axis,
            dropout=self.att_dropout,
            broadcast=self.att_dropout_broadcast,
            **options,
        )
        joined = (self.num_heads, self.value_dim_per_head)
        rest = without(q.dims, (self.num_heads, self.key_dim_per_head))
        rest += without(out.dims, rest + joined)
        out = wrap(expanded(out, rest + joined).flatten(-2), (*rest, self.value_dim_total), None, self.value_dim_total)
        return out if self.proj is None else self.proj(out)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, *, kv_axis: Dim) -> Tensor:
        return self._attend(q, zero_padding(k, kv_axis), zero_padding(v, kv_axis), kv_axis)


class SelfAttentionBase(_MultiHead):
    def __init__(
        self,
        in_dim: Dim,
        proj_dim: Dim | None,
        *,
        key_dim_total: Dim,
        value_dim_total: Dim,
        num_heads: int | Dim,
        with_bias: bool = True,
        att_dropout: float = 0.1,
        att_dropout_broadcast: bool | None = None,
    ) -> None:
        super().__init__(proj_dim, key_dim_total, value_dim_total, num_heads, att_dropout, att_dropout_broadcast)
        self.in_dim, self.qkv_dim_total = in_dim, 2 * key_dim_total + value_dim_total
        self.qkv_dim_per_head = 2 * self.key_dim_per_head + self.value_dim_per_head
        self.qkv = Linear(in_dim, self.qkv_dim_total, with_bias=with_bias)
        self.proj = None if proj_dim is None else Linear(value_dim_total, proj_dim, with_bias=with_bias)

    def forward_qkv(self, source: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        q, k, v = self._split(self.qkv(source), self.key_dim_per_head, self.key_dim_per_head, self.value_dim_per_head)
        return q, k, v

    def _place(self, x: Tensor, axis: Dim, first: Any) -> Tensor:
        """Lets a subclass encode the positions, which start at `first`, in queries and keys."""
        return x


class SelfAttention(SelfAttentionBase):
    def __call__(self, source: Tensor, *, axis: Dim) -> Tensor:
        q, k, v = self.forward_qkv(source)
        k, v, kv_axis = as_keys(axis, self._place(k, axis, 0), v)
        return self.attention(self._place(q, axis, 0), k, v, kv_axis=kv_axis)


class RotaryPosSelfAttention(SelfAttention):
    def _place(self, x: Tensor, axis: Dim, first: Any) -> Tensor:
        return positions.rotate(x, axis, first)


class CausalSelfAttentionState(State):
    """Holds the keys and values so far, `k_accum` and `v_accum`, along `accum_axis`."""


class CausalSelfAttention(SelfAttentionBase):
    """Takes a whole sequence, one frame (`single_step_dim`), or the frames that follow those in the state."""

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> CausalSelfAttentionState:
        axis = Dim(0, name="history")
        k, v = (
            zeros([*batch_dims, axis, self.num_heads, dim]) for dim in (self.key_dim_per_head, self.value_dim_per_head)
        )
        return CausalSelfAttentionState(k_accum=k, v_accum=v, accum_axis=axis)

    def __call__(
        self, source: Tensor, axis: Dim, *, state: State | None = None
    ) -> tuple[Tensor, CausalSelfAttentionState]:
        q, k, v = self.forward_qkv(source)
        if state is None:
            state = self.default_initial_state(batch_dims=without(source.dims, (axis, self.in_dim)))
        past = state["accum_axis"]
        first = past.dimension if past.is_static() else sizes_on(past, q.raw_tensor)
        q, k = self._place(q, axis, first), self._place(k, axis, first)
        if axis is single_step_dim:
            k, total = cum_concat_step(k, prev_accum=state["k_accum"], axis=past)
            v, _ = cum_concat_step(v, prev_accum=state["v_accum"], axis=past, out_spatial_dim=total)
            out = self.attention(q, k, v, kv_axis=total)
        elif past.dimension == 0:
            k, v, total = zero_padding(k, axis), zero_padding(v, axis), axis
            out = self._attend(q, *as_keys(axis, k, v), causal=True)
        else:
            k, total = concat((state["k_accum"], past), (k, axis), allow_broadcast=True)
            v, _ = concat((state["v_accum"], past), (v, axis), allow_broadcast=True)
            allowed = range_over_dim(total, device=q.device) <= range_over_dim(axis, device=q.device) + first
            out = self._attend(q, zero_padding(k, total), zero_padding(v, total), total, allowed=allowed)
        return out, CausalSelfAttentionState(k_accum=k, v_accum=v, accum_axis=total)


class RotaryPosCausalSelfAttention(CausalSelfAttention):
    """The state holds the keys already turned."""

    def _place(self, x: Tensor, axis: Dim, first: Any) -> Tensor:
        return positions.rotate(x, axis, first)


class LearnedRelativePositionalEncoding(Module):
    """One vector for each distance from -clipping to clipping (to 0 if causal)."""

    def __init__(self, feat_dim: Dim, *, clipping: int = 16, dtype: str | None = None, causal: bool = False) -> None:
        self.feat_dim, self.clipping, self.causal = feat_dim, clipping, causal
        self.clipped_spatial_dim = Dim(clipping + 1 if causal else 2 * clipping + 1, name="distance")
        self.pos_emb = Parameter([self.clipped_spatial_dim, feat_dim], dtype=dtype)

    def __call__(
        self, *, query_spatial_dim: Dim, key_value_spatial_dim: Dim, query_offset: Any = None
    ) -> tuple[Tensor, Dim]:
        first, dim = positions.relative_span(query_spatial_dim, key_value_spatial_dim, query_offset)
        table = self.pos_emb.raw_tensor
        rows = (torch.arange(dim.get_dim_value(), device=table.device) + (first + self.clipping)).clamp(
            0, len(table) - 1
        )
        return wrap(table[rows], (dim, self.feat_dim), None, self.feat_dim), dim


class RelPosSelfAttention(SelfAttentionBase):
    """Scores as in Transformer-XL: (q + u) . k + (q + v) . encoding of the distance."""

    def __init__(
        self,
        in_dim: Dim,
        proj_dim: Dim | None,
        *,
        with_linear_pos: bool = True,
        with_pos_bias: bool = True,
        learnable_pos_emb: bool = False,
        learnable_pos_emb_clipping: int = 16,
        separate_pos_emb_per_head: bool = True,
        pos_emb_dropout: float = 0.0,
        **options: Any,
    ) -> None:
        super().__init__(in_dim, proj_dim, **options)
        self.separate_pos_emb_per_head, self.pos_emb_dropout = separate_pos_emb_per_head, pos_emb_dropout
        used_dim = self.key_dim_total if separate_pos_emb_per_head else self.key_dim_per_head
        self.pos_emb_feat_dim = in_dim if with_linear_pos else used_dim
        self.linear_pos = Linear(in_dim, used_dim, with_bias=False) if with_linear_pos else None
        self.learned_pos_emb = (
            LearnedRelativePositionalEncoding(self.pos_emb_feat_dim, clipping=learnable_pos_emb_clipping)
            if learnable_pos_emb
            else None
        )
        per_head = [self.num_heads, self.key_dim_per_head]
        self.pos_bias_u = Parameter(per_head, initial=Glorot()) if with_pos_bias else None
        self.pos_bias_v = Parameter(per_head, initial=Glorot()) if with_pos_bias else None

    def __call__(self, source: Tensor, *, axis: Dim, **_: Any) -> Tensor:
        q, k, v = self.forward_qkv(source)
        k, v, kv_axis = as_keys(axis, zero_padding(k, axis), zero_padding(v, axis))
        u_bias, v_bias = self.pos_bias_u, self.pos_bias_v
        dims = (*q.remaining_dims((axis, self.num_heads, self.key_dim_per_head)), self.num_heads, axis)
        queries = expanded(q if v_bias is None else q + v_bias, (*dims, self.key_dim_per_head))
        by_distance = queries @ (self._distances(axis, source) * queries.shape[-1] ** -0.5)
        bias = wrap(_by_key(by_distance), (*dims, kv_axis))
        return self._attend(q if u_bias is None else q + u_bias, k, v, kv_axis, bias=bias)

    def _distances(self, axis: Dim, source: Tensor) -> Any:
        """The raw encodings: [heads or 1, key size, distance]."""
        if self.learned_pos_emb is not None:
            encoding, _ = self.learned_pos_emb(query_spatial_dim=axis, key_value_spatial_dim=axis)
        else:
            encoding, _ = relative_positional_encoding(
                query_spatial_dim=axis,
                key_value_spatial_dim=axis,
                feat_dim=self.pos_emb_feat_dim,
                dtype=source.dtype,
                device=source.device,
            )
        encoding = dropout(encoding, self.pos_emb_dropout)
        raw = (encoding if self.linear_pos is None else self.linear_pos(encoding)).raw_tensor
        return raw.unflatten(1, (-1, self.key_dim_per_head.dimension)).permute(1, 2, 0)


def _by_key(scores: Any) -> Any:
    """From [..., query, distance] to [..., query, key]. Read in rows one shorter, each row starts one further left."""
    length = scores.shape[-2]
    if length <= 1:
        return scores
    return scores.flatten(-2)[..., length - 1 : -1].unflatten(-1, (length, 2 * length - 2))[..., :length]


class CrossAttention(_MultiHead):
    def __init__(
        self,
        encoder_dim: Dim,
        query_in_dim: Dim,
        proj_dim: Dim | None,
        *,
        key_dim_total: Dim,
        value_dim_total: Dim,
        num_heads: int | Dim,
        with_bias: bool = True,
        att_dropout: float = 0.1,
        att_dropout_broadcast: bool | None = None,
    ) -> None:
        super().__init__(proj_dim, key_dim_total, value_dim_total, num_heads, att_dropout, att_dropout_broadcast)
        self.encoder_dim, self.query_in_dim, self.kv_dim_total = (
            encoder_dim,
            query_in_dim,
            key_dim_total + value_dim_total,
        )
        self.kv_dim_per_head = self.key_dim_per_head + self.value_dim_per_head
        self.kv = Linear(encoder_dim, self.kv_dim_total, with_bias=with_bias)
        self.q = Linear(query_in_dim, key_dim_total, with_bias=with_bias)
        # The ranges that one joint matrix for q, k and v would have.
        self.kv.weight.initial, self.q.weight.initial = Glorot(scale=3 / 4), Glorot(scale=1 / 2)
        self.proj = None if proj_dim is None else Linear(value_dim_total, proj_dim, with_bias=with_bias)

    def forward_kv(self, source: Tensor) -> tuple[Tensor, Tensor]:
        k, v = self._split(self.kv(source), self.key_dim_per_head, self.value_dim_per_head)
        return k, v

    def forward_query(self, source: Tensor) -> Tensor:
        return self._split(self.q(source), self.key_dim_per_head)[0]

    def transform_encoder(self, encoder: Tensor, *, axis: Dim) -> State:
        """The `encoder` argument of a call. Compute it once for all steps."""
        k, v = self.forward_kv(encoder)
        return State(k=zero_padding(k, axis), v=zero_padding(v, axis), kv_axis=axis)

    def attention(self, q: Tensor, k: Tensor, v: Tensor, *, kv_axis: Dim) -> Tensor:
        if kv_axis in q.dims:
            k, v, kv_axis = as_keys(kv_axis, k, v)
        return self._attend(q, k, v, kv_axis)

    def __call__(self, q: Tensor, encoder: State) -> Tensor:
        return self.attention(self.forward_query(q), encoder["k"], encoder["v"], kv_axis=encoder["kv_axis"])
