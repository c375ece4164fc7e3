"""Helpers that the tests of several distributions share."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
CONFORMANCE_FILES = ROOT / "tests" / "conformance" / "datasets" / "files"
RECORDINGS = Path(os.environ.get("RETURNN_CORE_TEST_DATA", ROOT.parent / "shared" / "data"))
CLI = [sys.executable, "-m", "returnn_core"]


def recordings(name):
    """A folder of real recordings, which their licences keep out of the repository. Skips the test if it is absent."""
    if not (RECORDINGS / name).is_dir():
        pytest.skip(f"needs the real recordings in $RETURNN_CORE_TEST_DATA/{name}")
    return RECORDINGS / name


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
