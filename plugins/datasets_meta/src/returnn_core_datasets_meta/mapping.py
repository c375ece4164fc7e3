"""Running postprocessing callbacks, in this process or in a worker."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from returnn_core import EpochContext, Seq, TensorDict, UserError
from returnn_core.kit import forward_compatible_kwargs, stage, staged
from returnn_core_datasets_meta.isolation.generators import own_generators, seed_generators
from returnn_core_datasets_meta.isolation.inspection import shared_state
from returnn_core_datasets_meta.isolation.own_process import import_if_needed
from returnn_core_datasets_meta.tensor_dicts import Converter
from returnn_core_datasets_meta.workers.child import is_worker

UNTAGGED = "\0"  # Only the parent knows the position after which such a sequence is named.


class Mapper:
    """Inputs come with their positions, and with `complete_frac` set if it is known."""

    def __init__(self, callback: Callable[..., Any], converter: Converter) -> None:
        self._callback, self._converter = callback, converter
        self.shared_state = shared_state(callback)

    def map_each(self, inputs: Sequence[tuple[int, Seq]], context: EpochContext) -> list[Seq]:
        tags = [seq.tag for _, seq in inputs]
        calls = list(zip(inputs, context.random_states(tags, "map_seq"), strict=True))
        if self.shared_state is None:
            return [self._map_one(position, seq, context.number, rng) for (position, seq), rng in calls]
        import_if_needed(self.shared_state)
        outputs = []
        for ((position, seq), rng), seeds in zip(calls, context.random_states(tags, "globals"), strict=True):
            with own_generators(int(seeds.randint(2**32, dtype=np.int64))):
                outputs.append(self._map_one(position, seq, context.number, rng))
        return outputs

    def _map_one(self, position: int, seq: Seq, epoch: int, rng: np.random.RandomState) -> Seq:
        tensors = self._converter.to_tensors(seq, position)
        with stage("callbacks"):
            result = self._callback(tensors, epoch=epoch, seq_idx=position, rng=rng, **forward_compatible_kwargs())
        return self._converter.to_seq(result, seq.tag, seq.complete_frac)

    def map_stream(self, inputs: Iterable[tuple[int, Seq]], epoch: int, seed: int) -> Generator[Seq, None, None]:
        consumed: float | None = None

        def tensors() -> Iterator[TensorDict]:
            nonlocal consumed
            for position, seq in staged("read", inputs):
                consumed = seq.complete_frac
                yield self._converter.to_tensors(seq, position)

        if self.shared_state and is_worker():
            import_if_needed(self.shared_state)
            seed_generators(int(np.random.RandomState([seed, epoch]).randint(2**32, dtype=np.int64)))
        rng = np.random.RandomState(seed)
        results = self._callback(tensors(), epoch=epoch, rng=rng, **forward_compatible_kwargs())
        if not isinstance(results, Iterable):
            raise UserError(f"map_seq_stream returned {results!r:.80}. Make it yield tensor dicts, or use map_seq.")
        for result in staged("callbacks", results):
            yield self._converter.to_seq(result, UNTAGGED, consumed)
