"""`returnn-core hdf-dump`: store one epoch of a dataset as an HDF file."""

import argparse
import math
import os

import h5py

from returnn_core import UserError, open_dataset
from returnn_core.kit import (
    command_parser,
    dataset_dict,
    log,
    named_dataset,
    parse_with_overrides,
    require_file,
    start_config,
    start_log,
)
from returnn_core_datasets_hdf.dataset_writer import HDFDatasetWriter


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "hdf-dump",
        "Store one epoch of a dataset, in that epoch's order, as a file for HDFDataset.\n"
        "Any number of `++key value` pairs may follow; they win over the config.",
        "dataset.config train.hdf --epoch 2 --end_seq 999",
    )
    parser.add_argument("source", metavar="CONFIG_OR_DATASET", help="a config that sets `train`, or a dataset as text")
    parser.add_argument("out", metavar="OUT", help="the file to write; it may exist if it is empty")
    parser.add_argument("--start_seq", type=int, default=0, metavar="N", help="the first position (default: 0)")
    parser.add_argument("--end_seq", type=_position, default=math.inf, metavar="N", help="the last position, included")
    parser.add_argument("--epoch", type=int, default=1, metavar="N", help="counts from 1 (default: 1)")
    options, overrides = parse_with_overrides(parser, arguments)
    if os.path.isfile(options.out) and os.path.getsize(options.out):
        raise UserError(f"{options.out} exists and is not empty. Remove it, or choose another name.")

    start_log()
    if _is_config(options.source):
        config = start_config([options.source], overrides)
        if config.typed_value("train") is None:
            raise UserError(f"{options.source} does not set `train`. Add: train = {{'class': ..., ...}}")
    else:
        config = start_config([], overrides)
        config.set("train", dataset_dict(options.source))
    spec, defaults = named_dataset(config, "train")
    with HDFDatasetWriter(options.out) as writer, open_dataset(spec, name="train", defaults=defaults) as dataset:
        writer.dump_from_dataset(dataset, options.epoch, options.start_seq, options.end_seq)
    log.info("Wrote %s.", options.out)


def _position(text: str) -> float:
    if text == "inf":
        return math.inf
    try:
        return int(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is neither a whole number nor inf") from None


def _is_config(source: str) -> bool:
    if os.path.isfile(source):
        return not source.endswith((".hdf", ".h5", ".hdf5")) and not h5py.is_hdf5(require_file(source))
    if not source.endswith("Dataset") and not any(mark in source for mark in "{:,"):
        require_file(source)
    return False
