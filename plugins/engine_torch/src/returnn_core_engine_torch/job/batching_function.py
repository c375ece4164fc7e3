"""`torch_batching` as a function, from a torch dataset of sequences to one of lists of them."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias

import attrs
import numpy as np

from returnn_core import Seq, UserError
from returnn_core.kit import Array, Epoch, examples, forward_compatible_kwargs

_Piece: TypeAlias = tuple[int, Seq, int, int]  # The position in the epoch, the data, which chunk it is, of how many.

_IDENTITY = ("seq_tag", "seq_idx", "chunk_idx", "num_chunks")


@attrs.frozen
class BatchingFunction:
    """The config's function as the `grouping` of a `Batching`."""

    function: Callable[..., Any]
    train: bool

    def __call__(self, pieces: Iterator[_Piece], epoch: Epoch) -> Iterator[list[_Piece]]:
        from torch.utils.data.datapipes.iter import IterableWrapper

        dataset = IterableWrapper(_SeqDicts(pieces, epoch), deepcopy=False)
        batches = self.function(dataset, train=self.train, **forward_compatible_kwargs())
        if not isinstance(batches, Iterable):
            raise UserError(f"torch_batching returned {batches!r:.80}. Return an iterable of lists of sequences.")
        for batch in batches:
            if not isinstance(batch, list | tuple) or not all(isinstance(seq, Mapping) for seq in batch):
                raise UserError(f"torch_batching gave the batch {batch!r:.80}. Give a list of the sequences' dicts.")
            if batch:
                yield [_as_piece(seq) for seq in batch]


class _SeqDicts:
    """Each sequence as a dict of arrays, with its place in the epoch as arrays without axes."""

    def __init__(self, pieces: Iterator[_Piece], epoch: Epoch) -> None:
        self._pieces = pieces
        self._epoch = epoch
        self._is_used = False

    def __iter__(self) -> Iterator[dict[str, Array]]:
        if self._is_used:
            raise UserError("torch_batching iterates over its dataset twice. Form all batches in one pass.")
        self._is_used = True
        for position, seq, chunk, chunks in self._pieces:
            facts = {
                "seq_tag": seq.tag,
                "seq_idx": position,
                "chunk_idx": chunk,
                "num_chunks": chunks,
                "epoch": self._epoch.number,
                "num_seqs": _or_unknown(self._epoch.size),
                "complete_frac": float(_or_unknown(self._epoch.complete_frac(position, seq))),
            }
            yield {key: np.asarray(value) for key, value in (facts | seq.data).items()}


def _or_unknown(number: float | None) -> float:
    if number is None:
        return -1
    return number


def _as_piece(entries: Mapping[str, Any]) -> _Piece:
    missing = [key for key in _IDENTITY if key not in entries]
    if missing:
        raise UserError(f"torch_batching gave a sequence without {examples(missing)}. Keep all entries of its dict.")
    done = float(entries.get("complete_frac", -1))
    seq = Seq(str(entries["seq_tag"]), dict(entries), done if done >= 0 else None)
    return int(entries["seq_idx"]), seq, int(entries["chunk_idx"]), int(entries["num_chunks"])
