"""The generated data, kept in the work folder from one run to the next."""

import os
import shutil
import sys
from pathlib import Path

import numpy as np

from benchmarks.processes import module, run_job
from benchmarks.suites import CORPORA

_GENERATION_SECONDS = 3600
_MIN_SEQS_PER_FILE = 4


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
