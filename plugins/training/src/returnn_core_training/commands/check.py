"""The arguments, and the report as text."""

import argparse
import math
import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, redirect_stdout
from typing import Any

from returnn_core.kit import checking, command_parser, parse_with_overrides
from returnn_core_training.check import Findings
from returnn_core_training.check.examination import examine
from returnn_core_training.output import counted, print_json, print_table, printable

_QUICK_DOWNLOAD_BYTES = 256e6


def main(arguments: list[str]) -> int:
    options, overrides = parse_with_overrides(_parser(), arguments)
    findings = Findings()
    limit = math.inf if options.deep else _QUICK_DOWNLOAD_BYTES
    with _printing_to_stderr(), findings.taking_the_log(), checking(findings.fault, limit):
        report = examine(options.files, overrides, findings, deep=options.deep, step=options.step)
    failed = bool(findings.faults or (options.strict and findings.warnings))
    report = {"ok": not failed, "faults": list(findings.faults), "warnings": list(findings.warnings), **report}
    if options.json:
        print_json(report)
    else:
        _print_report(report)
    return int(failed)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "check",
        "List all faults of a config and its data, then sizes, lengths, batches and padding.\n"
        "Exits with 1 if there is a fault. Changes no file of the training.\n"
        "Any number of `++key value` pairs may follow; they win over the files.",
        "config.py ++batch_size 20000 --step",
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="CONFIG", help="several load in order into one config")
    add("--deep", action="store_true", help="read every sequence, and list each bad one")
    add(
        "--step",
        action="store_true",
        help="run the largest batches through the model; on a GPU, find the largest batch_size",
    )
    add("--strict", action="store_true", help="exit with 1 on warnings too")
    add("--json", action="store_true", help="print JSON in place of text")
    return parser


@contextmanager
def _printing_to_stderr() -> Iterator[None]:
    """Standard output is for the report, whatever a config, its libraries or their processes print."""
    sys.stdout.flush()
    saved = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        os.dup2(saved, 1)
        os.close(saved)


def _print_report(report: Mapping[str, Any]) -> None:
    for kind in ("fault", "warning"):
        for message in report[f"{kind}s"]:
            print(f"{kind}: " + "\n  ".join(map(printable, message.split("\n"))))
    if report["faults"] or report["warnings"]:
        print()
    for name, dataset in report["datasets"].items():
        _print_dataset(name, dataset)
    if report["model"]:
        _print_model(report["model"])
    for name, step in report["steps"].items():
        _print_step(name, step)
    if report["fitting"]:
        _print_fitting(report["fitting"])
    print(f"{counted(len(report['faults']), 'fault')}, {counted(len(report['warnings']), 'warning')}.")


def _print_model(model: Mapping[str, Any]) -> None:
    line = f"Model: {model['class']} with {counted(model['parameters'], 'parameter')}"
    if model["weights"]:
        line += f", from {model['weights']}"
    if "first_epoch" in model:
        line += f". The next epoch is {model['first_epoch']}"
    print(f"{line}.")


def _print_step(name: str, step: Mapping[str, Any]) -> None:
    facts = [f"{key} {tuple(shape)}" for key, shape in step["shapes"].items()]
    facts += [f"{loss} {value:.6g}" for loss, value in step["losses"].items()]
    facts.append(f"{step['seconds']:.2f} s on {step['device']}")
    if step["peak_gpu_bytes"]:
        facts.append(f"{step['peak_gpu_bytes'] / 2**30:.2f} GiB at the peak")
    print(printable(f"Largest batch of {name}: {', '.join(facts)}"))


def _print_fitting(fitting: Mapping[str, Any]) -> None:
    name, key, value = fitting["dataset"], fitting["key"], fitting["value"]
    if value is None:
        print(printable(f"Any {key} fits the device for {name}, as max_seqs or the data limit its batches."))
    else:
        print(printable(f"The largest {key} that fits the device for {name}: {value}"))


def _print_dataset(name: str, dataset: Mapping[str, Any]) -> None:
    about = "about " if dataset["estimated"] else ""
    facts = [
        ("{} stored", dataset["seqs_stored"], "sequence"),
        ("{} to a pass", dataset["epochs_per_pass"] if dataset["epochs_per_pass"] != 1 else None, "epoch"),
        ("{} per epoch", dataset["seqs_per_epoch"], "sequence"),
        (about + "{} per epoch", dataset["batches_per_epoch"], "batch"),
    ]
    known = ", ".join(form.format(counted(count, noun)) for form, count, noun in facts if count is not None)
    print(printable(f"{name}: {known or 'size unknown'}"))
    rows = [["key", "type", "min", "median", "mean", "max", "padding"]]
    rows += [_key_row(key, summary) for key, summary in dataset["keys"].items()]
    print_table(rows, left=(0, 1), indent="  ")
    if dataset["estimated"]:
        print("  Estimated from a sample. --deep gives exact figures.")
    print()


def _key_row(key: str, summary: Mapping[str, Any]) -> list[str]:
    kind = list(summary["shape"]) or ""
    if summary["sparse"] and summary["dim"]:
        kind = f"{summary['dim']} classes"
    lengths = ["-"] * 4
    if summary["lengths"]:
        lengths = [f"{value:,.0f}" for value in summary["lengths"].values()]
    padding = "-" if summary["padding"] is None else f"{summary['padding']:.1%}"
    return [key, f"{summary['dtype']} {kind}", *lengths, padding]
