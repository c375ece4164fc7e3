"""Attention modules, and the pieces from which others can be built."""

from returnn_core_frontend._ops.positions import (
    apply_rope,
    relative_positional_encoding,
    sinusoidal_positional_encoding,
)
from returnn_core_frontend._switches import att_dropout_broadcast_default
from returnn_core_frontend.attention._causal import (
    CausalSelfAttention,
    CausalSelfAttentionState,
    RotaryPosCausalSelfAttention,
)
from returnn_core_frontend.attention._heads import (
    CrossAttention,
    RotaryPosSelfAttention,
    SelfAttention,
    SelfAttentionBase,
    dot_attention,
)
from returnn_core_frontend.attention._relative import (
    LearnedRelativePositionalEncoding,
    RelPosCausalSelfAttention,
    RelPosSelfAttention,
    relative_shift,
)

__all__ = [
    "CausalSelfAttention",
    "CausalSelfAttentionState",
    "CrossAttention",
    "LearnedRelativePositionalEncoding",
    "RelPosCausalSelfAttention",
    "RelPosSelfAttention",
    "RotaryPosCausalSelfAttention",
    "RotaryPosSelfAttention",
    "SelfAttention",
    "SelfAttentionBase",
    "apply_rope",
    "att_dropout_broadcast_default",
    "dot_attention",
    "relative_positional_encoding",
    "relative_shift",
    "sinusoidal_positional_encoding",
]
