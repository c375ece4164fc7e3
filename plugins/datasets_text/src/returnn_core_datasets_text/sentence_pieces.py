"""Subwords from a SentencePiece model."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import Array, FilePath, error_context, read_bytes
from returnn_core_datasets_text.lattice import Speller
from returnn_core_datasets_text.piece_sampling import piece_sampler

MAX_MODEL_BYTES = 256 << 20
_TEXTS_PER_THREAD = 64  # Fewer do not pay for starting a thread.


class SentencePieces(Vocabulary):
    """The options are those of `sentencepiece.SentencePieceProcessor`. Special labels come from the model."""

    def __init__(
        self,
        *,
        model_file: FilePath | None = None,
        model_proto: bytes | None = None,
        add_bos: bool = False,
        add_eos: bool = False,
        reverse: bool = False,
        enable_sampling: bool = False,
        nbest_size: int = -1,
        alpha: float = 0.1,
        control_symbols: Mapping[str, str | int] | None = None,
        user_defined_symbols: Mapping[str, str | int] | None = None,
        # These three have no bearing on the ids of one text.
        out_type: Any = None,
        emit_unk_piece: bool = False,
        num_threads: int = -1,
    ) -> None:
        if (model_file is None) == (model_proto is None):
            raise UserError("SentencePieces needs either model_file or model_proto. Give exactly one of them.")
        origin = str(model_file or "model_proto")
        if model_file:
            model_proto = read_bytes(model_file, MAX_MODEL_BYTES)
        self.sp = _load(model_proto or b"", origin)
        super().__init__(
            labels=self.sp.id_to_piece(list(range(self.sp.get_piece_size()))),
            unknown_label=self.sp.unk_id(),
            bos_label=self.sp.bos_id(),
            eos_label=self.sp.eos_id(),
            pad_label=self.sp.pad_id(),
            control_symbols=control_symbols,
            user_defined_symbols=user_defined_symbols,
        )
        self._origin = origin
        self._sampler = None
        if enable_sampling:
            with error_context(origin):
                self._sampler = piece_sampler(self.sp, nbest_size, alpha)
        self.is_random = self._sampler is not None
        self._reverse = bool(reverse)
        self._before = self._marker(add_bos, "add_bos", self.bos_label_id)
        self._after = self._marker(add_eos, "add_eos", self.eos_label_id)

    def encode(self, text: str, random_state: np.random.RandomState | None = None) -> list[int]:
        ids = self._sampler(text, random_state or self._random_state) if self._sampler else self.sp.encode(text)
        if self._reverse:
            ids = ids[::-1]
        return [*self._before, *ids, *self._after]

    def encode_many(self, texts: Sequence[str], threads: int = 1) -> list[Array]:
        """The ids of each text without sampling, from one call that leaves the interpreter free for other threads."""
        if not texts:
            return []
        arrays: list[Array] = self.sp.encode_as_numpy(
            list(texts),
            add_bos=bool(self._before),
            add_eos=bool(self._after),
            reverse=self._reverse,
            num_threads=max(1, min(threads, len(texts) // _TEXTS_PER_THREAD)),
        )
        return arrays

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return [self.labels[index] for index in self.encode(text, random_state)]

    def segmentations(self, word: str) -> Iterator[list[str]]:
        """Every way to write `word`, once normalised, with the model's ordinary pieces."""
        return self._speller.spellings(self.sp.normalize(word))

    def _marker(self, wanted: bool, option: str, index: int | None) -> list[int]:
        if not wanted:
            return []
        if index is None:
            raise UserError(f"{self._origin} has no piece for {option}. Remove the option.")
        return [index]

    @cached_property
    def _speller(self) -> Speller:
        special = (self.sp.is_control, self.sp.is_unknown, self.sp.is_unused, self.sp.is_byte)
        return Speller(label for index, label in enumerate(self.labels) if not any(test(index) for test in special))


def _load(model: bytes, origin: str) -> Any:
    import sentencepiece

    processor = sentencepiece.SentencePieceProcessor()
    try:
        processor.load_from_serialized_proto(model)
    except (RuntimeError, OSError, TypeError, ValueError):
        raise UserError(
            f"{origin} is damaged or not a SentencePiece model. Name the .model file that its trainer wrote."
        ) from None
    return processor
