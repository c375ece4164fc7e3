"""SentencePiece's three ways of sampling, drawn from the caller's generator.

The library's own sampling cannot be repeated: it has one seed for all threads, and the same seed gives other pieces in
each process. The tests compare the distributions here with the library's.
"""

import heapq
import math
import re
from abc import ABC, abstractmethod
from bisect import bisect
from collections.abc import Callable, Iterable, Iterator
from itertools import accumulate
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core_datasets_text.word_cache import WordCache

Sampler = Callable[[str, np.random.RandomState], list[int]]

_SPACE = "\u2581"
_UNKNOWN_PENALTY = 10
_MAX_NBEST = 512
_CACHED_WORDS = 1 << 15


def piece_sampler(processor: Any, nbest_size: int, alpha: float) -> Sampler | None:
    """None if these options leave nothing to chance."""
    if not isinstance(nbest_size, int) or nbest_size > _MAX_NBEST:
        raise UserError(f"nbest_size is {nbest_size!r}. Use a whole number up to {_MAX_NBEST}, or -1 for all.")
    if not isinstance(alpha, int | float | np.number) or not math.isfinite(alpha):
        raise UserError(f"alpha is {alpha!r}. Use a number, such as 0.1.")
    from sentencepiece import sentencepiece_model_pb2

    schema: Any = sentencepiece_model_pb2
    model = schema.ModelProto.FromString(processor.serialized_model_proto())
    spec = model.trainer_spec
    if spec.model_type == spec.UNIGRAM:
        if nbest_size < 0:
            return _Unigram(processor, model, alpha)
        if nbest_size > 1:
            return _NBest(processor, model, alpha, nbest_size)
        return None
    if spec.model_type == spec.BPE and not any(piece.type == piece.UNUSED for piece in model.pieces):
        return _MergeDropout(processor, model, alpha)
    raise UserError("enable_sampling needs a unigram model, or a BPE model without unused pieces. Remove the option.")


class _NBest:
    """One of the best segmentations, with a probability in proportion to exp(alpha * its score)."""

    def __init__(self, processor: Any, model: Any, alpha: float, size: int) -> None:
        self._processor, self._size = processor, size
        scores = _piece_scores(model)
        unknown = min(scores.values()) - _UNKNOWN_PENALTY
        self._weights = [alpha * scores.get(piece.piece, unknown) for piece in model.pieces]

    def __call__(self, text: str, random_state: np.random.RandomState) -> list[int]:
        best: list[list[int]] = self._processor.nbest_encode_as_ids(text, self._size) or [[]]
        _, bounds = _bounds([sum(map(self._weights.__getitem__, ids)) for ids in best])
        return best[bisect(bounds, random_state.random_sample())]


class _ByWord(ABC):
    def __init__(self, processor: Any, model: Any, alpha: float) -> None:
        self._processor = processor
        self._alpha = float(alpha)
        self._byte_fallback = model.trainer_spec.byte_fallback
        self._unknown_id = processor.unk_id()
        self._scores = _piece_scores(model)
        self._unknown_score = min(self._scores.values()) - _UNKNOWN_PENALTY
        self._longest = max(map(len, self._scores))
        self._ids = {piece: processor.piece_to_id(piece) for piece in self._scores}
        self._user_defined = {piece.piece for piece in model.pieces if piece.type == piece.USER_DEFINED}
        self._pieces_span_words = any(_SPACE in piece[1:] for piece in self._ids)
        self._prepared = WordCache(self._prepare, _CACHED_WORDS)

    def __call__(self, text: str, random_state: np.random.RandomState) -> list[int]:
        normalised = self._processor.normalize(text)
        words = [normalised] if self._pieces_span_words else re.split(f"(?={_SPACE})", normalised)
        return self._piece_ids(p for word in words if word for p in self._sample(self._prepared[word], random_state))

    @abstractmethod
    def _prepare(self, word: str) -> Any:
        """The part of the work that needs no chance."""

    @abstractmethod
    def _sample(self, prepared: Any, random_state: np.random.RandomState) -> Iterable[str]: ...

    def _piece_ids(self, pieces: Iterable[str]) -> list[int]:
        ids = []
        for piece in pieces:
            if piece in self._ids:
                ids.append(self._ids[piece])
            elif self._byte_fallback:
                ids += [self._processor.piece_to_id(f"<0x{byte:02X}>") for byte in piece.encode()]
            elif ids[-1:] != [self._unknown_id]:  # A run of unknown characters is one label.
                ids.append(self._unknown_id)
        return ids


class _Unigram(_ByWord):
    """Any segmentation, with a probability in proportion to exp(alpha * its score)."""

    def _prepare(self, word: str) -> list[tuple[list[str], list[float]]]:
        """For each position, the pieces that can start there and the bounds between their probabilities."""
        choices, log_totals = [], [0.0] * (len(word) + 1)
        for start in reversed(range(len(word))):
            longer = (word[start:end] for end in range(start + 2, min(start + self._longest, len(word)) + 1))
            pieces = [word[start], *filter(self._scores.__contains__, longer)]
            weights = [
                self._alpha * self._scores.get(p, self._unknown_score) + log_totals[start + len(p)] for p in pieces
            ]
            log_totals[start], bounds = _bounds(weights)
            choices.append((pieces, bounds))
        return choices[::-1]

    def _sample(
        self, prepared: list[tuple[list[str], list[float]]], random_state: np.random.RandomState
    ) -> Iterator[str]:
        position = 0
        while position < len(prepared):
            pieces, bounds = prepared[position]
            piece = pieces[bisect(bounds, random_state.random_sample()) if bounds else 0]
            position += len(piece)
            yield piece


class _MergeDropout(_ByWord):
    """BPE in which each merge, when its turn comes, is left out with probability alpha."""

    def _prepare(self, word: str) -> list[str]:
        whole = sorted((piece for piece in self._user_defined if piece in word), key=len, reverse=True)
        return re.findall("|".join([*map(re.escape, whole), "."]), word, re.S)

    def _sample(self, prepared: list[str], random_state: np.random.RandomState) -> Iterable[str]:
        symbols = [*prepared, ""]  # A symbol that is merged into its left neighbour becomes empty.
        after, before = list(range(1, len(symbols) + 1)), list(range(-1, len(symbols)))
        queue: list[tuple[float, int, str]] = []

        def offer(left: int) -> None:
            if left < 0:
                return
            first, second = symbols[left], symbols[after[left]]
            if second and first + second in self._scores and self._user_defined.isdisjoint((first, second)):
                heapq.heappush(queue, (-self._scores[first + second], left, first + second))

        for left in range(len(prepared)):
            offer(left)
        while queue:
            _, left, merged = heapq.heappop(queue)
            right = after[left]
            if (
                symbols[left]
                and symbols[left] + symbols[right] == merged
                and random_state.random_sample() >= self._alpha
            ):
                symbols[left], symbols[right] = merged, ""
                after[left], before[after[right]] = after[right], left
                offer(before[left])
                offer(left)
        return filter(None, symbols)


def _piece_scores(model: Any) -> dict[str, float]:
    """The pieces that can match text. User-defined ones score so high that they beat any split of themselves."""
    return {
        piece.piece: piece.score if piece.type == piece.NORMAL else 0.1 * (len(piece.piece) - 1)
        for piece in model.pieces
        if piece.type in (piece.NORMAL, piece.USER_DEFINED)
    }


def _bounds(log_weights: list[float]) -> tuple[float, list[float]]:
    """The logarithm of the total weight, and the points that divide [0, 1) in proportion to the weights."""
    top = max(log_weights)
    *sums, total = accumulate(math.exp(weight - top) for weight in log_weights)
    return top + math.log(total), [value / total for value in sums]
