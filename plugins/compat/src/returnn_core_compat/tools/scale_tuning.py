"""`tools/torch_scale_tuning.py`: its flags and its output files. It needs no torch."""

import argparse
import functools
import importlib.util
import json
import math
from collections.abc import Collection, Mapping
from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import Array, atomic_file, command_parser, suggest, whole_number
from returnn_core_compat.tools.nbest_files import read_lists
from returnn_core_compat.tools.scale_search import Scales, Search, Space

_MOST_GRID_POINTS = 1_000_000


def main(arguments: list[str]) -> None:
    options = _parser().parse_args(arguments)
    names = options.names
    if len(names) != len(options.scores) or len(set(names)) != len(names):
        raise UserError(f"--names has {names} for {len(options.scores)} files. Give each file a name of its own.")
    space = _space(options)
    num_steps = whole_number(options.num_steps, "--num-steps", least=2)
    num_iterations = whole_number(options.num_iterations, "--num-iterations", least=1)
    uses_grid = options.search_mode == "grid" or (options.search_mode == "auto" and len(space.ranges) == 2)
    if uses_grid and num_steps ** len(space.ranges) > _MOST_GRID_POINTS:
        raise UserError(f"The grid has more than {_MOST_GRID_POINTS} points. Use --search-mode single, or fewer steps.")
    plot = None
    if options.output_grid_plot:
        _require_plottable(uses_grid and len(space.ranges) == 2)
        plot = functools.partial(_plot, options.output_grid_plot)

    lists = read_lists(dict(zip(names, options.scores, strict=True)), options.ref)
    search = Search(lists, space, num_steps, num_iterations)
    found = search.on_a_grid(plot) if uses_grid else search.one_at_a_time()
    scales = {name: found[name] for name in names}
    real_scales = space.real(scales)
    print(f"Scales: {scales}\nReal scales: {real_scales}\nWord error rate: {lists.error_rate(real_scales):.2f}%")
    _write(options.output_scales, scales)
    _write(options.output_real_scales, real_scales)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "tune-scales",
        "Find the scales of several scores with which n-best lists give the fewest word errors.",
        "--names am lm --scores am.py.gz lm.py.gz --ref references.py --fixed-scales am 1",
    )
    add = parser.add_argument
    add("--names", nargs="+", required=True, metavar="NAME", help="one for each score file")
    add("--scores", nargs="+", required=True, metavar="FILE", help="dicts from tag to a list of (score, text)")
    add("--ref", required=True, metavar="FILE", help="a dict from tag to text")
    add("--evaluation", choices=["edit_distance"], default="edit_distance")
    add("--fixed-scales", nargs="*", default=[], metavar="NAME VALUE")
    add("--negative-scales", nargs="*", default=[], metavar="NAME", help="the real scale has a minus sign")
    add("--scale-relative-to", nargs="*", default=[], metavar="NAME OTHER", help="the real scale is times OTHER's")
    add("--max-scale", type=float, default=2.0, metavar="VALUE", help="the end of each range (default: 2)")
    add("--min-scales", nargs="*", default=[], metavar="NAME VALUE", help="the start of a range (default: 0)")
    add("--max-scales", nargs="*", default=[], metavar="NAME VALUE")
    add("--search-mode", choices=["auto", "grid", "single"], default="auto", help="auto: a grid for two free scales")
    add("--num-steps", type=int, default=21, metavar="N", help="values per range and round (default: 21)")
    add("--num-iterations", type=int, default=10, metavar="N", help="rounds at most (default: 10)")
    add("--output-scales", metavar="FILE", help="gets the scales as JSON")
    add("--output-real-scales", metavar="FILE", help="gets the real scales as JSON")
    add("--output-grid-plot", metavar="PREFIX", help="writes PREFIX.<round>.pdf")
    add("--device", help="has no effect on the result")
    add("--batch-size", type=int, help="has no effect on the result")
    return parser


def _space(options: argparse.Namespace) -> Space:
    names = options.names
    fixed = _numbers(options.fixed_scales, "--fixed-scales", names)
    minima = _numbers(options.min_scales, "--min-scales", names)
    maxima = _numbers(options.max_scales, "--max-scales", names)
    relative_to = _pairs(options.scale_relative_to, "--scale-relative-to", names)
    _require_known(relative_to.values(), "--scale-relative-to", names)
    _require_known(options.negative_scales, "--negative-scales", names)
    ranges = {name: (minima.get(name, 0.0), maxima.get(name, options.max_scale)) for name in names if name not in fixed}
    for name, (low, high) in ranges.items():
        if not low <= high < math.inf:
            raise UserError(f"The range of {name!r} is from {low} to {high}. Correct --min-scales or --max-scales.")
    return Space(fixed, ranges, frozenset(options.negative_scales), relative_to)


def _pairs(words: list[str], flag: str, names: Collection[str]) -> dict[str, str]:
    if len(words) % 2:
        raise UserError(f"{flag} has {words}. Give pairs, each of which begins with a name.")
    _require_known(words[::2], flag, names)
    return dict(zip(words[::2], words[1::2], strict=True))


def _numbers(words: list[str], flag: str, names: Collection[str]) -> Scales:
    numbers = {}
    for name, text in _pairs(words, flag, names).items():
        try:
            numbers[name] = float(text)
        except ValueError:
            numbers[name] = math.nan
        if not math.isfinite(numbers[name]):
            raise UserError(f"{flag} has {text!r} for {name!r}. Use a finite number.")
    return numbers


def _require_known(used: Collection[str], flag: str, names: Collection[str]) -> None:
    for name in used:
        if name not in names:
            raise UserError(f"{flag} has {name!r}, which is not among --names. {suggest(name, names)}")


def _require_plottable(is_flat_grid: bool) -> None:
    if not is_flat_grid:
        raise UserError("--output-grid-plot needs a grid over two free scales. Remove it, or fix all other scales.")
    if importlib.util.find_spec("matplotlib") is None:
        raise UserError("--output-grid-plot needs matplotlib. Install it with: pip install matplotlib")


def _plot(prefix: str, round_number: int, axes: Mapping[str, Array], rates: Array) -> None:
    from matplotlib.figure import Figure

    (row_name, rows), (column_name, columns) = axes.items()
    figure = Figure()
    chart = figure.add_subplot()
    chart.set_xlabel(column_name, parse_math=False)
    chart.set_ylabel(row_name, parse_math=False)
    figure.colorbar(chart.pcolormesh(columns, rows, rates, shading="nearest"), label="word error rate in %")
    with atomic_file(f"{prefix}.{round_number}.pdf") as temporary:
        figure.savefig(temporary, format="pdf")


def _write(path: str | None, scales: Scales) -> None:
    if path:
        with atomic_file(path) as temporary:
            Path(temporary).write_text(json.dumps(scales) + "\n", "utf-8")
