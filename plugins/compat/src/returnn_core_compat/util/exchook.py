"""Tracebacks that show the values of the local variables in each line, and a shell to look at them."""

import code
import re
import reprlib
import sys
import traceback
from collections.abc import Mapping
from types import TracebackType
from typing import IO, Any

_SHORT = reprlib.Repr()
_SHORT.maxstring = _SHORT.maxother = 200


def install() -> None:
    sys.excepthook = better_exchook


def better_exchook(
    etype: type[BaseException], value: BaseException, tb: TracebackType | None, *, file: IO[str] | None = None
) -> None:
    report = traceback.TracebackException(etype, value, tb)
    for summary, (frame, _) in zip(report.stack, traceback.walk_tb(tb), strict=False):
        used = set(frame.f_locals).intersection(re.findall(r"\w+", summary.line or ""))
        summary.locals = {name: _SHORT.repr(frame.f_locals[name]) for name in used}
    report.print(file=file)


def debug_shell(user_ns: Mapping[str, Any], user_global_ns: Mapping[str, Any]) -> None:
    """Python's interactive console with these variables. It returns at the end of the input."""
    code.interact("Debug shell. Leave it with Ctrl-D.", local={**user_global_ns, **user_ns}, exitmsg="")


def debug_shell_and_exit(
    user_ns: Mapping[str, Any] | None = None,
    user_global_ns: Mapping[str, Any] | None = None,
    exit_afterwards: bool = True,
) -> None:
    debug_shell(user_ns or {}, user_global_ns or {})
    if exit_afterwards:
        sys.exit(1)
