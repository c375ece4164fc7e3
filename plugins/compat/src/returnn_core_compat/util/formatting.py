"""Sizes, times and progress as text."""

import shutil
import sys
import time
from typing import IO, Any


def human_size(n: float, factor: int = 1000, frac: float = 0.8, prec: int = 1) -> str:
    """Such as "1.5K", with `prec` decimals. A unit is `factor` times the last, and is used above `frac` of it."""
    for power, unit in ((4, "T"), (3, "G"), (2, "M"), (1, "K")):
        if n > frac * factor**power:
            return f"{n / factor**power:.{prec}f}{unit}"
    return str(n)


def human_bytes_size(n: float, factor: int = 1024, frac: float = 0.8, prec: int = 1) -> str:
    return human_size(n, factor, frac, prec) + "B"


def hms(s: float) -> str:
    """Seconds as "h:mm:ss"."""
    whole = int(s)
    return f"{whole // 3600}:{whole // 60 % 60:02}:{whole % 60:02}"


def hms_fraction(s: float, decimals: int = 4) -> str:
    """Seconds as "h:mm:ss.ffff"."""
    if not decimals:
        return hms(s)
    whole, fraction = f"{s:.{decimals}f}".split(".")
    return f"{hms(int(whole))}.{fraction}"


def progress_bar(complete: float = 1.0, prefix: str = "", suffix: str = "", file: IO[str] | None = None) -> None:
    """Draws a bar over the terminal's current line. Other files get nothing."""
    file = file or sys.stdout
    if not file.isatty():
        return
    ending = f"{complete:7.2%} {suffix}"
    width = max(shutil.get_terminal_size().columns - len(prefix) - len(ending) - 5, 0)
    bar = "|" * round(width * complete)
    print(f"\r{prefix} [{bar:<{width}}] {ending}", end="", file=file, flush=True)


class _Pass:
    """The loop that `progress_bar_with_time` follows. A new one begins when the share falls."""

    start = 0.0
    complete = float("inf")


def progress_bar_with_time(complete: float = 1.0, prefix: str = "", **kwargs: Any) -> None:
    """`progress_bar` with the time so far and an estimate of the rest."""
    if complete < _Pass.complete:
        _Pass.start = time.monotonic()
    _Pass.complete = complete
    elapsed = time.monotonic() - _Pass.start
    parts = [prefix] if prefix else []
    parts.append(hms(elapsed))
    if complete > 0:
        parts.append(f"{hms(elapsed / complete - elapsed)} left")
    progress_bar(complete, prefix=", ".join(parts), **kwargs)
