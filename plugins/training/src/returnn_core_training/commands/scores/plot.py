"""The picture of losses and rates: a panel for each loss, a colour for each run, a line style for each dataset."""

import math
import os
import re
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core import UserError
from returnn_core.kit import atomic_file, install_hint, log
from returnn_core_training.commands.scores.runs import ScoredRun, effective_rate
from returnn_core_training.output import printable

_FORMATS = ("png", "svg", "pdf")
_STYLES = ("-", "-.", (0, (1, 1)), (0, (5, 1, 1, 1, 1, 1)))  # Dashes are for the training set.
_MOST_MARKED = 10  # Beyond this many epochs, dots would hide the line.
_LONGEST_NAME = 60


def write_plot(runs: Sequence[ScoredRun], replayed: Sequence[Mapping[int, float]], out: str) -> None:
    kind = os.path.splitext(out)[1][1:].lower()
    if kind not in _FORMATS:
        raise UserError(f"Cannot tell the format of {out}. End the name in .png, .svg or .pdf.")
    if not any(run.scored for run in runs):
        raise UserError(f"There is nothing to plot, as no epoch in {runs[0].path} has a score yet. Wait for one.")
    try:
        import matplotlib
    except ImportError:
        raise UserError(f"--plot needs matplotlib, from {install_hint('training', 'plot')}") from None
    style: Any = {"text.usetex": False, "svg.fonttype": "none", "axes.grid": True, "grid.alpha": 0.3}
    try:
        os.makedirs(os.path.dirname(out) or ".", exist_ok=True)
        with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught, atomic_file(out) as draft:
            _figure(runs, replayed).savefig(draft, format=kind, dpi=120, bbox_inches="tight")
    except OSError as error:
        raise UserError(f"Cannot write {out}: {error.strerror}. Choose another place.") from None
    if any("Glyph" in str(warning.message) for warning in caught) and kind != "svg":
        log.warning("The font lacks some characters of the names. A plot that ends in .svg shows them.")


def _figure(runs: Sequence[ScoredRun], replayed: Sequence[Mapping[int, float]]) -> Any:
    from matplotlib.figure import Figure

    parts = {key: _dataset_and_loss(key) for run in runs for key in run.keys}
    losses = sorted({loss for _, loss in parts.values()})
    others = sorted({dataset for dataset, _ in parts.values()} - {"train"})
    styles: dict[str, Any] = {name: _STYLES[n % len(_STYLES)] for n, name in enumerate(others)}
    if any(dataset == "train" for dataset, _ in parts.values()):
        styles["train"] = "--"
    columns = 2 if len(losses) == 3 else min(len(losses) + 1, 3)
    rows = math.ceil((len(losses) + 1) / columns)
    figure = Figure(figsize=(5 * columns, 3.6 * rows), layout="constrained")
    *panels, rates = (
        _panel(figure.add_subplot(rows, columns, n), title) for n, title in enumerate([*losses, "learning rate"], 1)
    )
    for number, run in enumerate(runs):
        colour, best = _colour(number), run.best()
        for key in run.keys:
            (dataset, loss), values = parts[key], run.values(key)
            panel = panels[losses.index(loss)]
            _draw(panel, values, colour, styles[dataset])
            if key in best and dataset != "train":
                panel.plot(best[key], values[best[key]], "*", color=colour, markersize=12)
        _draw(rates, {epoch: effective_rate(data) for epoch, data in run.scored.items()}, colour, "-")
        if replayed:
            _draw(rates, replayed[number], colour, ":")
    for panel in (*panels, rates):
        _choose_scale(panel)
    if replayed:
        styles["replayed rate"] = ":"
    _add_legend(figure, _legend_entries(runs, styles, marks_best=bool(others)))
    return figure


def _legend_entries(runs: Sequence[ScoredRun], styles: Mapping[str, Any], *, marks_best: bool) -> list[tuple[str, Any]]:
    from matplotlib.lines import Line2D

    entries = [(run.name, Line2D([], [], color=_colour(n), linewidth=4)) for n, run in enumerate(runs)]
    entries += [(name, Line2D([], [], color="black", linestyle=style)) for name, style in styles.items()]
    if marks_best:
        entries.append(("best", Line2D([], [], color="black", linestyle="", marker="*", markersize=10)))
    return entries


def _dataset_and_loss(key: str) -> tuple[str, str]:
    """The torch engine writes `dev_loss_ce`, TensorFlow wrote `dev_score_ce`, and MiniReturnn `ce` for training."""
    match = re.fullmatch(r"(.+?)_loss_(.+)", key, re.S) or re.fullmatch(r"(.+?)_((?:score|error).*)", key, re.S)
    if match:
        return (match[1], match[2])
    return ("train", key)


def _colour(number: int) -> Any:
    from matplotlib import colormaps

    return colormaps["tab20"](number * 2 % 20 + number // 10 % 2)  # The strong colours, then the pale ones.


def _panel(axes: Any, title: str) -> Any:
    axes.set_title(_short(title), parse_math=False)
    axes.set_xlabel("epoch")
    axes.xaxis.get_major_locator().set_params(integer=True, min_n_ticks=1)
    return axes


def _draw(axes: Any, values: Mapping[int, float | None], colour: Any, style: Any) -> None:
    heights = [value if value is not None and math.isfinite(value) else math.nan for value in values.values()]
    axes.plot(list(values), heights, color=colour, linestyle=style, marker="." if len(values) <= _MOST_MARKED else "")


def _choose_scale(axes: Any) -> None:
    """A wide range would press the late epochs flat."""
    lowest, highest = axes.dataLim.intervaly
    if 0 < 10 * lowest < highest:
        axes.set_yscale("log")
        axes.yaxis.get_major_locator().set_params(subs=(1, 2, 5) if highest < 1000 * lowest else (1,))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.yaxis.set_minor_formatter("")


def _add_legend(figure: Any, entries: Sequence[tuple[str, Any]]) -> None:
    handles = [handle for _, handle in entries]
    legend = figure.legend(handles, ["-"] * len(handles), loc="upper left", bbox_to_anchor=(1, 0.95), frameon=False)
    for text, (name, _) in zip(legend.get_texts(), entries, strict=True):  # A label's leading _ would hide it.
        text.set(text=_short(name), parse_math=False)


def _short(name: str) -> str:
    name, half = printable(name), _LONGEST_NAME // 2
    if len(name) <= _LONGEST_NAME:
        return name
    return f"{name[:half]}…{name[-half:]}"
