"""Versions, and the names of classes and checkpoints."""

import os
import re
from importlib import metadata

from returnn_core.kit import FilePath

# The release of RETURNN whose behaviour we follow. Set-ups compare it with the date of a feature that they need.
VERSION = "1.20261022.211313"
LONG_VERSION = f"{VERSION}+returnn-core.{metadata.version('returnn-core')}"


def describe_returnn_version() -> str:
    return f"returnn-core {metadata.version('returnn-core')}"


def camel_case_to_snake_case(name: str) -> str:
    """Turns "LSTMLayer" into "lstm_layer"."""
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|(?<=.)(?=[A-Z][a-z])", "_", name).lower()


def model_epoch_from_filename(filename: FilePath) -> int | None:
    """The last `.<digits>` in the name of the checkpoint, or of the file that it links to."""
    for path in (filename, f"{filename}.pt"):
        epoch = _epoch_in_name(os.path.realpath(path))
        if os.path.islink(path) and epoch is not None:
            return epoch
    return _epoch_in_name(filename)


def _epoch_in_name(path: FilePath) -> int | None:
    numbers = re.findall(r"\.([0-9]+)", os.path.basename(path))
    if not numbers:
        return None
    return int(numbers[-1])
