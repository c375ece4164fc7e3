"""From text to phonemes, with silence and repetitions drawn at random."""

import numbers
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import Array, FilePath, error_context, whole_number
from returnn_core_datasets_text.lexicon import Pronunciations, read_lexicon


class PhoneSeqGenerator(Vocabulary):
    """A vocabulary of phonemes that spells words with a Bliss lexicon. Its options are LmDataset's `phone_info`.

    The options that start with `add_` are chances. `repetition` is the chance that a state comes once more.
    """

    is_random = True

    def __init__(
        self,
        *,
        lexicon_file: FilePath,
        phoneme_vocab_file: FilePath | None = None,
        allo_num_states: int = 3,
        allo_context_len: int = 1,  # Has a bearing only with state tying.
        state_tying_file: FilePath | None = None,
        add_silence_beginning: float = 0.1,
        add_silence_between_words: float = 0.1,
        add_silence_end: float = 0.1,
        repetition: float = 0.9,
        silence_repetition: float = 0.95,
        silence_lemma_orth: str = "[SILENCE]",
        extra_begin_lemma: Mapping[str, Any] | None = None,
        add_extra_begin_lemma: float = 1.0,
        extra_end_lemma: Mapping[str, Any] | None = None,
        add_extra_end_lemma: float = 1.0,
        phon_pick_strategy: str = "random",
    ) -> None:
        if state_tying_file:
            raise UserError("The option 'state_tying_file' is not supported. Remove it to get phonemes as labels.")
        if phon_pick_strategy not in ("random", "first"):
            raise UserError(f"phon_pick_strategy is {phon_pick_strategy!r}. Use 'random' or 'first'.")
        self._picks_first = phon_pick_strategy == "first"
        self._num_states = whole_number(allo_num_states, "allo_num_states", 1)
        self._repetition = _chance(repetition, "repetition")
        self._silence_repetition = _chance(silence_repetition, "silence_repetition")
        if 1 in (repetition, silence_repetition):
            raise UserError("A repetition or silence_repetition of 1 would never end. Use a number below 1.")

        lexicon = read_lexicon(lexicon_file)
        self._lexicon_file = lexicon_file
        self._words = lexicon.words
        if phoneme_vocab_file:
            super().__init__(phoneme_vocab_file, unknown_label=None)
        else:
            with error_context(f"The phonemes of {lexicon_file}"):
                super().__init__(labels=lexicon.phonemes, unknown_label=None)
            self._origin = f"the phonemes of {lexicon_file}"
        silence = lexicon.words.get(silence_lemma_orth)
        if not silence or not silence[0]:
            raise UserError(
                f"{lexicon_file} has no pronunciation for {silence_lemma_orth!r}. Set silence_lemma_orth to the "
                "lexicon's word for silence."
            )
        self._silence_phoneme = silence[0][0]

        # Each of these is a list of lemmas with their chances.
        self._between = [(silence, _chance(add_silence_between_words, "add_silence_between_words"))]
        self._before = [(silence, _chance(add_silence_beginning, "add_silence_beginning"))]
        self._after = [(silence, _chance(add_silence_end, "add_silence_end"))]
        if extra_begin_lemma:
            lemma = self._extra_lemma(extra_begin_lemma, "extra_begin_lemma")
            self._before.insert(0, (lemma, _chance(add_extra_begin_lemma, "add_extra_begin_lemma")))
        if extra_end_lemma:
            lemma = self._extra_lemma(extra_end_lemma, "extra_end_lemma")
            self._after.append((lemma, _chance(add_extra_end_lemma, "add_extra_end_lemma")))

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        states = []
        for phoneme in self._phonemes(text, random_state):
            if phoneme == self._silence_phoneme:
                states.append((phoneme, self._silence_repetition))
            else:
                states += [(phoneme, self._repetition)] * self._num_states
        counts = random_state.geometric([1 - repetition for _, repetition in states]).tolist()
        labels = []
        for (phoneme, _), count in zip(states, counts, strict=True):
            labels += [phoneme] * count
        return labels

    def random_seed(self, seed: int) -> None:
        """Seed the draws of `generate_seq` and `orth_to_phones`."""
        self.set_random_seed(seed % 2**32)

    def generate_seq(self, orth: str) -> list[str]:
        """The phoneme of each frame."""
        return list(self.split(orth, self._random_state))

    def orth_to_phones(self, orth: str) -> str:
        """The phonemes with spaces between them, without states and repetitions."""
        return " ".join(self._phonemes(orth, self._random_state))

    def seq_to_class_idxs(self, phones: Sequence[str], dtype: str | None = None) -> Array:
        """The ids of what `generate_seq` gave, as int32 by default."""
        return np.array(self.get_seq_indices(phones), dtype or "int32")

    def get_class_labels(self) -> list[str]:
        """The phonemes, in the order of their ids."""
        return self.labels

    def _phonemes(self, text: str, random: np.random.RandomState) -> Iterator[str]:
        lemmas = list(self._before)
        for position, lemma in enumerate(self._lemmas(text.split())):
            if position:
                lemmas += self._between
            lemmas.append((lemma, 1.0))
        lemmas += self._after
        for pronunciations, chance in lemmas:
            if chance < 1 and random.random_sample() >= chance:
                continue
            if self._picks_first or len(pronunciations) == 1:
                yield from pronunciations[0]
            else:
                yield from pronunciations[random.randint(len(pronunciations))]

    def _lemmas(self, words: list[str]) -> Iterator[Pronunciations]:
        for word in words:
            if self._words.get(word):
                yield self._words[word]
            elif "/" in word:
                yield from self._lemmas(word.split("/"))
            elif "-" in word:
                yield from self._lemmas(word.split("-"))
            else:
                raise UserError(f"{word!r} has no pronunciation in {self._lexicon_file}. Add one.")

    def _extra_lemma(self, lemma: Any, option: str) -> Pronunciations:
        try:
            pronunciations = [entry["phon"].split() for entry in lemma["phons"]]
        except (KeyError, TypeError, AttributeError):
            pronunciations = []
        if not pronunciations:
            raise UserError(f"{option} is {lemma!r:.80}. Write it as {{'phons': [{{'phon': 'P1 P2'}}]}}.")
        with error_context(option):
            for phonemes in pronunciations:
                self.get_seq_indices(phonemes)
        return pronunciations


def _chance(value: object, option: str) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise UserError(f"{option} is {value!r:.60}. Use a chance from 0 to 1.")
    return float(value)
