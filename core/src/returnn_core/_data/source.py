"""What a dataset plugin implements: storage that knows nothing of order, partitions, shards or batches."""

import hashlib
from collections.abc import Generator, Iterable, Mapping, Sequence
from contextvars import ContextVar
from typing import Any, Protocol, TypeAlias

import attrs
import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
Indices: TypeAlias = NDArray[np.int64]


def _dtype_name(dtype: Any) -> str:
    return dtype if isinstance(dtype, str) else np.dtype(dtype).name


def _axes(shape: Iterable[int | None]) -> tuple[int | None, ...]:
    return tuple(None if size is None else int(size) for size in shape)


@attrs.frozen
class Stream:
    """Describes the arrays of one data key."""

    dtype: str = attrs.field(converter=_dtype_name)
    shape: tuple[int | None, ...] = attrs.field(default=(), converter=_axes)  # The axes after time.
    sparse: bool = False  # The values are class indices.
    dim: int | None = attrs.field()  # The number of classes if sparse, else the size of the last axis.
    labels: Sequence[str] | None = attrs.field(default=None, repr=False)
    has_time: bool = attrs.field()  # False for one value per sequence, held in a 0-d array. Text is such a value.

    @dim.default
    def _last_axis(self) -> int | None:
        return self.shape[-1] if self.shape and not self.sparse else None

    @has_time.default
    def _unless_text(self) -> bool:
        return self.dtype != "string"

    def difference(self, other: "Stream") -> str | None:
        """The first attribute that keeps the two from sharing a batch, if any. Labels do not count."""
        for field in ("dtype", "shape", "sparse", "dim", "has_time"):
            if getattr(self, field) != getattr(other, field):
                return field
        return None


@attrs.define
class Seq:
    """One sequence: its tag and an array per data key."""

    tag: str
    data: dict[str, Array]
    complete_frac: float | None = None  # How far the epoch has come. Only streams of unknown size need to set it.


Numbered: TypeAlias = Generator[tuple[int, Seq], None, None]  # Sequences with their positions in an epoch.


@attrs.frozen
class EpochContext:
    """What a read may depend on besides the indices."""

    number: int
    seed: int
    repeats: Indices | None = None  # For each index of this read, how often it came earlier in the epoch.

    def random_states(self, tags: Sequence[str], purpose: str = "") -> list[np.random.RandomState]:
        """A generator for each sequence of this read, given their tags. Other purposes get other draws.

        The draws depend on the epoch's seed, the tag and the repeat alone, so neither threads nor resuming change them.
        """
        repeats = [0] * len(tags) if self.repeats is None else self.repeats.tolist()
        names = (f"{self.seed}\0{purpose}\0{repeat}\0{tag}" for tag, repeat in zip(tags, repeats, strict=True))
        digests = (hashlib.blake2b(name.encode(errors="surrogatepass"), digest_size=16).digest() for name in names)
        # PCG64 starts ten times faster than the default generator, which matters once per sequence.
        return [np.random.RandomState(np.random.PCG64(int.from_bytes(digest))) for digest in digests]


current_read: ContextVar[EpochContext | None] = ContextVar("current_read", default=None)  # While a source reads.


class Source(Protocol):
    """A corpus with random access. Its constructor's arguments are its options in a dataset dict.

    A source keeps no position, can be pickled, and allows reads from several threads at once. These methods are
    optional; they answer from metadata, and without them the core reads the whole corpus when it needs the answer:

    - `tags() -> Sequence[str]`, in corpus order.
    - `lengths() -> Mapping[str, Array]`: exact time lengths for the keys where these are known and never change.
      Batches are then planned before anything is read.
    - `sort_lengths() -> Array`: what orderings sort by; may be rough. Default: the lengths of `data` or the first key.
    - `read_padded(indices, keys, epoch) -> Batch`: the same as padding what `read` gives, only faster.
    - `keep(indices) -> Indices`: a last filter on each epoch's ordered corpus indices.
    - `fingerprint()`: a small JSON value that changes with the data, if the options do not name its files.
    - `close()`.

    The attribute `target_keys` is optional too. Without it, all keys but `data` count as targets.
    """

    @property
    def streams(self) -> Mapping[str, Stream]: ...

    def __len__(self) -> int: ...

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        """The sequences at these corpus indices. The same arguments give the same result.

        Raises BadSequenceError if one of them is damaged.
        """


def count_repeats(indices: Indices) -> Indices | None:
    """For each position, how often its index came earlier. None if no index comes twice."""
    if not len(indices) or np.bincount(indices).max() == 1:
        return None
    order = np.argsort(indices, kind="stable")
    ascending = indices[order]
    repeats = np.empty_like(indices)
    repeats[order] = np.arange(len(indices)) - np.searchsorted(ascending, ascending)
    return repeats
