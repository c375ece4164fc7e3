"""A clip: where encoded audio lies, and which part of it is wanted."""

import io
import math
import os
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import attrs
import numpy as np

from returnn_core import BadSequenceError
from returnn_core.kit import Array, FilePath, error_context
from returnn_core_datasets_audio.decoding import MAX_AUDIO_BYTES, decode, out_of_memory
from returnn_core_datasets_audio.windows import Encoded, cut_window, decode_window, stated_seconds


@attrs.frozen
class Clip:
    """Encoded audio in memory or in a file, with the window and the channels to take from it.

    `offset` and `size` give a range of bytes within `file`, such as a member of a tar. `start` and `duration` are
    seconds, each rounded half up to samples. `channel` is one number or several, counted from 0; None takes all.
    """

    file: bytes | FilePath = attrs.field(repr=lambda file: f"{file!r:.200}")
    offset: int = attrs.field(default=0, kw_only=True)
    size: int | None = attrs.field(default=None, kw_only=True)
    start: float = attrs.field(default=0.0, kw_only=True)
    duration: float | None = attrs.field(default=None, kw_only=True)
    channel: int | Sequence[int] | None = attrs.field(default=None, kw_only=True)

    def load(self, dtype: str = "float32", *, exact: bool = False) -> tuple[Array, int]:
        """The samples as (frames, channels), and their rate. A window of a long file is decoded without the rest.

        With `exact`, libsndfile decodes Vorbis, instead of a faster decoder whose last bits differ.
        Raises BadSequenceError if the audio is missing or damaged, or ends more than 0.5 s before the window does.
        """
        if not 0 <= self.start < math.inf or not 0 <= (self.duration or 0) < math.inf:
            raise BadSequenceError(
                f"it starts at {self.start} s and lasts {self.duration} s. Give seconds that are 0 or more."
            )
        with self._open() as encoded:
            try:
                samples, rate = self._decode(encoded, dtype, exact)
            except MemoryError:
                raise out_of_memory() from None
            return self._pick_channels(samples), rate

    def seconds(self) -> float:
        """The clip's length, going by `duration` or else by the audio's header. It may be rough."""
        if self.duration is not None:
            return self.duration
        with self._open() as encoded:
            seconds = stated_seconds(encoded)
        if seconds is not None:
            return max(0.0, seconds - self.start)
        samples, rate = self.load()
        return len(samples) / rate

    def _decode(self, encoded: Encoded, dtype: str, exact: bool) -> tuple[Array, int]:
        if self.start == 0 and self.duration is None:
            return _decode_whole(encoded, dtype, exact)
        decoded = decode_window(encoded, self.start, self.duration, dtype)
        if decoded is not None:
            return decoded
        samples, rate = _decode_whole(encoded, dtype, exact)
        return cut_window(samples, rate, self.start, self.duration), rate

    def _pick_channels(self, samples: Array) -> Array:
        if self.channel is None:
            return samples
        wanted = np.atleast_1d(self.channel).tolist()
        present = list(range(samples.shape[1]))
        if wanted == present:
            return samples
        if not wanted or not set(wanted) <= set(present):
            raise BadSequenceError(
                f"the audio has {len(present)} channel(s), so there is no channel {self.channel}. Count them from 0."
            )
        return samples[:, wanted]

    @contextmanager
    def _open(self) -> Iterator[Encoded]:
        if isinstance(self.file, bytes):
            yield Encoded(io.BytesIO(self.file), self.offset, self._size_within(len(self.file)))
            return
        path = os.fspath(self.file)
        try:
            with open(path, "rb") as file, error_context(path):
                status = os.fstat(file.fileno())
                version = (path, status.st_ino, status.st_mtime_ns)
                yield Encoded(file, self.offset, self._size_within(status.st_size), version)
        except OSError as error:
            remedy = "Restore the file."
            if not os.path.isabs(path):
                remedy = f"Relative paths start at {os.getcwd()}. Run from the corpus's folder, or restore the file."
            raise BadSequenceError(f"cannot read {path}: {error.strerror}. {remedy}") from None

    def _size_within(self, total: int) -> int:
        size = total - self.offset if self.size is None else self.size
        if not 0 <= self.offset <= self.offset + size <= total:
            raise BadSequenceError(
                f"the audio should be {size:,} bytes from byte {self.offset:,} on, but the file has {total:,}. "
                "Restore the file, or correct its index."
            )
        return size


def _decode_whole(encoded: Encoded, dtype: str, exact: bool) -> tuple[Array, int]:
    if encoded.size > MAX_AUDIO_BYTES:
        raise BadSequenceError(f"the audio is larger than the limit of {MAX_AUDIO_BYTES:,} bytes. Split it.")
    return decode(encoded.content(), dtype, exact=exact)
