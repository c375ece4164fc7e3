"""Progress of long jobs: a bar on a terminal, and a plain line now and then in log files and pipes."""

import logging
import sys
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any, Self

from returnn_core._logs import log, log_to_files, open_bars

_REDRAW_SECONDS = 0.1
_LINE_SECONDS = 60.0


class Progress:
    """A context manager. `total` may be None if unknown; `note` gives the text at the end, such as the losses."""

    def __init__(self, description: str, total: float | None, unit: str, note: Callable[[], str] | None = None) -> None:
        self._description, self._total, self._unit, self._note = description, total, unit, note
        self._bar: Any = None
        self._done = self._done_at_start = 0.0
        self._started = self._last_line = self._last_look = time.monotonic()
        self._on_terminal = sys.stdout.isatty() and sys.stderr.isatty()

    def start_at(self, done: float) -> None:
        """Count work of an earlier run as done, without letting it distort the rate."""
        self._done = self._done_at_start = done

    def advance(self, amount: float = 1) -> None:
        self.update(self._done + amount)

    def update(self, done: float) -> None:
        """Cheap enough for every step."""
        self._done, now = done, time.monotonic()
        if now - self._last_look < _REDRAW_SECONDS:
            return
        self._last_look = now
        if self._on_terminal:
            self._draw(now)
        if now - self._last_line >= _LINE_SECONDS:
            self._last_line = now
            if not self._on_terminal:
                log.info("%s", self._line(now))
            elif log.isEnabledFor(logging.INFO):
                log_to_files(self._line(now), logging.INFO)

    def close(self) -> None:
        if self._bar is not None:
            open_bars.remove(self._bar)
            self._bar.close()
            self._bar = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _draw(self, now: float) -> None:
        if self._bar is None:
            from tqdm import tqdm  # Only now: batch jobs and short tasks never need it.

            self._bar = tqdm(
                desc=self._description,
                total=self._total,
                initial=self._done_at_start,
                unit=self._unit,
                unit_scale=self._unit == "B",
                leave=False,
                dynamic_ncols=True,
                smoothing=0,
            )
            self._bar.start_t -= now - self._started
            open_bars.append(self._bar)
        self._bar.n = self._done
        self._bar.set_postfix_str(self._note() if self._note else "")

    def _line(self, now: float) -> str:
        rate = (self._done - self._done_at_start) / (now - self._started)
        parts = [f"{self._done:,.0f} {self._unit}", f"{rate:,.1f} {self._unit}/s"]
        if self._total and rate:
            parts[0] = f"{self._done / self._total:.0%} of {self._total:,.0f} {self._unit}"
            parts.append(f"{timedelta(seconds=round(max(self._total - self._done, 0) / rate))} left")
        if self._note and (note := self._note()):
            parts.append(note)
        return f"{self._description}: {', '.join(parts)}"
