"""The dataset. It lists its rows, and the base class decodes them, computes features and encodes the texts."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from returnn_core.kit import Indices
from returnn_core_datasets_audio import Clip, RecordingSource, Row
from returnn_core_kaldi.directory import read_directory

_PLAIN_SAMPLES = {"features": "raw", "peak_normalization": False}


class KaldiDataset(RecordingSource):
    def __init__(
        self,
        path: str,
        targets: Mapping[str, Any] | None = None,
        sample_rate: int | None = None,
        audio: Mapping[str, Any] | None = _PLAIN_SAMPLES,
    ) -> None:
        if audio is not None and sample_rate is not None:
            audio = {**audio, "sample_rate": sample_rate}
        super().__init__(audio, targets)
        self._utterances = read_directory(Path(path))

    def __len__(self) -> int:
        return len(self._utterances)

    def tags(self) -> list[str]:
        return [utterance.tag for utterance in self._utterances]

    def rows(self, indices: Indices) -> Iterator[Row]:
        for index in indices:
            utterance = self._utterances[index]
            clip = Clip(utterance.audio_file, start=utterance.start, duration=utterance.duration)
            yield Row(utterance.tag, utterance.text, clip)
