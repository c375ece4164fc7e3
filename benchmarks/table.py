"""From saved results to the Markdown table."""

import re
import statistics
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from benchmarks.cases import OURS
from benchmarks.processes import BenchmarkError, Figures
from benchmarks.rows import ROWS, SPEED, Row

_HEADER = ["Workload", OURS, "Against", "Its figure", "Ahead by", "Target", "Peak MB"]
_UNITS = {"ms": 1e3, "µs": 1e6, "MB": 1e-6}
_MARKED = re.compile(r"(<!-- benchmarks: begin -->\n).*?(<!-- benchmarks: end -->)", re.S)


def render(results: Mapping[str, Any]) -> str:
    """`results` maps case names to what `Session.measure` gave."""
    lines = [_HEADER, ["---"] * len(_HEADER)]
    for row in ROWS:
        if result := results.get(row.case):
            lines.extend(_lines(row, result))
    setups = dict.fromkeys(result["setup"] for result in results.values() if "runs" in result)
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
    peers = {peer: target for peer, target in row.peers.items() if peer in runs}
    if not peers:
        bound = "" if row.at_most is None else _verdict(f"≤ {row.at_most:g}{_suffix(row.unit)}", ours <= row.at_most)
        yield [*start, "", "", "", bound, our_peak]
    for peer, target in peers.items():
        theirs = _median(runs[peer], row.figure)
        better, worse = (ours, theirs) if row.unit == SPEED else (theirs, ours)
        ratio = better / worse if worse else float("inf")
        goal = "" if target is None else _verdict(f"{target:g}×", ratio >= target)
        yield [*start, peer, _amount(theirs, row.unit), _amount(ratio, "×"), goal, f"{our_peak} / {_peak(runs[peer])}"]
        start = ["", ""]


def _median(runs: list[Figures], figure: str) -> float:
    return float(statistics.median(run[figure] for run in runs))


def _peak(runs: list[Figures]) -> str:
    return f"{_median(runs, 'peak') / 1e6:.0f}"


def _verdict(target: str, met: bool) -> str:
    return target if met else f"{target}, **missed**"


def _amount(value: float, unit: str) -> str:
    value *= _UNITS.get(unit, 1)
    digits = 0 if value >= 99.95 else 1 if value >= 9.995 else 2 if value >= 0.9995 else 3
    return f"{value:.{digits}f}{_suffix(unit)}"


def _suffix(unit: str) -> str:
    return unit if unit.startswith("×") else f" {unit}"
