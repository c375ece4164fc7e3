"""Progress of long jobs: a bar on a terminal, and a plain line now and then in log files and pipes."""

import logging
import os
import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any, Self, TypeVar

from returnn_core._logs import log, log_to_files, show_bar

T = TypeVar("T")

_REDRAW_SECONDS = 0.1
_LINE_SECONDS = 60.0
# The width is fixed, as several losses would squeeze the bar away.
_WITH_TOTAL = "{desc}: {percentage:3.0f}%|{bar:10}| {remaining} left, {rate_noinv_fmt}{postfix}"
_WITHOUT_TOTAL = "{desc}: {n:,.0f}{unit} in {elapsed}, {rate_noinv_fmt}{postfix}"


class Progress:
    """A context manager. `note` gives the text at the end, such as the losses. The unit "B" stands for bytes.

    `total` is None if unknown, and may be set at any time. Without `lines`, only a terminal shows anything.
    """

    def __init__(
        self,
        description: str,
        total: float | None,
        unit: str,
        note: Callable[[], str] | None = None,
        *,
        lines: bool = True,
    ) -> None:
        self.total = total
        self._description, self._unit, self._note, self._has_lines = description, unit, note, lines
        self._has_bar = False
        self._done = self._done_at_start = 0.0
        self._started = self._last_line = self._last_look = time.monotonic()
        self._on_terminal = _is_terminal(sys.stdout) and _is_terminal(sys.stderr) and os.environ.get("TERM") != "dumb"

    def start_at(self, done: float) -> None:
        """Count work of an earlier run as done, without letting it distort the rate."""
        self._done = self._done_at_start = done

    def advance(self, amount: float = 1) -> None:
        self.update(self._done + amount)

    def over(self, items: Collection[T]) -> Iterator[T]:
        """The items, each counted once the loop is done with it."""
        for item in items:
            yield item
            self.advance()

    def update(self, done: float) -> None:
        """Cheap enough for every step."""
        self._done, now = done, time.monotonic()
        if now - self._last_look < _REDRAW_SECONDS or not log.isEnabledFor(logging.INFO):
            return
        self._last_look = now
        if self._on_terminal:
            self._draw(now)
        if self._has_lines and now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            if self._on_terminal:
                log_to_files(self._line(now), logging.INFO)
            else:
                log.info("%s", self._line(now), extra={"is_progress": True})

    def close(self) -> None:
        if self._has_bar:
            show_bar("")
            self._has_bar = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _draw(self, now: float) -> None:
        from tqdm import tqdm  # Only now: batch jobs and short tasks never need it.

        text = tqdm.format_meter(
            self._done,
            max(self.total, self._done) if self.total else 0,
            now - self._started,
            prefix=self._description,
            ascii="utf" not in sys.stderr.encoding.lower(),
            unit="B" if self._unit == "B" else f" {self._unit}",
            unit_scale=self._unit == "B",
            bar_format=_WITH_TOTAL if self.total else _WITHOUT_TOTAL,
            postfix=self._note() if self._note else None,
            initial=self._done_at_start,
        )
        width = 80
        with suppress(OSError):  # The terminal may have been closed. Under `script` or `srun --pty` it has no size.
            width = os.get_terminal_size(sys.stderr.fileno()).columns or width
        while len(text) >= width and ", " in text:  # A number that is cut would show a wrong value.
            text = text.rpartition(", ")[0]
        show_bar(text[: width - 1])
        self._has_bar = True

    def _line(self, now: float) -> str:
        rate = (self._done - self._done_at_start) / max(now - self._started, 1e-9)
        scale, unit = (1e6, "MB") if self._unit == "B" else (1, self._unit)
        speed = f"{rate / scale:,.1f}" if rate >= scale else f"{rate / scale:.2g}"
        parts = [f"{self._done / scale:,.0f} {unit}", f"{speed} {unit}/s"]
        if self.total and rate > 0:
            left = timedelta(seconds=round(max(self.total - self._done, 0) / rate))
            parts += [f"{min(self._done / self.total, 1):.0%} done", f"{left} left"]
        note = self._note() if self._note else ""
        if note:
            parts.append(note)
        return f"{self._description}: {', '.join(parts)}"


def _is_terminal(stream: Any) -> bool:
    try:
        return os.isatty(stream.fileno())
    except (AttributeError, OSError, ValueError):  # Closed, or replaced by something that is no file.
        return False
