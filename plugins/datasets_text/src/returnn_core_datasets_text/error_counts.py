"""Counting the edits between references and hypotheses."""

from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from typing import Any

import attrs
from rapidfuzz.distance import Levenshtein

from returnn_core import UserError
from returnn_core.kit import examples, log


@attrs.frozen
class ErrorCounts:
    """The fewest edits that turn references into hypotheses. Counts add up: `sum(counts, ErrorCounts())`."""

    substitutions: int = 0
    deletions: int = 0
    insertions: int = 0
    reference_length: int = 0

    @property
    def errors(self) -> int:
        """The edit distance."""
        return self.substitutions + self.deletions + self.insertions

    @property
    def percent(self) -> float:
        """The errors per hundred reference tokens. Raises a UserError if there are no such tokens."""
        if not self.reference_length:
            raise UserError("All references are empty, so there is no error rate. Check the references.")
        return 100 * self.errors / self.reference_length

    def __add__(self, other: "ErrorCounts") -> "ErrorCounts":
        return ErrorCounts(
            self.substitutions + other.substitutions,
            self.deletions + other.deletions,
            self.insertions + other.insertions,
            self.reference_length + other.reference_length,
        )


def count_errors(reference: Any, hypothesis: Any, *, characters: bool = False) -> ErrorCounts:
    """The errors in one hypothesis. Each side is a text, or a list, array or tensor of labels without padding.

    A text is split into words at spaces. With `characters`, it is split into characters, with one space between words.
    """
    wanted = _tokens(reference, characters)
    found = _tokens(hypothesis, characters)
    # The library compares hashes, which may be equal for unequal tokens.
    ids = {token: index for index, token in enumerate({*wanted, *found})}
    edits = Levenshtein.editops([ids[token] for token in wanted], [ids[token] for token in found])
    kinds = Counter(edit.tag for edit in edits)
    return ErrorCounts(kinds["replace"], kinds["delete"], kinds["insert"], len(wanted))


def compare_texts(
    references: Mapping[str, str], hypotheses: Mapping[str, str], *, expect_full: bool = False
) -> ErrorCounts:
    """The word errors over all tags of `references`. Each of these needs a hypothesis.

    A hypothesis without a reference is left out with a warning, or is an error with `expect_full`.
    """
    missing = [tag for tag in references if tag not in hypotheses]
    if missing:
        remedy = "Add them, with an empty text if need be."
        if len(missing) == len(references):
            remedy = "Check that both are of the same data, and spell their tags alike."
        raise UserError(
            f"{len(missing)} of {len(references)} references have no hypothesis: {examples(missing)}. "
            f"The hypotheses have tags such as {examples(hypotheses)}. {remedy}"
        )
    extra = [tag for tag in hypotheses if tag not in references]
    problem = f"{len(extra)} of {len(hypotheses)} hypotheses have no reference: {examples(extra)}."
    if extra and expect_full:
        raise UserError(f"{problem} Add their references.")
    if extra:
        log.warning("%s They are left out.", problem)
    return sum((count_errors(text, hypotheses[tag]) for tag, text in references.items()), ErrorCounts())


def _tokens(sequence: Any, characters: bool) -> Sequence[Hashable]:
    if isinstance(sequence, str):
        words = [word for word in sequence.split(" ") if word]
        if characters:
            return " ".join(words)
        return words
    if hasattr(sequence, "tolist"):  # The elements of a tensor would compare by identity.
        sequence = sequence.tolist()
    return list(sequence)
