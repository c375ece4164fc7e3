"""Our side of the benchmarks still runs. Nothing here looks at a time."""

import json
import subprocess
import sys

from support import ROOT


def python(*arguments, status=0):
    result = subprocess.run([sys.executable, *map(str, arguments)], cwd=ROOT, capture_output=True, encoding="utf-8")
    assert result.returncode == status, result.stdout + result.stderr
    return result


def benchmarks(work, *arguments, status=0):
    options = ["--ours-only", "--scale", 0.002, "--repeats", 1, "--work", work]
    return python("-m", "benchmarks", *arguments, *options, status=status)


def test_cases_run_are_saved_and_can_be_shown_again(tmp_path):
    table = benchmarks(tmp_path, "dense", "audio-meta", "distribute", "digits").stdout
    titles = [line.split(" | ")[0] for line in table.splitlines()]
    assert "| Dense HDF, shuffled and padded epoch, CPU" in titles
    assert "| Its stall between sub-epochs, wall" in titles
    assert "| Spoken digits, whole training, wall | not measured: needs `--digits` |" in table
    assert "One run, at 0.002 times the sizes named" in table
    saved = tmp_path / "results" / "scale-0.002-ours-only"
    for case, count in {"dense": 40, "audio-meta": 4, "distribute": 160}.items():
        (run,) = json.loads((saved / f"{case}.json").read_text())["runs"]["returnn-core"]
        assert run["tags"].startswith(f"{count} items")
    assert benchmarks(tmp_path, "--saved").stdout == table


def test_a_run_that_takes_too_long_is_ended_and_shown_as_failed(tmp_path):
    result = benchmarks(tmp_path, "write-text", "--limit", 0.000001, status=1)
    assert "error: write-text: The run ran for over" in result.stderr
    assert "| **failed** |" in result.stdout


def test_sides_that_read_other_sequences_are_refused():
    sides = {"returnn-core": {"tags": "3 items", "cpu": 1.0}, "peer": {"tags": "2 items", "cpu": 2.0}}
    code = f"from benchmarks.session import check_agreement; check_agreement({sides})"
    assert "differ in their tags: 3 items for returnn-core, but 2 items for peer" in python("-c", code, status=1).stderr


def test_ratios_go_between_the_marks_of_the_page(tmp_path):
    def runs(figure, *values):
        return [{figure: value, "peak": 5e6} for value in values]

    results = {
        "dense": {"setup": "Here.", "runs": {"returnn-core": runs("cpu", 9, 1, 2), "RETURNN": runs("cpu", 8)}},
        "audio-raw": {
            "setup": "Here.",
            "runs": {"returnn-core": runs("cpu_speed", 6), "RETURNN": runs("cpu_speed", 3)},
        },
    }
    (page := tmp_path / "page.md").write_bytes((ROOT / "docs" / "performance.md").read_bytes())
    python("-c", f"from benchmarks.table import *; write_into(Path({str(page)!r}), render({results}))")
    before, _, table = page.read_text("utf-8").partition("<!-- benchmarks: begin -->")
    assert before.startswith("# Performance")
    assert "| 2.00 s | RETURNN | 8.00 s | 4.00× | 5 / 5 |" in table
    assert "| 6.00× real time | RETURNN | 3.00× real time | 2.00× | 5 / 5 |\n\nHere.\n<!--" in table
