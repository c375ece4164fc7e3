"""Cross entropy and CTC."""

import math
from typing import Any

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import choose, expanded, like, masked, union, without, wrap
from returnn_core_frontend._ops.creation import cast, feature_axis
from returnn_core_frontend._ops.elementwise import safe_log
from returnn_core_frontend._ops.indexing import gather
from returnn_core_frontend._ops.reductions import log_softmax, reduce_sum

__all__ = ["cross_entropy", "ctc_loss"]


def _full_precision(x: Tensor) -> Tensor:
    return cast(x, "float32") if x.raw_tensor.itemsize < 4 else x


def cross_entropy(*, estimated: Tensor, target: Tensor, axis: Dim, estimated_type: str) -> Tensor:
    """Per position. The target is sparse or a distribution over `axis`."""
    conversions = {"logits": lambda x: log_softmax(x, axis=axis), "log-probs": lambda x: x, "probs": safe_log}
    is_unrelated = without(target.dims, estimated.dims) and without(estimated.dims, (*target.dims, axis))
    if estimated_type == "logits" and (is_unrelated or target.sparse_dim not in (None, axis)):
        raise UserError(
            f"cross_entropy over {axis} got {estimated} and the target {target}. "
            "Make their dims agree, with replace_dim or set_sparse_dim."
        )
    log_probs = choose("estimated_type", estimated_type, conversions)(_full_precision(estimated))
    if axis in target.dims and not target.sparse:
        return -reduce_sum(target * log_probs, axis=axis)
    own = [dim for dim in target.dims if dim.need_masking() and set(dim.get_size_tensor().dims) <= target.dims_set]
    labels = like(target, masked(target, own, 0), target.dims)  # Padding need not hold a valid label.
    return -gather(log_probs, indices=labels, axis=axis)


def checked_blank(index: int, classes: Dim) -> int:
    """A negative index counts from the end."""
    count = classes.get_dim_value()
    if not -count <= index < count:
        raise UserError(f"blank_index={index} lies outside of {classes}. Give the logits a class for the blank.")
    return index % count


def ctc_loss(
    *,
    logits: Tensor,
    logits_normalized: bool = False,
    targets: Tensor,
    input_spatial_dim: Dim,
    targets_spatial_dim: Dim,
    blank_index: int,
    max_approx: bool = False,
    use_native_op: bool | None = None,
    label_loop: bool = True,
) -> Tensor:
    """The negative log-likelihood per sequence; 0 where no alignment exists. `use_native_op` changes no result."""
    classes = feature_axis(logits, None, "ctc_loss")
    batch = union(logits.remaining_dims((input_spatial_dim, classes)), targets.remaining_dims(targets_spatial_dim))
    logits = _full_precision(like(logits, masked(logits, (input_spatial_dim,), 0), logits.dims))
    scores = expanded(
        logits if logits_normalized else log_softmax(logits, axis=classes),
        (input_spatial_dim, *batch, classes),
        targets,
    )
    shape = scores.shape[1:-1]
    scores = scores.reshape(len(scores), math.prod(shape), scores.shape[-1])
    labels = expanded(
        like(targets, masked(targets, (targets_spatial_dim,), 0), targets.dims), (*batch, targets_spatial_dim), logits
    )
    labels = labels.reshape(math.prod(shape), labels.shape[-1]).to(scores.device, torch.int64)
    frames, lengths = (
        expanded(dim.get_size_tensor(), batch, logits, targets).reshape(-1).long()
        for dim in (input_spatial_dim, targets_spatial_dim)
    )
    blank_index = checked_blank(blank_index, classes)
    if max_approx or not label_loop or not len(scores):
        loss = _ctc_by_recursion(scores, labels, frames, lengths, blank_index, max_approx, label_loop)
    else:
        loss = F.ctc_loss(scores, labels, frames, lengths, blank_index, reduction="none", zero_infinity=True)
    return wrap(loss.reshape(shape), batch)


def _ctc_by_recursion(
    scores: Any, labels: Any, frames: Any, lengths: Any, blank: int, max_approx: bool, label_loop: bool
) -> Any:
    """For the variants that torch lacks. The states are blank, label, blank, ..., blank."""
    impossible = -1e30  # Finite, so that gradients stay defined.
    frames, lengths = frames.to(scores.device), lengths.to(scores.device)
    states = labels.new_full((len(labels), 2 * labels.shape[1] + 1), blank)
    states[:, 1::2] = labels
    is_label = torch.arange(states.shape[1], device=scores.device) % 2 == 1
    may_stay = ~is_label | label_loop
    may_skip = is_label & ((states != states.roll(2, 1)) | (not label_loop))
    join = torch.amax if max_approx else torch.logsumexp
    paths = scores.new_full(states.shape, impossible)
    paths[:, 0] = 0
    for time, emitted in enumerate(scores.gather(2, states.expand(len(scores), -1, -1))):
        earlier = F.pad(paths, (2, 0), value=impossible)
        ways = [paths.where(may_stay, impossible), earlier[:, 1:-1], earlier[:, :-2].where(may_skip, impossible)]
        paths = torch.where((time < frames)[:, None], join(torch.stack(ways), 0) + emitted, paths)
    ends = F.pad(paths, (1, 0), value=impossible).gather(1, torch.stack([2 * lengths, 2 * lengths + 1], 1))
    total = join(ends, 1)
    return -total.where(total > impossible / 2, 0)
