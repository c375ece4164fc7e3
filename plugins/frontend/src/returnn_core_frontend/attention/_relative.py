"""Self-attention whose scores depend on the distance between query and key."""

import functools
from typing import Any

import torch

from returnn_core import Dim, Tensor, UserError, single_step_dim
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.module import Module
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._ops import positions
from returnn_core_frontend._ops.attend import as_keys, zero_padding
from returnn_core_frontend._ops.common import aligned, expanded, finite_padding, like, padded_size, with_first, wrap
from returnn_core_frontend._ops.creation import range_over_dim
from returnn_core_frontend._ops.packed import per_sequence
from returnn_core_frontend._ops.positions import relative_positional_encoding
from returnn_core_frontend._ops.regularisation import dropout
from returnn_core_frontend.attention._causal import CausalSelfAttention
from returnn_core_frontend.attention._heads import SelfAttentionBase
from returnn_core_frontend.init import Glorot

__all__ = ["LearnedRelativePositionalEncoding", "RelPosCausalSelfAttention", "RelPosSelfAttention"]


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
        rows = torch.arange(dim.get_dim_value(), device=table.device) + (first + self.clipping)
        rows = rows.clamp(0, len(table) - 1)
        return wrap(table[rows], (dim, self.feat_dim), None, self.feat_dim), dim


class _RelativePositions(SelfAttentionBase):
    """The options and parameters of both kinds."""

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
        self.learned_pos_emb = None
        if learnable_pos_emb:
            self.learned_pos_emb = LearnedRelativePositionalEncoding(
                self.pos_emb_feat_dim, clipping=learnable_pos_emb_clipping
            )
        per_head = [self.num_heads, self.key_dim_per_head]
        self.pos_bias_u = self.pos_bias_v = None
        if with_pos_bias:
            self.pos_bias_u = Parameter(per_head, initial=Glorot())
            self.pos_bias_v = Parameter(per_head, initial=Glorot())

    def _score_distances(self, q: Tensor, axis: Dim, encodings: Any) -> tuple[Any, tuple[Dim, ...]]:
        """The raw scores of each query with each distance, and the dims before the distance."""
        frames = positions.frame_dims(axis)
        dims = (*q.remaining_dims((*frames, self.num_heads, self.key_dim_per_head)), self.num_heads, *frames)
        bias = self.pos_bias_v
        if bias is not None:
            q = q + bias
        queries = expanded(q, (*dims, self.key_dim_per_head))
        if not frames:
            return (queries.unsqueeze(-2) @ encodings).squeeze(-2), dims
        return queries @ encodings, dims

    def _encodings(self, queries: Dim, keys: Dim, q: Tensor) -> Any:
        """[heads or 1, key size, distance], scaled as the scores are."""
        if self.learned_pos_emb is not None:
            encoding, _ = self.learned_pos_emb(query_spatial_dim=queries, key_value_spatial_dim=keys)
        else:
            encoding, _ = relative_positional_encoding(
                query_spatial_dim=queries,
                key_value_spatial_dim=keys,
                feat_dim=self.pos_emb_feat_dim,
                dtype=q.dtype,
                device=q.device,
            )
        encoding = dropout(encoding, self.pos_emb_dropout)
        if self.linear_pos is not None:
            encoding = self.linear_pos(encoding)
        raw = encoding.raw_tensor
        size = self.key_dim_per_head.get_dim_value()
        return raw.unflatten(1, (raw.shape[1] // size, size)).permute(1, 2, 0) * size**-0.5

    def _with_content_bias(self, q: Tensor) -> Tensor:
        bias = self.pos_bias_u
        if bias is None:
            return q
        return q + bias


class RelPosSelfAttention(_RelativePositions):
    """Scores as in Transformer-XL: (q + u) . k + (q + v) . encoding of the distance."""

    def __call__(self, source: Tensor, *, axis: Dim, **_: Any) -> Tensor:
        q, k, v = self.forward_qkv(source)
        attend = functools.partial(self._attend_along, self._encodings(axis, axis, q))
        return self._project(per_sequence(attend, axis, q, k, v))

    def _attend_along(self, encodings: Any, axis: Dim, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        k, v, kv_axis = as_keys(axis, zero_padding(k, axis), zero_padding(v, axis))
        length = padded_size(axis, q)
        if axis.is_static() and length:  # It may be one of the shorter sequences, which needs the middle only.
            encodings = encodings.narrow(-1, encodings.shape[-1] // 2 + 1 - length, 2 * length - 1)
        scores, dims = self._score_distances(q, axis, encodings)
        bias = wrap(_by_key(scores, length), (*dims, kv_axis))
        return self._weighted_values(self._with_content_bias(q), k, v, kv_axis, bias=bias)


class RelPosCausalSelfAttention(_RelativePositions, CausalSelfAttention):
    """The options and scores of `RelPosSelfAttention`, with the call and state of `CausalSelfAttention`."""

    def _attend_to_history(self, q: Tensor, k: Tensor, v: Tensor, axis: Dim, total: Dim, first: Any) -> Tensor:
        k, v, keys = as_keys(total, finite_padding(k, total), finite_padding(v, total))
        # No key lies after its query, so the distances of the very last position serve all.
        scores, dims = self._score_distances(q, axis, self._encodings(single_step_dim, keys, q))
        distances = range_over_dim(keys, dtype="int64", device=q.device) - first
        if axis is not single_step_dim:
            distances = distances - range_over_dim(axis, device=q.device)
        last = scores.shape[-1] - 1
        columns = (aligned(distances, (*dims, keys)) + last).clamp(0, last)
        bias = wrap(scores.gather(-1, columns.expand(scores.shape)), (*dims, keys))
        return self._attend(self._with_content_bias(q), k, v, keys, bias=bias, allowed=distances <= 0)


def relative_shift(x: Tensor, axis: Dim, pos_emb_spatial_dim: Dim, hist_dim: Dim) -> Tensor:
    """From scores by distance to scores by key. With Q queries along `axis`, out[q, k] = x[q, k - q + Q - 1]."""
    if pos_emb_spatial_dim == hist_dim:
        return x
    rest = x.remaining_dims((axis, pos_emb_spatial_dim))
    scores, keys = x.copy_compatible_to_dims_raw((*rest, axis, pos_emb_spatial_dim)), hist_dim.get_dim_value()
    if scores.shape[-1] < scores.shape[-2] + keys - 1:
        raise UserError(f"{x} has too few distances for {keys} keys. It needs queries + keys - 1.")
    place = min(x.get_axes_from_description((axis, pos_emb_spatial_dim)))
    shifted = like(x, _by_key(scores, keys), (*rest, axis, hist_dim))
    return with_first(shifted, (*rest[:place], axis, hist_dim))


def _by_key(scores: Any, keys: int) -> Any:
    """From [..., query, distance] to [..., query, key]. Read in rows one shorter, each row starts one further left."""
    queries, distances = scores.shape[-2:]
    if queries <= 1:
        return scores[..., :keys]
    return scores.flatten(-2)[..., queries - 1 : -1].unflatten(-1, (queries, distances - 1))[..., :keys]
