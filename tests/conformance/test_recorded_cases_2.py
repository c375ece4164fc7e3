"""Runs the second set of dataset cases that were recorded from RETURNN. datasets-2/README.md describes them."""

from pathlib import Path

import pytest

from conformance.datasets import check

ROOT = Path(__file__).parent / "datasets-2"


@pytest.mark.parametrize("case", sorted(ROOT.glob("cases/*.json")), ids=lambda path: path.stem)
def test_dataset_case(case):
    assert list(check.problems(check.ReturnnCore(), ROOT, case)) == []
