"""From saved results to the Markdown table."""

import re
import statistics
from collections import Counter
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import attrs

from benchmarks.definitions import OURS, SPEED, Row
from benchmarks.processes import BenchmarkError, Figures
from benchmarks.suites import ROWS

_HEADER = ["Workload", OURS, "Against", "Its figure", "Ahead by", "Peak MB"]
_UNITS = {"ms": 1e3, "µs": 1e6, "MB": 1e-6}
_MARKED = re.compile(r"(<!-- benchmarks: begin -->\n).*?(<!-- benchmarks: end -->)", re.S)


def render(results: Mapping[str, Any]) -> str:
    """`results` maps case names to what `Session.measure` gave."""
    # Each way of measuring gets a note below the table. Rows that differ from the commonest point to theirs.
    counts = Counter(result["setup"] for result in results.values() if "runs" in result)
    marks = {setup: "†" * rank for rank, (setup, _) in enumerate(counts.most_common())}
    lines = [_HEADER, ["---"] * len(_HEADER)]
    for row in ROWS:
        if result := results.get(row.case):
            title = f"{row.title} {marks.get(result.get('setup'), '')}".strip()
            lines.extend(_lines(attrs.evolve(row, title=title), result))
    setups = [f"{mark} {setup}".strip() for setup, mark in marks.items()]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines) + "".join(f"\n\n{setup}" for setup in setups)


def write_into(page: Path, table: str) -> None:
    text, count = _MARKED.subn(lambda marks: f"{marks[1]}{table}\n{marks[2]}", page.read_text("utf-8"))
    if count != 1:
        raise BenchmarkError(f"{page} needs one pair of lines <!-- benchmarks: begin --> and <!-- benchmarks: end -->.")
    page.write_text(text, "utf-8")


def _lines(row: Row, result: Mapping[str, Any]) -> Iterator[list[str]]:
    if "runs" not in result:
        yield [row.title, result["absent"], *[""] * (len(_HEADER) - 2)]
        return
    runs = result["runs"]
    ours, our_peak = _median(runs[OURS], row.figure), _peak(runs[OURS])
    start = [row.title, _amount(ours, row.unit)]
    peers = [peer for peer in row.peers if peer in runs]
    if not peers:
        yield [*start, "", "", "", our_peak]
    for peer in peers:
        theirs = _median(runs[peer], row.figure)
        ratio = _ahead_by(ours, theirs, row.unit)
        yield [*start, peer, _amount(theirs, row.unit), _amount(ratio, "×"), f"{our_peak} / {_peak(runs[peer])}"]
        start = ["", ""]


def _ahead_by(ours: float, theirs: float, unit: str) -> float:
    if unit == SPEED or unit.endswith("/s"):
        return ours / theirs
    return theirs / ours if ours else float("inf")


def _median(runs: list[Figures], figure: str) -> float:
    return float(statistics.median(run[figure] for run in runs))


def _peak(runs: list[Figures]) -> str:
    return f"{_median(runs, 'peak') / 1e6:.0f}"


def _amount(value: float, unit: str) -> str:
    value *= _UNITS.get(unit, 1)
    digits = 0 if value >= 99.95 else 1 if value >= 9.995 else 2 if value >= 0.9995 else 3
    return f"{value:.{digits}f}{_suffix(unit)}"


def _suffix(unit: str) -> str:
    return unit if unit.startswith("×") else f" {unit}"
