"""Finding a fixed list of tags in a member once, so that epochs are joined by array work."""

from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from returnn_core import Dataset
from returnn_core.kit import Corpus, Epoch, Indices, error_context, examples, log


class TagMap:
    """From the rows of `wanted` to the sequences of `member` that have the same tags."""

    def __init__(self, wanted: Corpus, member: Dataset) -> None:
        self.wanted, self.member = wanted, member

    def follow(self, number: int, rows: Indices) -> Epoch:
        """The member's epoch with the sequences of these rows. The tags of other rows may be missing."""
        if self.member.corpus is None:
            return self.member.epoch(number, seq_list=self.wanted.tags_at(rows))
        indices = rows if self._found is None else self._found[rows]
        if len(indices) and indices.min() < 0:
            with error_context(repr(self.member.name)):
                indices = self.member.corpus.find(self.wanted.tags_at(rows))  # Raises, and says which and why.
        return self.member.epoch(number, seq_order=indices)

    def usable(self) -> NDArray[np.bool_]:
        """False for the rows whose tag the member is known to lack, or to store twice."""
        if self._found is None:
            return np.ones(len(self.wanted), bool)
        return self._found >= 0

    def warn_of_missing(self) -> None:
        rows = np.flatnonzero(~self.usable())
        if len(rows):
            log.warning(
                "Dataset %r lacks %d of the %d tags, or stores them twice, such as %s. An epoch that needs one fails.",
                self.member.name, len(rows), len(self.wanted), examples(self.wanted.tags_at(rows[:3])),
            )  # fmt: skip

    @cached_property
    def _found(self) -> Indices | None:
        """The corpus index of each row, -1 if there is not exactly one. None if there is nothing to translate."""
        corpus, wanted = self.member.corpus, self.wanted
        if corpus is None or corpus is wanted:
            return None
        if len(corpus) == len(wanted) and corpus.tags == wanted.tags and not corpus.repeats:
            return None
        found = corpus.lookup(wanted.tags)
        if corpus.repeats:
            found[np.isin(found, [indices[-1] for indices in corpus.repeats.values()])] = -1
        return found
