"""Multi-head attention. The output of a joint projection is grouped by head: q, k and v of head 0, then of head 1."""

from typing import Any

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._ops import positions
from returnn_core_frontend._ops.attend import as_keys, attend, zero_padding
from returnn_core_frontend._ops.common import as_dim, expanded, with_first, without, wrap
from returnn_core_frontend._ops.packed import has_rows
from returnn_core_frontend._switches import att_dropout_broadcast_default
from returnn_core_frontend.init import Glorot
from returnn_core_frontend.state import State

__all__ = ["CrossAttention", "RotaryPosSelfAttention", "SelfAttention", "SelfAttentionBase", "dot_attention"]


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
    if att_dropout_broadcast is None:
        att_dropout_broadcast = att_dropout_broadcast_default()
    return attend(query, keys, values, key_dim, axis, dropout=att_dropout, broadcast=att_dropout_broadcast)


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
        self.out_dim = proj_dim or value_dim
        self.key_dim_total = key_dim
        self.value_dim_total = value_dim
        self.key_dim_per_head = key_dim.div_left(heads)
        self.value_dim_per_head = value_dim.div_left(heads)
        self.att_dropout = att_dropout
        self.att_dropout_broadcast = att_dropout_broadcast_default() if broadcast is None else broadcast

    def _split(self, projected: Tensor, *parts: Dim) -> list[Tensor]:
        """Splits the last axis into heads, and each head into the parts."""
        if has_rows(projected, projected.dims[-1]):
            return list(projected.map_parts(lambda rows: self._split(rows, *parts)))
        raw, dims = projected.raw_tensor, (*projected.dims[:-1], self.num_heads)
        sizes = [part.get_dim_value() for part in parts]
        pieces = raw.unflatten(-1, (self.num_heads.dimension, sum(sizes))).split_with_sizes(sizes, -1)
        return [wrap(piece, (*dims, part), None, part) for piece, part in zip(pieces, parts, strict=True)]

    def _attend(self, q: Tensor, k: Tensor, v: Tensor, axis: Dim, **options: Any) -> Tensor:
        """Attends, joins the heads and projects. The padding of `k` and `v` has to be finite."""
        return self._project(self._weighted_values(q, k, v, axis, **options))

    def _project(self, joined: Tensor) -> Tensor:
        if self.proj is None:
            return joined
        return self.proj(joined)

    def _weighted_values(self, q: Tensor, k: Tensor, v: Tensor, axis: Dim, **options: Any) -> Tensor:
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
        joined, total = (self.num_heads, self.value_dim_per_head), self.value_dim_total
        rest = without(out.dims, joined)
        merged = wrap(expanded(out, rest + joined).flatten(-2), (*rest, total), None, total)
        if self.proj is None:  # As in RETURNN, the features then stand where the heads stood.
            return with_first(merged, (*rest[: out.dims.index(self.num_heads)], total))
        return merged

    def attention(self, q: Tensor, k: Tensor, v: Tensor, *, kv_axis: Dim) -> Tensor:
        """Attends over `kv_axis`, joins the heads and projects."""
        return self._attend(q, zero_padding(k, kv_axis), zero_padding(v, kv_axis), kv_axis)


class SelfAttentionBase(_MultiHead):
    """The projections `qkv` and `proj` (none if `proj_dim` is None), for subclasses that define a call."""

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
        """The queries, keys and values of each head."""
        q, k, v = self._split(self.qkv(source), self.key_dim_per_head, self.key_dim_per_head, self.value_dim_per_head)
        return q, k, v

    def _place(self, x: Tensor, axis: Dim, first: Any) -> Tensor:
        """Lets a subclass encode the positions, which start at `first`, in queries and keys."""
        return x


class SelfAttention(SelfAttentionBase):
    """Multi-head self-attention over a whole sequence, without positions."""

    def __call__(self, source: Tensor, *, axis: Dim) -> Tensor:
        q, k, v = self.forward_qkv(source)
        k, v, kv_axis = as_keys(axis, self._place(k, axis, 0), v)
        return self.attention(self._place(q, axis, 0), k, v, kv_axis=kv_axis)


class RotaryPosSelfAttention(SelfAttention):
    """Self-attention whose queries and keys are turned by their position (RoPE)."""

    def _place(self, x: Tensor, axis: Dim, first: Any) -> Tensor:
        return positions.rotate(x, axis, first)


class CrossAttention(_MultiHead):
    """Queries from one sequence attend to keys and values from an encoder's output."""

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
        self.encoder_dim = encoder_dim
        self.query_in_dim = query_in_dim
        self.kv_dim_total = key_dim_total + value_dim_total
        self.kv_dim_per_head = self.key_dim_per_head + self.value_dim_per_head
        self.kv = Linear(encoder_dim, self.kv_dim_total, with_bias=with_bias)
        self.q = Linear(query_in_dim, key_dim_total, with_bias=with_bias)
        # The ranges that one joint matrix for q, k and v would have.
        self.kv.weight.initial, self.q.weight.initial = Glorot(scale=3 / 4), Glorot(scale=1 / 2)
        self.proj = None if proj_dim is None else Linear(value_dim_total, proj_dim, with_bias=with_bias)

    def forward_kv(self, source: Tensor) -> tuple[Tensor, Tensor]:
        """The keys and values of each head."""
        k, v = self._split(self.kv(source), self.key_dim_per_head, self.value_dim_per_head)
        return k, v

    def forward_query(self, source: Tensor) -> Tensor:
        """The queries of each head."""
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
