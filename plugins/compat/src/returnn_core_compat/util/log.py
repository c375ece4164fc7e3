"""`log.v1` to `log.v5`: streams for `print(..., file=log.v3)` that lead into our log."""

import io
import threading
from collections.abc import Iterable, Sequence

from returnn_core import Config
from returnn_core.kit import VERBOSITY_LEVELS, start_log
from returnn_core.kit import log as logger


class _LevelStream(io.TextIOBase):
    def __init__(self, level: int) -> None:
        self._level = level
        self._open_line = threading.local()  # `print` writes in pieces, which threads must not mix.

    def write(self, text: str) -> int:
        *lines, self._open_line.text = (getattr(self._open_line, "text", "") + text).split("\n")
        for line in lines:
            if logger.hasHandlers():
                logger.log(self._level, "%s", line)
            else:
                print(line)  # A script that never set up the log.
        return len(text)

    def flush(self) -> None:
        if getattr(self._open_line, "text", ""):
            self.write("\n")

    def writable(self) -> bool:
        return True


class Log:
    def __init__(self) -> None:
        self.v1, self.v2, self.v3, self.v4, self.v5 = map(_LevelStream, VERBOSITY_LEVELS[1:])

    @property
    def verbose(self) -> list[bool]:
        """Whether each of the levels from 0 to 5 shows."""
        return [logger.isEnabledFor(level) for level in VERBOSITY_LEVELS]

    def initialize(self, logs: Iterable[str] | None = None, verbosity: Sequence[int] | None = None) -> None:
        start_log(logs or (), max(verbosity or [3]))

    def init_by_config(self, config: Config) -> None:
        self.initialize(config.list("log"), config.int_list("log_verbosity"))

    def __reduce__(self) -> str:
        return "log"  # Config functions that use it travel to workers by value.


log = Log()
