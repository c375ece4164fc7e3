"""Running one workload in a process group of its own, for a bounded time."""

import json
import os
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeAlias

from benchmarks.workloads.job import VARIABLE

ROOT = Path(__file__).resolve().parent.parent
Figures: TypeAlias = dict[str, Any]

_POLL_SECONDS = 0.1
_EXIT_SECONDS = 3  # RETURNN can hang at exit, after its work is done.


class BenchmarkError(Exception):
    """Why a row has no result."""


def module(name: str) -> list[str]:
    """The interpreter's arguments for a workload."""
    return ["-m", f"benchmarks.workloads.{name}"]


def run_job(
    command: Sequence[str],
    parameters: Mapping[str, Any],
    log: Path,
    *,
    cores: int,
    limit: float,
    variables: Mapping[str, str] | None = None,
) -> Figures:
    """What the workload reports. It starts in an empty folder beside `log`, which is removed afterwards."""
    log.parent.mkdir(parents=True, exist_ok=True)
    scratch = Path(tempfile.mkdtemp(dir=log.parent))
    result = scratch / "result.json"
    job = {**parameters, "result": str(result), "launched": time.monotonic()}
    own = {VARIABLE: json.dumps(job), "PYTHONPATH": str(ROOT), "OMP_NUM_THREADS": "1"}
    cpus = sorted(os.sched_getaffinity(0))[-cores:]
    with log.open("wb") as output:
        process = subprocess.Popen(
            command,
            cwd=scratch,
            env={**os.environ, **own, **(variables or {})},
            stdin=subprocess.DEVNULL,
            stdout=output,
            stderr=output,
            process_group=0,
            preexec_fn=lambda: os.sched_setaffinity(0, cpus),
        )
    try:
        _wait(process, result, limit)
        if process.returncode or not result.exists():
            ending = f"ran for over {limit:.0f} s" if process.returncode is None else f"ended with {process.returncode}"
            raise BenchmarkError(f"The run {ending}. Its output is in {log}.")
        figures: Figures = json.loads(result.read_text())
        return figures
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        shutil.rmtree(scratch, ignore_errors=True)


def _wait(process: subprocess.Popen[bytes], result: Path, limit: float) -> None:
    deadline = time.monotonic() + limit
    while process.poll() is None and time.monotonic() < deadline:
        if result.exists():
            deadline = min(deadline, time.monotonic() + _EXIT_SECONDS)
        time.sleep(_POLL_SECONDS)
