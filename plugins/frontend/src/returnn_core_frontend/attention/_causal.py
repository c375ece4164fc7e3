"""Self-attention in which a frame sees only itself and the earlier ones."""

from collections.abc import Sequence
from typing import Any

from returnn_core import Dim, Tensor, single_step_dim
from returnn_core_frontend._ops import positions
from returnn_core_frontend._ops.attend import as_keys, zero_padding
from returnn_core_frontend._ops.common import finite_padding, sizes_on, without
from returnn_core_frontend._ops.creation import range_over_dim, zeros
from returnn_core_frontend._ops.joining import concat, cum_concat_step
from returnn_core_frontend.attention._heads import SelfAttentionBase
from returnn_core_frontend.state import State

__all__ = ["CausalSelfAttention", "CausalSelfAttentionState", "RotaryPosCausalSelfAttention"]


class CausalSelfAttentionState(State):
    """Holds the keys and values so far, `k_accum` and `v_accum`, along `accum_axis`."""


class CausalSelfAttention(SelfAttentionBase):
    """Takes a whole sequence, one frame (`single_step_dim`), or the frames that follow those in the state."""

    def default_initial_state(self, *, batch_dims: Sequence[Dim]) -> CausalSelfAttentionState:
        axis = Dim(0, name="self_att_expand_dim_init")  # Searches find the axis by this name.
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
        elif past.dimension == 0:
            k, v, total = finite_padding(k, axis), finite_padding(v, axis), axis
        else:
            k, total = concat((state["k_accum"], past), (k, axis), allow_broadcast=True)
            v, _ = concat((state["v_accum"], past), (v, axis), allow_broadcast=True)
        out = self._attend_to_history(q, k, v, axis, total, first)
        return out, CausalSelfAttentionState(k_accum=k, v_accum=v, accum_axis=total)

    def _attend_to_history(self, q: Tensor, k: Tensor, v: Tensor, axis: Dim, total: Dim, first: Any) -> Tensor:
        """The queries lie along `axis`, from the position `first` of the keys' dim `total` on."""
        if axis is single_step_dim:
            return self.attention(q, k, v, kv_axis=total)
        if total is axis:
            return self._attend(q, *as_keys(axis, k, v), causal=True)
        allowed = range_over_dim(total, device=q.device) <= range_over_dim(axis, device=q.device) + first
        return self._attend(q, zero_padding(k, total), zero_padding(v, total), total, allowed=allowed)


class RotaryPosCausalSelfAttention(CausalSelfAttention):
    """The state holds the keys already turned."""

    def _place(self, x: Tensor, axis: Dim, first: Any) -> Tensor:
        return positions.rotate(x, axis, first)
