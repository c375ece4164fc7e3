"""Runs a plain script that imports only `returnn.*`, takes a count, and prints the CPU seconds per step."""

import io
import runpy
import sys
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any

from benchmarks.workloads import job


def main(script: str, count: int, scale: float, **_: Any) -> None:
    job.provide_returnn_names()
    sys.argv = [str(Path(__file__).with_name(script)), str(max(1, round(count * scale)))]
    with redirect_stdout(io.StringIO()) as output:
        runpy.run_path(sys.argv[0], run_name="__main__")
    job.report(step=float(output.getvalue().split()[-1]))


if __name__ == "__main__":
    main(**job.parameters())
