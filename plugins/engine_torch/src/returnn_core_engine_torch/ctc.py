"""Greedy CTC decoding for plain torch steps."""

from collections.abc import Sequence

import torch

from returnn_core import UserError


def ctc_greedy(scores: torch.Tensor, lengths: torch.Tensor | Sequence[int], *, blank: int) -> list[list[int]]:
    """Each sequence's labels: the best one of each frame, with repeats merged and blanks removed.

    `scores` are logits or log probabilities of the shape (batch, time, classes), and `lengths` count their frames.
    """
    frames = torch.as_tensor(lengths).tolist()
    if scores.ndim != 3 or len(scores) != len(frames) or max(frames, default=0) > scores.shape[1]:
        raise UserError(
            f"ctc_greedy got scores of the shape {tuple(scores.shape)} and the lengths {frames}. "
            "Pass (batch, time, classes), and the lengths after any downsampling."
        )
    num_classes = scores.shape[2]
    if not -num_classes <= blank < num_classes:
        raise UserError(f"ctc_greedy got the blank {blank}, but the scores have {num_classes} classes.")
    best = scores.argmax(-1).cpu()
    kept = best != blank % num_classes
    kept[:, 1:] &= best[:, 1:] != best[:, :-1]
    return [best[row, :length][kept[row, :length]].tolist() for row, length in enumerate(frames)]
