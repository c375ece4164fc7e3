"""Steps beams of states from all over a lexicon with every label, as a search does in each frame."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.workloads import job

_LABELS = range(1, 28)
_STATES_PER_STEP = 512  # 32 sequences with a beam of 16.
_STEPS = 200

Step = Callable[[Any], tuple[Any, Any, Any]]  # From states to next states, outputs and weights.


def with_tensors(path: str) -> tuple[int, Step, float]:
    import torch

    from returnn_core_fst import Fst

    torch.set_num_threads(1)
    labels = torch.tensor(_LABELS)
    clock = job.Clock()
    fst = Fst.read(path)
    return fst.num_states, lambda states: fst.transition_all(states, labels), clock.read()["cpu"]


def with_kaldifst(path: str) -> tuple[int, Step, float]:
    """It has no matcher, so the best loop visits each state's arcs once for all labels."""
    import kaldifst

    clock = job.Clock()
    fst = kaldifst.StdVectorFst.read(path)
    for state in range(fst.num_states):
        for arc in kaldifst.ArcIterator(fst, state):
            _ = arc.ilabel, arc.olabel, arc.weight.value, arc.nextstate

    def step(states: Any) -> tuple[Any, Any, Any]:
        shape = len(states), len(_LABELS)
        next_states = np.full(shape, -1, np.int32)
        outputs = np.full(shape, -1, np.int32)
        weights = np.full(shape, -math.inf, np.float32)
        for row, state in enumerate(states.tolist()):
            for arc in kaldifst.ArcIterator(fst, state):
                cell = row, arc.ilabel - 1
                next_states[cell], outputs[cell], weights[cell] = arc.nextstate, arc.olabel, arc.weight.value
        return next_states, outputs, weights

    return fst.num_states, step, clock.read()["cpu"]


def main(data: list[str], **_: Any) -> None:
    read = with_tensors if job.is_ours() else with_kaldifst
    num_states, step, reading = read(f"{data[0]}/lexicon.fst")
    beams = np.random.default_rng(0).integers(num_states, size=(_STEPS, _STATES_PER_STEP))
    clock = job.Clock()
    results = [step(states) for states in beams]
    seconds = clock.read()["cpu"]
    answers = job.Digest()
    for result in results:
        for part in result:
            answers.add_array(np.asarray(part))
    job.report(transitions=beams.size * len(_LABELS) / seconds / 1e6, reading=reading, answers=str(answers))


if __name__ == "__main__":
    main(**job.parameters())
