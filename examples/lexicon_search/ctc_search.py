"""A CTC prefix beam search that is held to a lexicon."""

import math
from dataclasses import dataclass

import numpy as np
import torch

from returnn_core_fst import Fst


@dataclass
class Hypothesis:
    """All alignments of one label sequence. The scores are log probabilities."""

    state: int
    outputs: tuple[int, ...] = ()
    cost: float = 0.0  # Of the path through the lexicon.
    ending_in_blank: float = -math.inf
    ending_in_label: float = -math.inf

    @property
    def acoustic_score(self) -> float:
        return float(np.logaddexp(self.ending_in_blank, self.ending_in_label))


Beam = dict[tuple[int, ...], Hypothesis]  # By label sequence.


class LexiconSearch:
    """For a lexicon from `returnn-core make-lexicon`, and a model whose last class, after `labels`, is the blank."""

    def __init__(self, lexicon: Fst, labels: list[str], beam_size: int = 8) -> None:
        self.lexicon = lexicon
        self.beam_size = beam_size
        self.inputs = lexicon.label_map(labels)
        self.space = lexicon.label_map([" "])

    def __call__(self, log_probs: torch.Tensor) -> list[str]:
        """The best words for one recording's (frames, classes). There are none if the beam ends within words."""
        beam: Beam = {(): Hypothesis(self.lexicon.start, ending_in_blank=0.0)}
        for frame in log_probs.tolist():
            ranked = sorted(beam.items(), key=lambda item: item[1].cost - item[1].acoustic_score)
            beam = self._advance(dict(ranked[: self.beam_size]), frame)
        return self._best_complete(list(beam.values()))

    def _advance(self, beam: Beam, frame: list[float]) -> Beam:
        # A blank, or the last label again, leaves the label sequence as it is, and so does not step the lexicon.
        advanced: Beam = {}
        for labels, old in beam.items():
            repeated = old.ending_in_label + frame[labels[-1]] if labels else -math.inf
            advanced[labels] = Hypothesis(old.state, old.outputs, old.cost, old.acoustic_score + frame[-1], repeated)

        parents = list(beam.items())
        step = self.lexicon.transition_all([old.state for old in beam.values()], self.inputs)
        states, outputs, weights = (part.tolist() for part in step)
        for row, label in (step.states >= 0).nonzero().tolist():
            labels, old = parents[row]
            longer = Hypothesis(states[row][label], (*old.outputs, outputs[row][label]), old.cost + weights[row][label])
            new = advanced.setdefault((*labels, label), longer)
            # A label that comes twice needs a blank in between.
            before = old.ending_in_blank if labels[-1:] == (label,) else old.acoustic_score
            new.ending_in_label = float(np.logaddexp(new.ending_in_label, before + frame[label]))
        return advanced

    def _best_complete(self, hypotheses: list[Hypothesis]) -> list[str]:
        # The end of the recording ends the last word, as a space does.
        step = self.lexicon.transition([hypothesis.state for hypothesis in hypotheses], self.space)
        scores = torch.tensor([hypothesis.acoustic_score - hypothesis.cost for hypothesis in hypotheses])
        scores -= step.weights + self.lexicon.final_weights(step.states)
        scores[step.states < 0] = -math.inf
        best = int(scores.argmax())
        if scores[best] == -math.inf:
            return []
        return self.lexicon.words([*hypotheses[best].outputs, int(step.outputs[best])])
