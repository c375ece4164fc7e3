"""Subwords from a SentencePiece model."""

from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import FilePath, error_context, read_bytes
from returnn_core_datasets_text.lattice import Speller
from returnn_core_datasets_text.piece_sampling import piece_sampler

MAX_MODEL_BYTES = 256 << 20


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
        self.sp = _load(read_bytes(model_file, MAX_MODEL_BYTES) if model_file else model_proto or b"", origin)
        super().__init__(
            labels=self.sp.id_to_piece(list(range(self.sp.get_piece_size()))),
            unknown_label=self.sp.unk_id(),
            bos_label=self.sp.bos_id(),
            eos_label=self.sp.eos_id(),
            pad_label=self.sp.pad_id(),
            control_symbols=control_symbols,
            user_defined_symbols=user_defined_symbols,
        )
        with error_context(origin):
            self._sampler = piece_sampler(self.sp, nbest_size, alpha) if enable_sampling else None
        self._origin, self.is_random, self._reverse = origin, self._sampler is not None, reverse
        self._before = self._marker("add_bos", self.bos_label_id) if add_bos else []
        self._after = self._marker("add_eos", self.eos_label_id) if add_eos else []

    def encode(self, text: str, random_state: np.random.RandomState | None = None) -> list[int]:
        ids = self._sampler(text, random_state or self._random_state) if self._sampler else self.sp.encode(text)
        return [*self._before, *(ids[::-1] if self._reverse else ids), *self._after]

    def split(self, text: str, random_state: np.random.RandomState) -> Iterable[str]:
        return [self.labels[index] for index in self.encode(text, random_state)]

    def segmentations(self, word: str) -> Iterator[list[str]]:
        """Every way to write `word`, once normalised, with the model's ordinary pieces."""
        return self._speller.spellings(self.sp.normalize(word))

    def _marker(self, option: str, index: int | None) -> list[int]:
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
