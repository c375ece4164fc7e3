"""What audio_epoch does, with Lhotse, which reads the same Ogg files from a folder."""

import ast
from itertools import islice
from pathlib import Path
from typing import Any

import lhotse
from torch.utils.data import DataLoader, Dataset

from benchmarks.workloads import job
from benchmarks.workloads.make_audio import RATE


class Clips(Dataset[tuple[str, float, Any]]):
    def __init__(self, folder: Path, raw: bool) -> None:
        self._extractor = None if raw else lhotse.Fbank(lhotse.FbankConfig(num_mel_bins=80))
        self._recordings = [
            lhotse.Recording.from_file(folder / "audio" / entry["file"], entry["seq_name"])
            for entry in ast.literal_eval((folder / "audio.txt").read_text())
        ]

    def __len__(self) -> int:
        return len(self._recordings)

    def __getitem__(self, index: int) -> tuple[str, float, Any]:
        recording = self._recordings[index]
        samples = recording.load_audio()
        array = samples if self._extractor is None else self._extractor.extract(samples, RATE)
        return recording.id, recording.duration, array


def main(data: list[str], kind: str, workers: int = 0, **_: Any) -> None:
    clips = Clips(Path(data[0], "unpacked"), kind == "raw")
    loader = DataLoader(clips, batch_size=8, collate_fn=list, num_workers=workers, persistent_workers=workers > 0)
    list(islice(loader, 2))
    tags, audio_seconds, clock = job.Digest(), 0.0, job.Clock()
    for batch in loader:
        tags.add_tags(tag for tag, _, _ in batch)
        audio_seconds += sum(duration for _, duration, _ in batch)
    job.report(**{f"{name}_speed": audio_seconds / seconds for name, seconds in clock.read().items()}, tags=str(tags))


if __name__ == "__main__":
    main(**job.parameters())
