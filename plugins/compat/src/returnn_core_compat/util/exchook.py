"""Tracebacks that show the values of the local variables in each line."""

import re
import reprlib
import sys
import traceback
from types import TracebackType
from typing import IO

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


def install() -> None:
    sys.excepthook = better_exchook


def better_exchook(
    etype: type[BaseException], value: BaseException, tb: TracebackType | None, *, file: IO[str] | None = None
) -> None:
    report = traceback.TracebackException(etype, value, tb)
    for summary, (frame, _) in zip(report.stack, traceback.walk_tb(tb), strict=False):
        used = frame.f_locals.keys() & re.findall(r"\w+", summary.line or "")
        summary.locals = {name: _SHORT.repr(frame.f_locals[name]) for name in used}
    report.print(file=file)
