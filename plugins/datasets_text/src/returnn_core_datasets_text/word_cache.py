"""A bounded memory of what was worked out for each word."""

from collections.abc import Callable
from typing import Any, TypeVar

_Value = TypeVar("_Value")
_LONGEST_WORD = 48


class WordCache(dict[str, _Value]):
    """`cache[word]` is `compute(word)`. Unlike `functools.lru_cache`, it can be pickled along with its owner."""

    def __init__(self, compute: Callable[[str], _Value], max_words: int) -> None:
        self._compute, self._max_words = compute, max_words

    def __missing__(self, word: str) -> _Value:
        value = self._compute(word)
        if len(word) <= _LONGEST_WORD:
            if len(self) >= self._max_words:
                self.clear()  # Frequent words are back at once, and threads need no lock for this.
            self[word] = value
        return value

    def __reduce__(self) -> tuple[Any, ...]:
        return WordCache, (self._compute, self._max_words)
