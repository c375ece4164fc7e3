"""`returnn-core dump-dataset`: show a dataset's keys, sequences and statistics."""

import argparse
import json
import os
import sys
from contextlib import closing, redirect_stdout
from typing import Any

import numpy as np

from returnn_core import Dataset, Seq, Stream, UserError, open_dataset
from returnn_core._cli.arguments import command_parser, parse_with_overrides
from returnn_core._cli.moments import Moments
from returnn_core._config.datasets import named_dataset
from returnn_core._config.startup import start_config
from returnn_core._data.opening import dataset_dict
from returnn_core._errors import examples, suggest
from returnn_core._files.text import require_file
from returnn_core._logs import start_log
from returnn_core._progress import Progress

_HDF_MAGIC = b"\x89HDF"


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "dump-dataset",
        "Print a dataset's keys, target keys and labels, some of its sequences, and statistics.\n"
        "Any number of `++key value` pairs may follow; they win over the config.",
        "returnn.config --endseq -1 --type null --stats --dump_stats stats",
    )
    add = parser.add_argument
    add("source", metavar="CONFIG_OR_DATASET", help="a config, an HDF file, or a dataset as text")
    add("--dataset", default="train", metavar="NAME", help="the config's key, or a name in eval_datasets")
    add("--epoch", type=int, default=1, metavar="N", help="counts from 1 (default: 1)")
    add("--startseq", type=int, default=0, metavar="N", help="the first position (default: 0)")
    add("--endseq", type=int, default=10, metavar="N", help="the last position, or -1 for all (default: 10)")
    add("--type", choices=["stdout", "print_shape", "print_tag", "null"], default="stdout", help="what to show of each")
    add("--key", default="data", help="the key that statistics are about (default: data)")
    add("--stats", action="store_true", help="print the mean and standard deviation per feature")
    add("--dump_stats", metavar="PREFIX", help="write them to PREFIX.mean.txt and PREFIX.std_dev.txt")
    add("--verbosity", type=int, default=3, metavar="N", help="of the log, from 0 to 5")
    add("--json", action="store_true", help="print JSON")
    options, overrides = parse_with_overrides(parser, arguments)
    if options.startseq < 0 or (options.endseq != -1 and options.endseq < options.startseq):
        parser.error("--startseq has to be from 0 to --endseq")
    with redirect_stdout(sys.stderr if options.json else sys.stdout):
        start_log(verbosity=options.verbosity)
        with _open(options.source, options.dataset, overrides) as dataset:
            report = _dump(dataset, options)
    if options.json:
        print(json.dumps(report, default=_plain))


def _open(source: str, name: str, overrides: list[tuple[str, str]]) -> Dataset:
    is_text = not os.path.exists(source) and (source.endswith("Dataset") or any(mark in source for mark in "{:,"))
    if not is_text:
        with open(require_file(source), "rb") as file:
            is_text = file.read(len(_HDF_MAGIC)) == _HDF_MAGIC
    if is_text:
        config = start_config([], overrides)
        config.set(name, dataset_dict(source))
    else:
        config = start_config([source], overrides)
    spec, defaults = named_dataset(config, name, "Name one with --dataset.")
    if name != "train":  # A training sorts its evaluation sets only to save padding.
        defaults = {}
    return open_dataset(spec, name=name, defaults=defaults)


def _dump(dataset: Dataset, options: argparse.Namespace) -> dict[str, Any]:
    streams, say = dataset.streams, (lambda *_: None) if options.json else print
    moments = _moments(dataset, options.key) if options.stats or options.dump_stats else None
    say(f"Dataset keys: {list(streams)}\nDataset target keys: {list(dataset.target_keys)}")
    for key, stream in streams.items():
        say(f"  {key}: {_describe(stream)}")
    fields = ("dtype", "shape", "sparse", "dim", "labels")
    keys = {key: {field: getattr(stream, field) for field in fields} for key, stream in streams.items()}
    report: dict[str, Any] = {"keys": keys, "target_keys": dataset.target_keys, "seqs": [], "count": 0}
    epoch = dataset.epoch(options.epoch)
    with closing(epoch.numbered(options.startseq)) as numbered, Progress("Reading", epoch.size, "seqs") as progress:
        for position, seq in numbered:
            if 0 <= options.endseq < position:
                break
            report["count"] += 1
            if moments:
                moments.add(seq.data[options.key])
            if options.type == "null":
                progress.update(position + 1)
            elif options.json:
                report["seqs"].append({"position": position, "tag": seq.tag, "data": _shown(seq, options.type)})
            else:
                _print_seq(position, seq, dataset, options.type)
    say(f"Read {report['count']} sequences" + ("." if epoch.size is None else f" of {epoch.size}."))
    if moments:
        report["stats"] = moments.summary()
        say("\n".join(f"{options.key} {name}: {value}" for name, value in report["stats"].items()))
        if options.dump_stats:
            moments.save(options.dump_stats)
    return report


def _moments(dataset: Dataset, key: str) -> Moments:
    numeric = [name for name, stream in dataset.streams.items() if stream.dtype not in ("string", "object")]
    if key not in numeric:
        raise UserError(f"Dataset {dataset.name!r} has no numbers under --key {key!r}. {suggest(key, numeric)}")
    return Moments()


def _describe(stream: Stream) -> str:
    shape = ", ".join(["time"] * stream.has_time + [str(size or "?") for size in stream.shape])
    classes = f", sparse with {stream.dim or 'an unknown number of'} classes" if stream.sparse else ""
    return f"{stream.dtype} [{shape}]{classes}" + (f", labels {examples(stream.labels, 10)}" if stream.labels else "")


def _shown(seq: Seq, kind: str) -> dict[str, Any]:
    return {key: array if kind == "stdout" else array.shape for key, array in seq.data.items() if kind != "print_tag"}


def _print_seq(position: int, seq: Seq, dataset: Dataset, kind: str) -> None:
    print(f"seq {position} tag: {seq.tag}")
    for key, value in _shown(seq, kind).items():
        stream, text = dataset.streams[key], ""
        labels = stream.labels or ()
        if kind == "stdout" and stream.sparse and labels and all(0 <= index < len(labels) for index in value.flat):
            text = f" {[labels[index] for index in value.flat]}"
        print(f"seq {position} {key}: {value}{text}")


def _plain(value: Any) -> Any:
    if isinstance(value, bytes):
        return value.decode(errors="replace")
    return value.tolist() if isinstance(value, np.ndarray | np.generic) else list(value)
