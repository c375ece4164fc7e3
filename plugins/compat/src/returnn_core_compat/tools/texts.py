"""What the tools share that read texts from a dataset."""

import argparse
from collections.abc import Mapping
from types import ModuleType

from returnn_core import UserError, open_dataset
from returnn_core.kit import install_hint, named_dataset, start_config


def text_plugin() -> ModuleType:
    try:
        import returnn_core_datasets_text
    except ModuleNotFoundError:
        raise UserError(f"This tool needs {install_hint('datasets_text')}") from None
    return returnn_core_datasets_text


def add_dataset_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--dataset", metavar="DICT", help="a dataset dict as text")
    parser.add_argument("--config", metavar="FILE", help="a config; without --dataset, its `eval` is read")
    parser.add_argument("--key", default="raw", help="the key with strings or UTF-8 bytes (default: raw)")
    parser.add_argument("--startseq", type=int, default=0, metavar="N", help="the first position (default: 0)")
    parser.add_argument("--endseq", type=int, default=-1, metavar="N", help="the last position (default: the end)")
    parser.add_argument("--verbosity", type=int, default=3, metavar="N", help="as log_verbosity")


def read_dataset(options: argparse.Namespace) -> dict[str, str]:
    """The texts of epoch 1 by tag, in that epoch's order."""
    config = start_config([options.config] if options.config else [])
    spec, defaults = options.dataset, None
    if spec is None:
        spec, defaults = named_dataset(config, "eval")
    with open_dataset(spec, defaults=defaults) as dataset:
        texts: dict[str, str] = text_plugin().dataset_texts(dataset, options.key)
    return texts


def chosen_positions(texts: Mapping[str, str], options: argparse.Namespace) -> dict[str, str]:
    end = len(texts) if options.endseq < 0 else options.endseq + 1
    chosen = dict(list(texts.items())[options.startseq : end])
    if options.startseq < 0 or not chosen:
        raise UserError(
            f"--startseq {options.startseq} and --endseq {options.endseq} choose none of the {len(texts)} sequences. "
            "Positions count from 0."
        )
    return chosen
