"""All the ways to spell a word with the labels of a vocabulary, as a graph with one step per character."""

from collections.abc import Iterable, Iterator
from typing import TypeAlias

# A state of the search is one of:
#   a list of steps, each with the piece that it closes (if any) and the next state; some of them lead to an end;
#   the last piece, at the end of the word;
#   a dead end, as the number of states that a plain depth-first search visits before it gives up there.
State: TypeAlias = "list[tuple[str | None, State]] | str | int"

MAX_DEAD_END = 1 << 20  # The true number can be exponential in the length of the word.


class Speller:
    """Pieces before the last are written with `suffix`. Each word starts with `prefix`."""

    def __init__(self, labels: Iterable[str], suffix: str = "", prefix: str = "") -> None:
        self._labels = frozenset(labels)
        self._suffix = suffix
        self._prefix = prefix
        self._finals = {label for label in self._labels if not (suffix and label.endswith(suffix))}
        stems = {label.removesuffix(suffix) for label in self._labels}
        self._beginnings = {stem[:end] for stem in stems for end in range(1, len(stem) + 1)}

    def lattice(self, word: str) -> State:
        """The first state. Equal states are shared, so time and size are linear in the length of the word."""
        text = self._prefix + word
        levels, starts = [], {0}  # A state is a position and the start of the piece that is open there.
        for position in range(len(self._prefix), len(text)):
            levels.append({start: self._steps(text, start, position) for start in starts})
            starts = {start for steps in levels[-1].values() for _, start in steps}
        states: dict[int, State] = {start: text[start:] if text[start:] in self._finals else 0 for start in starts}
        for level in reversed(levels):
            states = {start: _state([(piece, states[to]) for piece, to in steps]) for start, steps in level.items()}
        return states[0]

    def spellings(self, word: str) -> Iterator[list[str]]:
        """Every segmentation of `word`, longer first pieces first."""
        pending: list[tuple[list[str], State]] = [([], self.lattice(word))]
        while pending:
            pieces, state = pending.pop()
            if isinstance(state, str):
                yield [*pieces, state]
            elif isinstance(state, list):
                pending += [(pieces if piece is None else [*pieces, piece], following) for piece, following in state]

    def _steps(self, text: str, start: int, position: int) -> list[tuple[str | None, int]]:
        """Cut before the character at `position`, or grow the open piece by it. The order decides what is sampled."""
        steps: list[tuple[str | None, int]] = []
        closed = text[start:position] + self._suffix
        if closed in self._labels and text[position] in self._beginnings:
            steps.append((closed, position))
        if text[start : position + 1] in self._beginnings:
            steps.append((None, start))
        return steps


def _state(steps: list[tuple[str | None, State]]) -> State:
    dead_ends = [following for _, following in steps if isinstance(following, int)]
    if len(dead_ends) < len(steps):
        return steps
    return min(1 + sum(dead_ends), MAX_DEAD_END)
