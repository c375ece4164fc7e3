"""Formatting, file names and versions."""

import os
import pprint as standard_pprint
import re
import sys
from importlib import metadata
from typing import IO, Any

import numpy as np

from returnn_core.kit import FilePath

VERSION = metadata.version("returnn-core")


def describe_returnn_version() -> str:
    return f"returnn-core {VERSION}"


def human_bytes_size(n: float, factor: int = 1024, frac: float = 0.8, prec: int = 1) -> str:
    """Such as "1.5KB", with `prec` decimals. A unit is `factor` times the last, and is used above `frac` of it."""
    for power, unit in ((4, "TB"), (3, "GB"), (2, "MB"), (1, "KB")):
        if n > frac * factor**power:
            return f"{n / factor**power:.{prec}f}{unit}"
    return f"{n}B"


def hms(s: float) -> str:
    """Seconds as "h:mm:ss"."""
    whole = int(s)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


def model_epoch_from_filename(filename: FilePath) -> int | None:
    """The last `.<digits>` in the name of the checkpoint, or of the file that it links to."""
    for path in (filename, f"{filename}.pt"):
        if os.path.islink(path) and (epoch := _epoch_in_name(os.path.realpath(path))) is not None:
            return epoch
    return _epoch_in_name(filename)


def _epoch_in_name(path: FilePath) -> int | None:
    numbers = re.findall(r"\.([0-9]+)", os.path.basename(path))
    return int(numbers[-1]) if numbers else None


class _Printer(standard_pprint.PrettyPrinter):
    """Spells arrays out in full, where `repr` would shorten them."""

    def format(self, object: Any, context: dict[int, int], maxlevels: int, level: int) -> tuple[str, bool, bool]:
        if isinstance(object, np.ndarray):
            return f"numpy.array({object.tolist()!r}, dtype={str(object.dtype)!r})", True, False
        return super().format(object.item() if isinstance(object, np.generic) else object, context, maxlevels, level)


def pformat(obj: Any) -> str:
    """Python source for `obj`, with dicts in their own order and a final newline."""
    return _Printer(width=120, sort_dicts=False).pformat(obj) + "\n"


def pprint(obj: Any, *, file: IO[str] | None = None) -> None:
    (file or sys.stdout).write(pformat(obj))
