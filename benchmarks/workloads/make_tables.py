"""Generates Arrow or parquet files of texts and FLAC recordings, laid out as the library `datasets` writes them."""

import io
import json
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import soundfile

from benchmarks.workloads import job
from benchmarks.workloads.make_audio import RATE, clip

_DISTINCT_CLIPS = 40
_WORDS = [f"word{number}" for number in range(5000)]
_ARROW_BATCH = 1000
_ROW_GROUP = 100


def recordings(count: int, random: np.random.Generator) -> list[dict[str, Any]]:
    """Each is rotated by its number, since parquet would store equal ones only once."""
    sounds = [soundfile.read(io.BytesIO(clip(random, random.uniform(6, 14))))[0] for _ in range(_DISTINCT_CLIPS)]
    cells = []
    for number in range(count):
        encoded = io.BytesIO()
        soundfile.write(encoded, np.roll(sounds[number % len(sounds)], number), RATE, format="FLAC")
        cells.append({"bytes": encoded.getvalue(), "path": f"{number}.flac"})
    return cells


def main(folder: str, seqs: int, files: int, kind: str, **_: Any) -> None:
    random = np.random.default_rng(0)
    Path(folder, "words.vocab").write_text(repr({word: index for index, word in enumerate(["UNK", *_WORDS])}))
    texts = [random.integers(len(_WORDS), size=random.integers(10, 40)).tolist() for _ in range(seqs)]
    columns: dict[str, Any] = {
        "id": [f"utterance-{number}" for number in range(seqs)],
        "text": [" ".join(_WORDS[index] for index in text) for text in texts],
    }
    features: dict[str, Any] = {name: {"_type": "Value", "dtype": "string"} for name in columns}
    if kind != "text":
        columns["audio"] = recordings(seqs, random)
        features["audio"] = {"_type": "Audio"}
    table = pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})
    for number in range(files):
        shard = table[number * seqs // files : (number + 1) * seqs // files]
        if kind == "parquet":
            compression = {"id": "snappy", "text": "snappy"}  # The library leaves audio uncompressed.
            pq.write_table(shard, f"{folder}/{number}.parquet", _ROW_GROUP, compression=compression)
        else:
            with pa.ipc.new_stream(f"{folder}/{number}.arrow", table.schema) as stream:
                stream.write_table(shard, _ARROW_BATCH)
    job.report()


if __name__ == "__main__":
    main(**job.parameters())
