"""The generated data, kept in the work folder from one run to the next."""

import os
import shutil
import sys
from pathlib import Path
from typing import Any

import attrs
import numpy as np

from benchmarks.processes import module, run_job

_GENERATION_SECONDS = 3600
_MIN_SEQS_PER_FILE = 4


@attrs.frozen
class Corpus:
    generator: str
    seqs: int
    files: int = 1
    options: dict[str, Any] = attrs.Factory(dict)
    by_returnn: bool = True  # Its writer's small, split chunks are what real files have.
    scales_by_files: bool = False


CORPORA = {
    "dense": Corpus("make_hdf", 20_000, 1, {"kind": "dense"}),
    "dense-parts": Corpus("make_hdf", 20_000, 40, {"kind": "dense"}),
    "dense-few": Corpus("make_hdf", 200, 1, {"kind": "dense"}),
    "text-tenfold": Corpus("make_hdf", 5_000_000, 20, {"kind": "text", "bulk": True}),
    "text": Corpus("make_hdf", 500_000, 1, {"kind": "text"}),
    "small": Corpus("make_hdf", 12_000, 1, {"kind": "small"}),
    "million": Corpus("make_hdf", 1_000_000, 1, {"kind": "text", "bulk": True}),
    "million-parts": Corpus("make_hdf", 1_000_000, 200, {"kind": "text", "bulk": True}),
    "many-files": Corpus("make_hdf", 20_000, 5000, {"kind": "text", "bulk": True}, scales_by_files=True),
    "huge": Corpus("make_hdf", 10_000_000, 20, {"kind": "text"}, by_returnn=False),
    "huge-aligned": Corpus("make_hdf", 10_000_000, 20, {"kind": "short"}, by_returnn=False),
    "huge-shuffled": Corpus("make_hdf", 10_000_000, 20, {"kind": "short", "shuffled": True}, by_returnn=False),
    "audio": Corpus("make_audio", 1000),
    "audio-index": Corpus("make_audio", 280_000, 1, {"index_only": True}),
}


def prepare(name: str, scale: float, work: Path, returnn_python: str | None) -> Path:
    """The corpus's folder. Without an interpreter for RETURNN, our writer stands in, under another folder name."""
    corpus = CORPORA[name]
    python = returnn_python if corpus.by_returnn else None
    side = "returnn" if python else "ours"
    files = max(1, round(corpus.files * scale)) if corpus.scales_by_files else corpus.files
    seqs = max(round(corpus.seqs * scale), files * _MIN_SEQS_PER_FILE)
    folder = work / "data" / f"{name}-{seqs}-by-{side}"
    if not folder.exists():
        print(f"Generating {folder}", file=sys.stderr)
        draft = folder.with_suffix(".partial")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        parameters = {"side": side, "folder": str(draft), "seqs": seqs, "files": files, **corpus.options}
        command, log = [python or sys.executable, *module(corpus.generator)], work / "logs" / f"{folder.name}.log"
        run_job(command, parameters, log, cores=os.cpu_count() or 1, limit=_GENERATION_SECONDS)
        draft.rename(folder)
    return folder


def warm(folder: Path) -> None:
    """Bring the files into the page cache, so that no side pays for the disk."""
    buffer = bytearray(1 << 20)
    for path in filter(Path.is_file, folder.rglob("*")):
        with path.open("rb", buffering=0) as file:
            while file.readinto(buffer):
                pass


def touch_memory(size: int) -> None:
    """A virtual machine gets memory from its host on first use, slowly. The side that runs first would pay for all."""
    np.ones(size, np.uint8)
