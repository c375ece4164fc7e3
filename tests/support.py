"""Helpers that the tests of several distributions share."""

import multiprocessing
import os
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from returnn_core.kit import get_registry

ROOT = Path(__file__).resolve().parent.parent
CONFORMANCE_FILES = ROOT / "tests" / "conformance" / "datasets" / "files"
RECORDINGS = Path(os.environ.get("RETURNN_CORE_TEST_DATA", ROOT.parent / "shared" / "data"))
CLI = [sys.executable, "-m", "returnn_core"]


def recordings(name):
    """A folder of real recordings, which their licences keep out of the repository. Skips the test if it is absent."""
    if not (RECORDINGS / name).is_dir():
        pytest.skip(f"needs the real recordings in $RETURNN_CORE_TEST_DATA/{name}")
    return RECORDINGS / name


def checkouts(*names):
    """The folder that holds these checkouts of other people's repositories. Skips the test if one is absent."""
    folder = os.environ.get("RETURNN_CORE_TEST_SOURCES")
    if not folder or not all(Path(folder, name).is_dir() for name in names):
        pytest.skip(f"needs checkouts of {', '.join(names)} in $RETURNN_CORE_TEST_SOURCES")
    return Path(folder)


def quick_forks():
    """Real processes that have torch imported already. A process has one fork server, so all tests share this list."""
    context, registry = multiprocessing.get_context("forkserver"), get_registry()
    datasets = [registry.find("datasets", name).partition(":")[0] for name in registry.names("datasets")]
    heavy = ["torch._dynamo", "returnn_core_engine_torch.training", "returnn_core_cache.file_cache", "pytest"]
    context.set_forkserver_preload([*heavy, *datasets])
    return context


def run_cli(*arguments, cwd=None, env=None, stdin=None, status=0):
    """Run `returnn-core` in a real process and check its exit status."""
    result = subprocess.run(
        [*CLI, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **(env or {})},
        input=stdin or "",
        capture_output=True,
        encoding="utf-8",
        timeout=500,
    )
    assert result.returncode == status, f"status {result.returncode}\n{result.stdout}\n{result.stderr}"
    return result


def cli_error(*arguments, **options):
    """The message of a run that has to fail as a user's mistake does: status 1 and no traceback."""
    result = run_cli(*arguments, status=1, **options)
    assert "Traceback" not in result.stdout + result.stderr, result.stdout + result.stderr
    return result.stderr


class Environment:
    """A new virtual environment without returnn-core. It borrows our third-party libraries, so pip needs no network."""

    def __init__(self, folder, without=()):
        self.folder = folder
        venv.create(folder, symlinks=True)
        (libraries := folder / "libraries").mkdir()
        for entry in Path(sysconfig.get_path("purelib")).iterdir():
            if not entry.name.lstrip("_").lower().startswith(("returnn", *without)):
                (libraries / entry.name).symlink_to(entry)
        (next(folder.glob("lib/python*/site-packages")) / "libraries.pth").write_text(f"{libraries}\n")

    def run(self, program, *arguments, status=0, **variables):
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"} | variables
        command = [self.folder / "bin" / program, *arguments]
        result = subprocess.run(command, cwd=self.folder, env=env, capture_output=True, text=True)
        assert result.returncode == status, result.stdout + result.stderr
        return result

    def pip(self, command, *arguments):
        self.run("python", "-m", "pip", command, "--no-index", "--no-build-isolation", "--no-cache-dir", *arguments)
