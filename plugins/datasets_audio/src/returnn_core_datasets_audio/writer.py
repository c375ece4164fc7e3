"""Writing archives that OggZipDataset and RETURNN read."""

import io
import os
import zipfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import numpy as np
import soundfile
from numpy.typing import ArrayLike

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, atomic_file, error_context, examples, log
from returnn_core_datasets_audio.archives import archive_name
from returnn_core_datasets_audio.decoding import decode
from returnn_core_datasets_audio.index import entry_line

SAMPLE_RATES = range(1000, 192001)  # The Vorbis encoder crashes the process on extreme rates.
MAX_CHANNELS = 8

_BLOCK_FRAMES = 1 << 14  # It also overflows the stack on a long write.
_MAX_VORBIS_PEAK = 2.0  # Vorbis stores floats, but distorts them far beyond 1.
_FORMATS = {".ogg": ("OGG", "VORBIS"), ".opus": ("OGG", "OPUS"), ".flac": ("FLAC", "PCM_16"), ".wav": ("WAV", "PCM_16")}


class OggZipWriter:
    """A context manager. The archive appears under its name, replacing any file there, if the block succeeds.

    Further keywords of the `add` methods, such as `speaker_name`, become fields of the entry in the index.
    `duration` replaces the measured one.
    """

    def __init__(self, path: FilePath) -> None:
        self._path = os.fspath(path)
        if not self._path.endswith(".zip") or os.path.isdir(self._path):
            raise UserError(f"Cannot write an archive to {self._path}. Name a file that ends in .zip.")
        self._name = archive_name(self._path)
        self._lines: dict[str, str] = {}  # By tag.
        self._files: set[str] = set()
        self._peaks: dict[str, float] = {}  # Of the sequences that were scaled down, by tag.
        self._open: zipfile.ZipFile | None = None
        self._closing = ExitStack()

    def __enter__(self) -> Self:
        with self._disk_errors(), ExitStack() as stack:
            # The process id keeps two writers of one path apart.
            temporary = stack.enter_context(atomic_file(self._path, f".{os.getpid()}.tmp_write"))
            self._open = stack.enter_context(zipfile.ZipFile(temporary, "w"))
            self._open.mkdir(self._name, 0o755)
            self._lines = {}
            self._files = set()
            self._peaks = {}
            stack.push(self._write_index)
            self._closing = stack.pop_all()
        return self

    def __exit__(self, *exception: Any) -> None:
        with self._disk_errors():
            self._closing.__exit__(*exception)

    def add(
        self, tag: str, text: str, samples: ArrayLike, sample_rate: int, *, file: str | None = None, **fields: Any
    ) -> None:
        """Encode floats in [-1, 1], or int16 or int32 samples, shaped (time,) or (time, channels).

        `file` is the name within the archive. Its ending chooses the format: .ogg (the default), .opus, .flac or .wav.
        Floats that the format would clip are scaled down, with a warning.
        """
        file = file or f"{len(self._lines)}.ogg"
        with error_context(f"{self._path}, sequence {tag!r}"):
            frames = _checked_samples(samples)
            ending = os.path.splitext(file)[1]
            peak = float(np.abs(frames).max())
            is_too_loud = peak > (_MAX_VORBIS_PEAK if ending == ".ogg" else 1)
            if is_too_loud:
                frames = frames / peak
            content = _encode(frames, sample_rate, ending)
            self._store(tag, text, fields | {"file": file}, len(frames) / sample_rate, content)
            if is_too_loud:
                self._peaks[tag] = peak

    def add_encoded(self, tag: str, text: str, content: bytes, *, file: str, **fields: Any) -> None:
        """Store the content of an audio file as it is, under the name `file`. It is decoded once, as a check."""
        with error_context(f"{self._path}, sequence {tag!r}"):
            samples, rate = decode(bytes(content), "float32")
            self._store(tag, text, fields | {"file": file}, len(samples) / rate, content)

    def add_text(self, tag: str, text: str, duration: float = 0.0, **fields: Any) -> None:
        """An entry without audio, for datasets with `audio=None`."""
        with error_context(f"{self._path}, sequence {tag!r}"):
            self._store(tag, text, fields, duration, None)

    def _store(self, tag: str, text: str, fields: dict[str, Any], seconds: float, content: bytes | None) -> None:
        if self._open is None:
            raise UserError("the writer is not open. Use it as: with OggZipWriter(path) as writer: ...")
        if not tag or tag in self._lines or "seq_name" in fields:
            raise UserError("the tag is empty or taken, or seq_name competes with it. Give each sequence one new tag.")
        duration = fields.get("duration")
        if duration is None:
            duration = seconds
        line = entry_line({"text": text, **fields, "seq_name": tag, "duration": duration})
        if content is not None:
            with self._disk_errors():
                self._write_audio(self._open, fields["file"], content)
        self._lines[tag] = line

    def _write_audio(self, archive: zipfile.ZipFile, file: str, content: bytes) -> None:
        if file in self._files or {"", ".", ".."} & set(file.replace("\\", "/").split("/")):
            raise UserError(f"the file name {file!r} is taken, or is not a plain relative path. Choose another.")
        folder = file[: file.rfind("/") + 1]
        if folder and folder not in self._files:
            archive.mkdir(f"{self._name}/{folder}", 0o755)
        archive.writestr(_member(f"{self._name}/{file}", zipfile.ZIP_STORED), content)
        self._files |= {folder, file}

    def _write_index(self, failure: type[BaseException] | None, *_: object) -> None:
        archive, self._open = self._open, None
        if archive is not None and failure is None:
            if not self._lines:
                raise UserError(f"There are no sequences for {self._path}. An archive needs at least one.")
            index = "".join(["[\n", *self._lines.values(), "]\n"])
            archive.writestr(_member(f"{self._name}.txt", zipfile.ZIP_DEFLATED), index)
            self._warn_of_peaks()

    def _warn_of_peaks(self) -> None:
        if self._peaks:
            log.warning(
                f"{self._path}: {len(self._peaks)} sequences have samples of up to {max(self._peaks.values()):g}, "
                f"which would be clipped. Each was scaled to a peak of 1: {examples(self._peaks)}."
            )

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot write {self._path}: {error.strerror}. Check its folder and the space.") from None


def _member(name: str, method: int) -> zipfile.ZipInfo:
    member = zipfile.ZipInfo(name)
    member.compress_type = method
    member.external_attr = 0o100644 << 16
    return member


def _checked_samples(samples: ArrayLike) -> Array:
    frames = np.asarray(samples)
    if frames.ndim == 1:
        frames = frames[:, None]
    if frames.ndim != 2 or not 1 <= frames.shape[1] <= MAX_CHANNELS:
        raise UserError(f"the samples have the shape {frames.shape}. Give (time,) or (time, up to 8 channels).")
    if not len(frames):
        raise UserError("there are no samples. Leave the sequence out.")
    if frames.dtype.name in ("int16", "int32"):
        frames = frames / -float(np.iinfo(frames.dtype).min)
    if frames.dtype.kind != "f" or not np.isfinite(frames).all():
        raise UserError("the samples have to be finite floats, int16 or int32. Convert them.")
    return frames.astype(np.float32, copy=False)


def _encode(frames: Array, rate: int, ending: str) -> bytes:
    if ending not in _FORMATS:
        raise UserError(f"cannot encode a file that ends in {ending!r}. Use one of {', '.join(_FORMATS)}.")
    if rate not in SAMPLE_RATES:
        raise UserError(f"the sample rate is {rate!r}. Use {SAMPLE_RATES[0]} to {SAMPLE_RATES[-1]} Hz.")
    container, codec = _FORMATS[ending]
    if codec == "PCM_16":  # Rounding here brings 16-bit samples back exactly; libsndfile scales by 32767.
        frames = np.rint(frames * 32768).clip(-32768, 32767).astype(np.int16)
    buffer = io.BytesIO()
    try:
        with soundfile.SoundFile(buffer, "w", int(rate), frames.shape[1], codec, format=container) as file:
            for first in range(0, len(frames), _BLOCK_FRAMES):
                file.write(frames[first : first + _BLOCK_FRAMES])
    except soundfile.LibsndfileError as error:
        raise UserError(f"cannot encode {ending} at {rate} Hz: {error.error_string} Use a usual rate.") from None
    return buffer.getvalue()
