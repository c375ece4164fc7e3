"""`returnn-core profile`: run a config's data path alone, and show where its time goes."""

import argparse
import json
import sys
import time
from collections import Counter
from collections.abc import Collection, Mapping
from contextlib import closing, redirect_stdout
from typing import Any

import attrs

from returnn_core import Config, Dataset, open_dataset
from returnn_core.kit import (
    Batch,
    Batching,
    command_parser,
    data_threads,
    iter_batches,
    named_dataset,
    parse_with_overrides,
    stage,
    start_config,
    start_log,
)
from returnn_core_training.check.engine import find_check_task
from returnn_core_training.commands.stage_times import StageTime, recording_stages
from returnn_core_training.job import Job

_STAGES = ("open", "copy", "read", "decode", "callbacks", "features", "labels", "padding")


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "profile",
        "Read a config's batches as a training would, without the model, and print the throughput and the time\n"
        "per stage. Any number of `++key value` pairs may follow; they win over the files.",
        "config.py --seconds 10 ++num_data_threads 4",
    )
    add = parser.add_argument
    add("files", nargs="+", metavar="CONFIG")
    add("--dataset", default="train", metavar="NAME", help="the config's key, or a name in eval_datasets")
    add("--epoch", type=int, default=1, metavar="N", help="counts from 1 (default: 1)")
    add("--seconds", type=float, default=30, metavar="S", help="stop so long after the first batch (default: 30)")
    add("--json", action="store_true", help="print JSON")
    options, overrides = parse_with_overrides(parser, arguments)
    if not options.seconds >= 0:
        parser.error("--seconds has to be 0 or more; `inf` reads the whole epoch")
    with redirect_stdout(sys.stderr):  # What the config and its callbacks print is no part of the result.
        start_log()
        config = start_config(options.files, overrides)
        report = _profile(config, options)
    print(json.dumps(report) if options.json else _as_text(report))


@attrs.define
class _Totals:
    batches: int = 0
    seqs: int = 0
    bytes: int = 0
    frames: Counter[str] = attrs.Factory(Counter)
    padded_frames: Counter[str] = attrs.Factory(Counter)

    def add(self, batch: Batch) -> None:
        self.batches, self.seqs = self.batches + 1, self.seqs + len(batch.tags)
        self.bytes += sum(array.nbytes for array in batch.data.values())
        for key, lengths in batch.lengths.items():
            self.frames[key] += int(lengths.sum())
            self.padded_frames[key] += len(lengths) * batch.data[key].shape[1]


def _profile(config: Config, options: argparse.Namespace) -> dict[str, Any]:
    batching = _batching(config, train=options.dataset == "train")
    totals, first_batch, whole_epoch = _Totals(), None, True
    began, cpu_began = time.perf_counter(), time.process_time()
    with recording_stages() as times, _open(config, options.dataset) as dataset:
        with stage("open"):
            epoch = dataset.epoch(options.epoch)
        opened = ended = time.perf_counter()
        with closing(iter_batches(epoch, batching, keys=_used_keys(config, dataset))) as batches:
            for batch in batches:
                totals.add(batch)
                ended = time.perf_counter()
                first_batch = first_batch or ended
                if ended - first_batch >= options.seconds:
                    whole_epoch = next(batches, None) is None
                    break
    stages = {name: times.get(name, StageTime()) for name in (*_STAGES, *sorted(times))}
    unmarked = time.process_time() - cpu_began - sum(spent.cpu_seconds for spent in stages.values())
    counts = {"batches": totals.batches, "seqs": totals.seqs, "bytes": totals.bytes}
    return {
        "dataset": options.dataset,
        "epoch": options.epoch,
        "whole_epoch": whole_epoch,
        "threads": data_threads(),
        "open_seconds": opened - began,
        "first_batch_seconds": first_batch and first_batch - began,
        "seconds": ended - opened,
        **counts,
        "per_second": {name: count and count / (ended - opened) for name, count in counts.items()},
        "frames": totals.frames,
        "padding": {key: 1 - totals.frames[key] / padded for key, padded in totals.padded_frames.items() if padded},
        "stages": {name: attrs.asdict(spent) for name, spent in stages.items()},
        "other_cpu_seconds": max(unmarked, 0.0),
    }


def _batching(config: Config, *, train: bool) -> Batching:
    """An engine may add a way to form batches, such as a function of the user's."""
    engine = find_check_task(config.value("backend", None))
    job_class = engine.job_class if engine else Job
    return job_class.read_batching(config, train=train)


def _open(config: Config, name: str) -> Dataset:
    """With the default order that a training gives it."""
    spec, defaults = named_dataset(config, name, "Name one with --dataset.")
    with stage("open"):
        return open_dataset(spec, name=name, defaults=defaults)


def _used_keys(config: Config, dataset: Dataset) -> Collection[str] | None:
    """A training pads only what `extern_data` declares."""
    declared = config.typed_value("extern_data")
    if not isinstance(declared, Mapping):
        return None
    return [key for key in dataset.streams if key in declared] or None


def _as_text(report: Mapping[str, Any]) -> str:
    extent = "the whole epoch" if report["whole_epoch"] else "stopped before its end"
    lines = [f"Dataset {report['dataset']!r}, epoch {report['epoch']} ({extent}), up to {report['threads']} threads"]
    if report["batches"]:
        rate = report["per_second"]
        lines += [
            f"Opened in {report['open_seconds']:.2f} s; first batch after {report['first_batch_seconds']:.2f} s",
            f"Read {report['batches']:,} batches of {report['seqs']:,} sequences in {report['seconds']:.2f} s",
            f"Per second: {rate['batches']:,.1f} batches, {rate['seqs']:,.0f} sequences, {rate['bytes'] / 1e6:,.1f} MB",
            "Padding: " + (", ".join(f"{share:.1%} of {key}" for key, share in report["padding"].items()) or "none"),
        ]
    else:
        lines.append("The epoch has no batches")
    stages, other = report["stages"], report["other_cpu_seconds"]
    total = other + sum(spent["cpu_seconds"] for spent in stages.values()) or 1.0
    lines += ["", f"{'stage':<12}{'CPU s':>8}{'share':>8}{'elapsed s':>11}"]
    for name, spent in stages.items():
        cpu = spent["cpu_seconds"]
        lines.append(f"{name:<12}{cpu:>8.2f}{cpu / total:>8.0%}{spent['seconds']:>11.2f}")
    return "\n".join([*lines, f"{'other':<12}{other:>8.2f}{other / total:>8.0%}"])
