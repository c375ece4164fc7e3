"""Going on without standard output. The signal that stops a training also ends a `tee` behind it, or its terminal."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any, TextIO

_READER_IS_GONE = (errno.EPIPE, errno.EIO)


@contextmanager
def surviving_closed_output() -> Iterator[None]:
    """In the block, what is printed to a closed pipe or terminal is dropped, and raises no error."""
    with ExitStack() as stack:
        for stream, redirect in [(sys.stdout, redirect_stdout), (sys.stderr, redirect_stderr)]:
            if stream is not None:
                losable: Any = _Losable(stream)
                stack.enter_context(redirect(losable))
                stack.callback(losable.flush)  # Lines that the log has left in the buffer would fail the exit.
        yield


class _Losable:
    def __init__(self, stream: TextIO) -> None:
        self._stream = stream

    def write(self, text: str) -> int:
        with self._dropping():
            self._stream.write(text)
        return len(text)

    def flush(self) -> None:
        with self._dropping():
            self._stream.flush()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)

    @contextmanager
    def _dropping(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno not in _READER_IS_GONE:
                raise
            with open(os.devnull, "wb") as nowhere:
                os.dup2(nowhere.fileno(), self._stream.fileno())
