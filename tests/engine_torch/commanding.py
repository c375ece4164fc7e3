"""Running the commands that report."""

import json
import os
import sys
from pathlib import Path

from engine_torch.helpers import exit_status
from returnn_core._cli.main import main
from support import quick_forks


def command(*arguments, status=0):
    """Standard output and standard error of a real process, which is forked with torch imported already."""
    outputs = [Path(os.environ["TMPDIR"], name) for name in ("command.out", "command.err")]
    process = quick_forks().Process(
        target=_run, args=(os.getcwd(), dict(os.environ), list(map(str, arguments)), outputs)
    )
    process.start()
    code = exit_status(process)
    out, err = (path.read_text(encoding="utf-8") for path in outputs)
    assert code == status and "Traceback" not in out + err, f"status {code}\n{out}\n{err}"
    return out, err


def _run(folder, variables, arguments, outputs):
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    for number, path in enumerate(outputs, 1):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), number)
    sys.exit(main(arguments))


def report(*arguments, status=0):
    return json.loads(command(*arguments, "--json", status=status)[0], parse_constant=lambda name: 1 / 0)


def snapshot():
    """All below the working directory."""
    return {path: path.is_file() and (path.read_bytes(), path.stat().st_mtime_ns) for path in Path().rglob("*")}
