"""`returnn-core COMMAND ...`: finds the command and turns its outcome into an exit status."""

import argparse
import errno
import faulthandler
import io
import os
import signal
import sys
import traceback
from collections.abc import Sequence
from importlib import metadata

from returnn_core._errors import UserError, suggest
from returnn_core._logs import log_to_files, start_log
from returnn_core._plugins.install_hints import known_offers
from returnn_core._plugins.registry import get_registry

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    faulthandler.enable(sys.__stderr__ or sys.stderr)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # A tag that the locale cannot spell must not end a run.
    start_log(console=sys.stderr)  # Standard output is for results, unless the command decides otherwise.
    try:
        status: int | None = _dispatch(arguments)
        sys.stdout.flush()
    except UserError as error:
        log_to_files(str(error))
        print(f"error: {error}", file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    except Exception as error:
        if isinstance(error, BrokenPipeError) and _output_is_lost():
            return 128 + signal.SIGPIPE
        log_to_files(traceback.format_exc())
        if not (isinstance(error, OSError) and error.errno in _NO_ROOM):
            raise
        print(f"error: Cannot write {_target_of(error)}: {error.strerror}. Make room and run again.", file=sys.stderr)
        return 1
    return status or 0


def _target_of(error: OSError) -> str:
    """A failed write does not know its file's name."""
    frame = traceback.extract_tb(error.__traceback__)[-1]
    unnamed = "standard output" if _output_is_lost() else f"a file (in {frame.filename}, line {frame.lineno})"
    return str(error.filename or unnamed)


def _output_is_lost() -> bool:
    """Whether standard output is on a full disk, or a pipe that was closed, as by `| head`."""
    try:
        print(flush=True)
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return True
    return False


def _dispatch(arguments: list[str]) -> int | None:
    registry = get_registry()
    names = registry.names("commands")
    summaries = {
        name: command.summary for p in registry.plugins for name, command in p.offers.get("commands", {}).items()
    }
    parser = argparse.ArgumentParser(
        prog="returnn-core",
        description="Trains and runs PyTorch models from RETURNN configs.",
        epilog="commands:\n"
        + "".join(f"  {name:<{max(map(len, names))}}  {summaries[name]}\n" for name in names)
        + "\nexample:\n  returnn-core run config.py ++num_epochs 3",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"returnn-core {metadata.version('returnn-core')}")
    parser.add_argument("command", help="see below; each has its own --help")
    name = parser.parse_args(arguments[:1]).command
    if name not in names and name not in known_offers("commands"):
        advice = f"To run a config: returnn-core run {name}" if os.path.isfile(name) else suggest(name, names)
        parser.error(f"unknown command {name!r}. {advice}")
    status: int | None = registry.load("commands", name)(arguments[1:])
    return status
