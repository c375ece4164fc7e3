"""The CTC loss, and the best alignment of given labels."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F

from returnn_core import Dim, Tensor, UserError
from returnn_core.kit import to_device
from returnn_core_frontend._ops.common import expanded, like, masked, union, wrap
from returnn_core_frontend._ops.creation import feature_axis
from returnn_core_frontend._ops.losses import full_precision
from returnn_core_frontend._ops.reductions import log_softmax

__all__ = ["ctc_best_path", "ctc_loss"]

_IMPOSSIBLE = -1e30  # Finite, so that gradients stay defined.


def checked_blank(index: int, classes: Dim) -> int:
    """A negative index counts from the end."""
    count = classes.get_dim_value()
    if not -count <= index < count:
        raise UserError(f"blank_index={index} lies outside of {classes}. Give the logits a class for the blank.")
    return index % count


class _Problem(NamedTuple):
    """The raw inputs, with all batch dims in one axis."""

    scores: Any  # [time, batch, class]
    labels: Any  # [batch, label]
    frames: Any  # The lengths of these two, on the CPU.
    lengths: Any
    blank: int


def _flatten(
    logits: Tensor, is_normalized: bool, targets: Tensor, time: Dim, label_dim: Dim, blank_index: int
) -> tuple[_Problem, tuple[Dim, ...], torch.Size]:
    """The problem, the batch dims and their sizes."""
    classes = feature_axis(logits, None, "CTC")
    batch = union(logits.remaining_dims((time, classes)), targets.remaining_dims(label_dim))
    logits = full_precision(like(logits, masked(logits, (time,), 0), logits.dims))
    log_probs = logits if is_normalized else log_softmax(logits, axis=classes)
    scores = expanded(log_probs, (time, *batch, classes), targets)
    shape = scores.shape[1:-1]
    scores = scores.reshape(len(scores), math.prod(shape), scores.shape[-1])
    labels = expanded(wrap(masked(targets, (label_dim,), 0), targets.dims), (*batch, label_dim), logits)
    labels = to_device(labels.reshape(math.prod(shape), labels.shape[-1]), scores.device).long()
    frames, lengths = (
        expanded(dim.get_size_tensor(), batch, logits, targets).reshape(-1).long() for dim in (time, label_dim)
    )
    return _Problem(scores, labels, frames, lengths, checked_blank(blank_index, classes)), batch, shape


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
    problem, batch, shape = _flatten(
        logits, logits_normalized, targets, input_spatial_dim, targets_spatial_dim, blank_index
    )
    if max_approx or not label_loop or not problem.scores.numel():  # torch lacks these.
        loss = _Lattice(problem, label_loop).loss(torch.amax if max_approx else torch.logsumexp)
    else:
        scores, labels, frames, lengths, blank = problem
        # As lists, the lengths do not travel to the device and back.
        loss = F.ctc_loss(scores, labels, frames.tolist(), lengths.tolist(), blank, "none", zero_infinity=True)
    return wrap(loss.reshape(shape), batch)


def ctc_best_path(
    *,
    logits: Tensor,
    logits_normalized: bool = False,
    targets: Tensor,
    input_spatial_dim: Dim,
    targets_spatial_dim: Dim,
    blank_index: int,
    label_loop: bool = True,
) -> Tensor:
    """The likeliest alignment of `targets`: a label or the blank for each frame. All blanks where none exists.

    Without `label_loop` each label takes one frame, and equal neighbours need no blank between them.
    """
    with torch.no_grad():
        problem, batch, shape = _flatten(
            logits, logits_normalized, targets, input_spatial_dim, targets_spatial_dim, blank_index
        )
        path = _Lattice(problem, label_loop).best_path()
    return wrap(path.reshape(len(path), *shape).int(), (input_spatial_dim, *batch), logits.feature_dim)


class _Lattice:
    """The states are blank, label, blank, ..., blank. A path stays in its state, or goes on by one or by two."""

    def __init__(self, problem: _Problem, label_loop: bool) -> None:
        scores, labels, frames, lengths, self.blank = problem
        self.frames = to_device(frames, scores.device)
        self.last_state = 2 * to_device(lengths, scores.device)
        self.states = labels.new_full((len(labels), 2 * labels.shape[1] + 1), self.blank)
        self.states[:, 1::2] = labels
        self.emitted = scores.gather(2, self.states.expand(len(scores), -1, -1))
        numbers = torch.arange(self.states.shape[1], device=scores.device)
        is_label = numbers % 2 == 1
        self.may_stay = ~is_label | label_loop
        self.may_skip = is_label & ((self.states != self.states.roll(2, 1)) | (not label_loop))
        self.paths = scores.new_zeros(self.states.shape).masked_fill(numbers > 0, _IMPOSSIBLE)

    def _advance(self, join: Any) -> Iterator[Any]:
        """Updates `paths` frame by frame. Yields the scores of arriving from 0, 1 and 2 states back."""
        for time, emitted in enumerate(self.emitted):
            earlier = F.pad(self.paths, (2, 0), value=_IMPOSSIBLE)
            stay = self.paths.where(self.may_stay, _IMPOSSIBLE)
            skip = earlier[:, :-2].where(self.may_skip, _IMPOSSIBLE)
            ways = torch.stack([stay, earlier[:, 1:-1], skip])
            self.paths = torch.where((time < self.frames)[:, None], join(ways, 0) + emitted, self.paths)
            yield ways

    def _ends(self) -> Any:
        """The scores of ending in the last blank, and in the last label."""
        places = torch.stack([self.last_state + 1, self.last_state], 1)
        return F.pad(self.paths, (1, 0), value=_IMPOSSIBLE).gather(1, places)

    def loss(self, join: Any) -> Any:
        for _ in self._advance(join):
            pass
        total = join(self._ends(), 1)
        return -total.where(total > _IMPOSSIBLE / 2, 0)

    def best_path(self) -> Any:
        """[time, batch]"""
        steps = [ways.argmax(0).byte() for ways in self._advance(torch.amax)]
        best, back = self._ends().max(1)
        frames = self.frames.where(best > _IMPOSSIBLE / 2, 0)
        state = (self.last_state - back).clamp_min(0)[:, None]
        path = self.states.new_full(self.emitted.shape[:2], self.blank)
        for time in reversed(range(len(steps))):
            path[time] = self.states.gather(1, state)[:, 0].where(time < frames, self.blank)
            state = state - steps[time].gather(1, state) * (time < frames)[:, None]
        return path
