"""Running postprocessing callbacks, in this process or in a worker."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from returnn_core import EpochContext, Seq, TensorDict, UserError
from returnn_core.kit import forward_compatible_kwargs, stage, staged
from returnn_core_datasets_meta.tensor_dicts import Converter

UNTAGGED = "\0"  # Only the parent knows the position after which such a sequence is named.


class Mapper:
    """Inputs come with their positions, and with `complete_frac` set if it is known."""

    def __init__(self, callback: Callable[..., Any], converter: Converter) -> None:
        self._callback, self._converter = callback, converter

    def map_each(self, inputs: Sequence[tuple[int, Seq]], context: EpochContext) -> list[Seq]:
        outputs = []
        generators = context.random_states([seq.tag for _, seq in inputs], "map_seq")
        for (position, seq), rng in zip(inputs, generators, strict=True):
            tensors = self._converter.to_tensors(seq, position)
            with stage("callbacks"):
                result = self._callback(
                    tensors, epoch=context.number, seq_idx=position, rng=rng, **forward_compatible_kwargs()
                )
            outputs.append(self._converter.to_seq(result, seq.tag, seq.complete_frac))
        return outputs

    def map_stream(self, inputs: Iterable[tuple[int, Seq]], epoch: int, seed: int) -> Generator[Seq, None, None]:
        consumed: float | None = None

        def tensors() -> Iterator[TensorDict]:
            nonlocal consumed
            for position, seq in staged("read", inputs):
                consumed = seq.complete_frac
                yield self._converter.to_tensors(seq, position)

        rng = np.random.RandomState(seed)
        results = self._callback(tensors(), epoch=epoch, rng=rng, **forward_compatible_kwargs())
        if not isinstance(results, Iterable):
            raise UserError(f"map_seq_stream returned {results!r:.80}. Make it yield tensor dicts, or use map_seq.")
        for result in staged("callbacks", results):
            yield self._converter.to_seq(result, UNTAGGED, consumed)
