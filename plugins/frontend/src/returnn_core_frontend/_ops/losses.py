"""Cross entropy."""

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import choose, has_own_lengths, like, masked, with_first, without
from returnn_core_frontend._ops.creation import cast
from returnn_core_frontend._ops.elementwise import safe_log
from returnn_core_frontend._ops.indexing import gather
from returnn_core_frontend._ops.reductions import log_softmax, reduce_sum

__all__ = ["cross_entropy"]


def full_precision(x: Tensor) -> Tensor:
    if x.raw_tensor.itemsize < 4:
        return cast(x, "float32")
    return x


def cross_entropy(*, estimated: Tensor, target: Tensor, axis: Dim, estimated_type: str) -> Tensor:
    """Per position. The target is sparse or a distribution over `axis`."""
    conversions = {"logits": lambda x: log_softmax(x, axis=axis), "log-probs": lambda x: x, "probs": safe_log}
    is_unrelated = without(target.dims, estimated.dims) and without(estimated.dims, (*target.dims, axis))
    if estimated_type == "logits" and (is_unrelated or target.sparse_dim not in (None, axis)):
        raise UserError(
            f"cross_entropy over {axis} got {estimated} and the target {target}. "
            "Make their dims agree, with replace_dim or set_sparse_dim."
        )
    log_probs = choose("estimated_type", estimated_type, conversions)(full_precision(estimated))
    if axis in target.dims and not target.sparse:
        return -reduce_sum(target * log_probs, axis=axis)
    own = [dim for dim in target.dims if has_own_lengths(target, dim)]
    labels = like(target, masked(target, own, 0), target.dims)  # Padding need not hold a valid label.
    loss = -gather(log_probs, indices=labels, axis=axis)
    if estimated_type == "logits" and len(loss.dims) == len(target.dims):
        return with_first(loss, target.dims)
    return loss
