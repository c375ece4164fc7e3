"""Runs each case that was recorded from RETURNN. The two README files beside this one describe them."""

import subprocess
import sys
from pathlib import Path

import pytest

from conformance.datasets import check as datasets

HERE = Path(__file__).parent


@pytest.mark.parametrize("case", sorted(HERE.glob("datasets/cases/*.json")), ids=lambda path: path.stem)
def test_dataset_case(case):
    assert list(datasets.problems(datasets.ReturnnCore(), HERE / "datasets", case)) == []


@pytest.mark.parametrize("case", sorted(path.name for path in HERE.glob("engine/public/cases/*")))
def test_engine_case(case):
    command = [
        sys.executable,
        HERE / "engine" / "check.py",
        "--command",
        f"'{sys.executable}' -m returnn_core run",
        case,
    ]
    assert subprocess.run(command, capture_output=True, text=True).stdout == "1 passed, 0 failed\n"
