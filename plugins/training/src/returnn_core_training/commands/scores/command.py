"""The arguments, the table, and the replay of a rate control."""

import argparse
import math
import sys
from collections.abc import Mapping
from contextlib import redirect_stdout
from typing import Any

from returnn_core import Config
from returnn_core.kit import (
    command_parser,
    error_context,
    examples,
    load_config,
    log,
    misspelt_keys,
    parse_with_overrides,
)
from returnn_core_training.commands.scores.plot import write_plot
from returnn_core_training.commands.scores.runs import ScoredRun, effective_rate, read_runs
from returnn_core_training.job import NewbobKeys, RateKeys
from returnn_core_training.output import print_json, print_table, printable
from returnn_core_training.scores import EpochData, Epochs, RateSchedule


def main(arguments: list[str]) -> int:
    parser = _parser()
    options, overrides = parse_with_overrides(parser, arguments)
    if options.verify and not options.replay:
        parser.error("--verify needs --replay CONFIG")
    if overrides and not options.replay:
        parser.error(f"++{overrides[0][0]} needs --replay CONFIG")
    runs = read_runs(options.places, options.key)
    replayed: list[dict[int, float]] = []
    if options.replay:
        with redirect_stdout(sys.stderr):  # A config may print.
            config = load_config([options.replay], overrides)
            for key, known in misspelt_keys(config).items():
                log.warning("Nothing reads the config key %r. Did you mean %r?", key, known)
            with error_context(options.replay):
                replayed = [_replay(config, run) for run in runs]
    if options.plot:
        write_plot(runs, replayed, options.plot)
    pairs = [(run, replayed[number] if replayed else None) for number, run in enumerate(runs)]
    if options.json:
        print_json({"runs": [_report(run, rates) for run, rates in pairs]})
    else:
        for number, (run, rates) in enumerate(pairs):
            print("\n" * bool(number) + printable(run.path))
            _print_run(run, rates)
    return int(options.verify and any(_differing(run, rates or {}) for run, rates in pairs))


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "scores",
        "Show the rates and scores of trainings. A * marks the best value of each score.",
        "baseline/ larger/learning_rates --key 'dev_*' --plot scores.png",
    )
    add = parser.add_argument
    add("places", nargs="+", metavar="FILE_OR_DIR", help="a learning_rate_file, or the folder of a run")
    add("--key", action="append", default=[], metavar="PATTERN", help="show only these scores; may be repeated")
    add("--plot", metavar="OUT.png", help="draw all runs in one picture: .png, .svg or .pdf")
    add("--replay", metavar="CONFIG", help="add the rates that this config would choose; `++key value` pairs change it")
    add("--verify", action="store_true", help="with --replay: exit with 1 if a stored rate differs")
    add("--json", action="store_true", help="print JSON in place of the table")
    return parser


def _replay(config: Config, run: ScoredRun) -> dict[int, float]:
    """The rate of each scored epoch and of the next, each chosen from the scores and the replayed rates before it."""
    schedule = RateSchedule(RateKeys.parse(config, "train"), NewbobKeys.parse(config, "train"))
    rates = {}
    epochs: Epochs = {}
    schedule.add_listed(epochs, None)
    last = max(run.scored, default=0)
    for epoch in [*(epoch for epoch in sorted(run.epochs) if epoch <= last), last + 1]:
        rates[epoch] = schedule.base_rate(epochs, epoch)
        if epoch <= last:
            epochs[epoch] = EpochData(rates[epoch], run.epochs[epoch].scores)
    return rates


def _differing(run: ScoredRun, rates: Mapping[int, float]) -> list[int]:
    stored = {epoch: run.epochs[epoch].learning_rate for epoch in rates if epoch in run.epochs}
    return [e for e, rate in stored.items() if rate is not None and not math.isclose(rate, rates[e], rel_tol=1e-6)]


def _report(run: ScoredRun, rates: Mapping[int, float] | None) -> dict[str, Any]:
    epochs = [
        {
            "epoch": epoch,
            "learning_rate": data.learning_rate,
            "effective_learning_rate": effective_rate(data),
            "scores": {key: data.error[key] for key in run.keys if key in data.error},
        }
        for epoch, data in run.scored.items()
    ]
    best = {key: {"epoch": epoch, "value": run.epochs[epoch].error[key]} for key, epoch in run.best().items()}
    report = {"name": run.name, "file": run.path, "epochs": epochs, "best": best}
    if rates is not None:
        return {**report, "replay": {"rates": rates, "differing_epochs": _differing(run, rates)}}
    return report


def _print_run(run: ScoredRun, rates: Mapping[int, float] | None) -> None:
    scored = run.scored
    if not scored:
        print("No epoch has a score yet.")
        return
    rate_columns: dict[str, Mapping[int, float | None]] = {"rate": {e: d.learning_rate for e, d in scored.items()}}
    effective = {epoch: effective_rate(data) for epoch, data in scored.items()}
    if effective != rate_columns["rate"]:
        rate_columns["effective"] = effective
    if rates:
        rate_columns["replayed"] = rates
    best = run.best()
    rows: list[list[object]] = [["epoch", *rate_columns, *(f"{key} " for key in run.keys)]]
    for epoch, data in scored.items():
        scores = [_number(data.error.get(key), "#.6g") + ("*" if best.get(key) == epoch else " ") for key in run.keys]
        rows.append([epoch, *(_number(column[epoch], ".6g") for column in rate_columns.values()), *scores])
    print_table(rows)
    for key in [key for key in best if key.startswith("dev_")] or best:
        print(f"Best {printable(key)}: {run.epochs[best[key]].error[key]:.6g} in epoch {best[key]}")
    if rates:
        differing = _differing(run, rates)
        verdict = f"other rates in the epochs {examples(differing, 20)}" if differing else "the stored rates"
        print(f"The replay gives {verdict}. Epoch {max(rates)} would get {rates[max(rates)]:.6g}.")


def _number(value: float | None, form: str) -> str:
    if value is None:
        return "-"
    return format(value, form)
