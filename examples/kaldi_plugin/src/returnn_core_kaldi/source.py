"""The dataset: raw samples and encoded text of each utterance."""

from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from returnn_core import BadSequenceError, EpochContext, Seq, Stream, Vocabulary
from returnn_core.kit import Array, Indices
from returnn_core_kaldi.directory import Utterance, read_directory

_MAX_OVERSHOOT_SECONDS = 0.5  # Segment times are rounded, so an end may lie a little after the recording's.


class KaldiDataset:
    def __init__(self, path: str, targets: dict[str, Any] | None = None, sample_rate: int | None = None) -> None:
        self._utterances = read_directory(Path(path))
        self._vocab = None if targets is None else Vocabulary.create_vocab(**targets)
        self._sample_rate = sample_rate
        self.streams = {"data": Stream("float32", shape=(1,)), "raw": Stream("string")}
        if self._vocab:
            self.streams["classes"] = Stream(
                "int32", sparse=True, dim=self._vocab.num_labels, labels=self._vocab.labels
            )

    def __len__(self) -> int:
        return len(self._utterances)

    def tags(self) -> list[str]:
        return [utterance.tag for utterance in self._utterances]

    def sort_lengths(self) -> Array:
        """In units of 10 ms. Without `segments`, this reads the header of each audio file."""
        return np.array([int(100 * (_end(utterance) - utterance.start)) for utterance in self._utterances])

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        utterances = [self._utterances[i] for i in indices]
        seqs = [Seq(u.tag, {"data": self._samples(u), "raw": np.array(u.text)}) for u in utterances]
        if self._vocab:
            generators = epoch.random_states([seq.tag for seq in seqs])  # For vocabularies that sample.
            for seq, utterance, generator in zip(seqs, utterances, generators, strict=True):
                seq.data["classes"] = np.array(self._vocab.encode(utterance.text, generator), np.int32)
        return seqs

    def _samples(self, utterance: Utterance) -> Array:
        place = f"{utterance.audio_file} (utterance {utterance.tag!r})"
        with _open(utterance) as file:
            rate, duration = file.samplerate, file.frames / file.samplerate
            if file.channels != 1 or self._sample_rate not in (None, rate):
                raise BadSequenceError(f"{place} has {file.channels} channels at {rate} Hz. Convert it.")
            end = duration if utterance.end is None else utterance.end
            if utterance.start >= duration or end > duration + _MAX_OVERSHOOT_SECONDS:
                raise BadSequenceError(f"{place} lasts only {duration:.2f} s. Correct `segments` or restore the file.")
            first, last = round(utterance.start * rate), min(round(end * rate), file.frames)
            try:
                file.seek(first)
                samples: Array = file.read(last - first, dtype="float32", always_2d=True)
            except soundfile.LibsndfileError as error:
                raise BadSequenceError(f"Cannot decode {place}: {error.error_string} Restore the file.") from None
        if len(samples) != last - first:
            raise BadSequenceError(f"{place} is cut short. Restore the file.")
        return samples


def _end(utterance: Utterance) -> float:
    if utterance.end is not None:
        return utterance.end
    with _open(utterance) as file:
        return float(file.frames / file.samplerate)


def _open(utterance: Utterance) -> Any:
    try:
        return soundfile.SoundFile(utterance.audio_file)
    except soundfile.LibsndfileError as error:
        problem = error.error_string if Path(utterance.audio_file).exists() else "It does not exist."
        place = f"{utterance.audio_file} (utterance {utterance.tag!r})"
        raise BadSequenceError(f"Cannot open {place}: {problem} Check its line in wav.scp.") from None
