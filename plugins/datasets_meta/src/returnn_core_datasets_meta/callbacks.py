"""Ready-made callbacks for PostprocessingDataset."""

from collections.abc import Callable, Iterable, Iterator
from itertools import count, islice
from typing import Any

from returnn_core import TensorDict, UserError
from returnn_core.kit import suggest, whole_number


class Sequential:
    """Applies callbacks one after another, as `map_seq` or as `map_seq_stream`."""

    def __init__(self, *postprocessing_funcs: Callable[..., Any]) -> None:
        self.funcs = postprocessing_funcs

    @property
    def preserves_num_seqs(self) -> bool:
        return all(getattr(func, "preserves_num_seqs", False) for func in self.funcs)

    def __call__(self, arg: Any, **kwargs: Any) -> Any:
        for func in self.funcs:
            arg = func(arg, **kwargs)
        return arg


class LaplaceOrdering:
    """A `map_seq_stream` that sorts consecutive groups by length, alternately ascending and descending."""

    preserves_num_seqs = True

    def __init__(self, num_seqs_per_bin: int, length_key: str = "data") -> None:
        self.num_seqs_per_bin = whole_number(num_seqs_per_bin, "num_seqs_per_bin", 1)
        self.length_key = length_key

    def __call__(self, iterator: Iterable[TensorDict], **_: Any) -> Iterator[TensorDict]:
        remaining = iter(iterator)
        for number in count():
            group = list(islice(remaining, self.num_seqs_per_bin))
            if not group:
                return
            progress = [seq.data.get("complete_frac") for seq in group]  # It stays in place, and so keeps rising.
            for seq, done in zip(sorted(group, key=self._length, reverse=number % 2 == 1), progress, strict=True):
                if done is not None:
                    seq.data["complete_frac"] = done
                yield seq

    def _length(self, seq: TensorDict) -> int:
        if self.length_key not in seq:
            raise UserError(
                f"LaplaceOrdering has no {self.length_key!r} to sort by. {suggest(self.length_key, seq.data)}"
            )
        return len(seq[self.length_key].raw_tensor)
