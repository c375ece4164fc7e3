"""The peers' Python environments. They live in the work folder, and nothing is installed into any other."""

import os
import subprocess
import sys
import venv
from collections.abc import Sequence
from functools import cached_property
from importlib import metadata
from pathlib import Path

from benchmarks.processes import BenchmarkError

RETURNN = "returnn==1.20261022.211313"
PEERS = ["lhotse==1.33.0", "webdataset==1.0.2", "datasets==5.2.0", "kaldifst"]
# Both programs get the same releases of what does the work.
_SHARED = ("torch", "numpy", "h5py", "scipy", "soundfile")


class Environments:
    def __init__(self, work: Path, returnn_python: str | None, peers_python: str | None) -> None:
        self._folder = work / "environments"
        self._returnn_python = returnn_python
        self._peers_python = peers_python

    @cached_property
    def returnn(self) -> str:
        if self._returnn_python:
            # Not resolved: a virtual environment's interpreter is a link to the system's.
            return os.path.abspath(self._returnn_python)
        pins = [f"{name}=={metadata.version(name).partition('+')[0]}" for name in _SHARED]
        # From release 4 on, `datasets` decodes audio only through torchcodec and FFmpeg.
        return self._create("returnn", [RETURNN, "librosa", "dm-tree", "sentencepiece", "datasets==3.6.0", *pins])

    @cached_property
    def peers(self) -> str:
        """Borrows torch and soundfile from RETURNN's. Without torchaudio, Lhotse decodes with soundfile too."""
        if self._peers_python:
            return os.path.abspath(self._peers_python)
        borrowed = ask(self.returnn, "import sysconfig; print(sysconfig.get_path('purelib'))")
        return self._create("peers", PEERS, borrowed)

    def _create(self, name: str, packages: Sequence[str], borrowed: str = "") -> str:
        folder, recipe = self._folder / name, "\n".join([sys.version, borrowed, *packages])
        python, done = folder / "bin" / "python", folder / "recipe.txt"
        if not done.exists() or done.read_text() != recipe:
            print(f"Installing {packages[0]} into {folder}", file=sys.stderr)
            venv.create(folder, clear=True, symlinks=True, with_pip=True)
            (next(folder.glob("lib/python*/site-packages")) / "borrowed.pth").write_text(f"{borrowed}\n")
            if subprocess.run([python, "-m", "pip", "install", "--quiet", *packages], stdout=sys.stderr).returncode:
                raise BenchmarkError(f"pip cannot install {packages[0]} into {folder}. Its message is above.")
            done.write_text(recipe)
        return str(python)


def ask(python: str, code: str) -> str:
    """What an interpreter prints for a line of code."""
    try:
        return subprocess.run([python, "-c", code], capture_output=True, text=True, check=True).stdout.strip()
    except (OSError, subprocess.CalledProcessError) as error:
        raise BenchmarkError(f"Cannot use {python}: {error}") from None
