"""Generates FLAC recordings as Lhotse cuts, Shar and WebDataset shards, laid out as those libraries write them."""

import gzip
import io
import json
import tarfile
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import soundfile

from benchmarks.workloads import job
from benchmarks.workloads.make_audio import RATE, clip

_DISTINCT_CLIPS = 20
_NUM_WORDS = 5000
_WORDS_PER_SECOND = 2.7


def cuts(count: int, lengths: list[int], random: np.random.Generator) -> Iterator[dict[str, Any]]:
    """Their paths start at the corpus's folder."""
    letters = list("abcdefghiklmnoprstuw")
    words = ["".join(random.choice(letters, random.integers(2, 9))) for _ in range(_NUM_WORDS)]
    for number in range(count):
        name = f"speaker{number % 2000}-{number:07}"
        length = lengths[number % len(lengths)]
        span = {"start": 0, "duration": length / RATE, "channel": 0}
        ranks = (_NUM_WORDS ** random.random(int(length / RATE * _WORDS_PER_SECOND))).astype(int)  # Zipf's law.
        text = " ".join([words[rank - 1] for rank in ranks.tolist()])
        supervision = {"id": name, "recording_id": name, **span, "text": text, "speaker": name.partition("-")[0]}
        recording = {
            "id": name,
            "sources": [{"type": "file", "channels": [0], "source": f"audio/{number % len(lengths)}.flac"}],
            "sampling_rate": RATE,
            "num_samples": length,
            "duration": length / RATE,
            "channel_ids": [0],
        }
        yield {"id": name, **span, "supervisions": [supervision], "recording": recording, "type": "MonoCut"}


def write_manifest(path: Path, entries: Iterable[dict[str, Any]]) -> None:
    with gzip.open(path, "wt", compresslevel=6) as file:
        file.writelines(json.dumps(entry) + "\n" for entry in entries)


def add(tar: tarfile.TarFile, name: str, content: bytes) -> None:
    info = tarfile.TarInfo(name)
    info.size = len(content)
    tar.addfile(info, io.BytesIO(content))


def write_shard(root: Path, number: int, entries: list[dict[str, Any]]) -> None:
    with (
        tarfile.open(root / "shar" / f"recording.{number:06}.tar", "w") as shar,
        tarfile.open(root / f"shard-{number:06}.tar", "w") as shard,
    ):
        for cut in entries:
            (source,) = cut["recording"]["sources"]
            content = (root / source["source"]).read_bytes()
            source.update(type="shar", source="")
            add(shar, f"{cut['id']}.flac", content)
            add(shar, f"{cut['id']}.json", json.dumps(cut["recording"]).encode())
            add(shard, f"{cut['id']}.flac", content)
            add(shard, f"{cut['id']}.txt", cut["supervisions"][0]["text"].encode())
    write_manifest(root / "shar" / f"cuts.{number:06}.jsonl.gz", entries)


def main(folder: str, seqs: int, files: int, manifest_only: bool = False, **_: Any) -> None:
    root = Path(folder)
    random = np.random.default_rng(0)
    (root / "audio").mkdir()
    lengths = []
    for number in range(_DISTINCT_CLIPS):
        samples = soundfile.read(io.BytesIO(clip(random, random.uniform(6, 14))))[0]
        soundfile.write(root / "audio" / f"{number}.flac", samples, RATE)
        lengths.append(len(samples))
    if manifest_only:
        write_manifest(root / "train.jsonl.gz", cuts(seqs, lengths, random))
    else:
        entries = list(cuts(seqs, lengths, random))
        write_manifest(root / "train.jsonl.gz", entries)
        (root / "shar").mkdir()
        for number in range(files):
            write_shard(root, number, entries[number::files])
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
