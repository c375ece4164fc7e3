"""`python -m benchmarks`: generate the data, run each side in turn, and print the table."""

import argparse
import fnmatch
import json
import os
import signal
import sys
import tempfile
from pathlib import Path
from typing import Any

from benchmarks import table
from benchmarks.environments import Environments
from benchmarks.processes import ROOT, BenchmarkError
from benchmarks.session import Session
from benchmarks.suites import CASES

_PAGE = ROOT / "docs" / "performance.md"


def parse(arguments: list[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks",
        description=f"Measure returnn-core and its peers side by side, on Linux. The cases: {', '.join(CASES)}.",
        epilog="example: python -m benchmarks dense 'audio-*' --scale 0.1 --repeats 1",
    )
    add = parser.add_argument
    add("patterns", nargs="*", default=["*"], metavar="CASE", help="a name or a shell pattern (default: all)")
    add("--repeats", type=int, default=3, metavar="N", help="runs of each side (default: 3)")
    add("--scale", type=float, default=1.0, metavar="X", help="multiplies the sizes, for a quick look (default: 1)")
    work = Path(tempfile.gettempdir(), f"returnn-core-benchmarks-{os.getuid()}")
    add("--work", type=Path, default=work, metavar="DIR", help=f"for data, peers, logs and results (default: {work})")
    add("--returnn-python", metavar="PYTHON", help="an interpreter that has RETURNN (default: install one in --work)")
    add("--peers-python", metavar="PYTHON", help="the same for Lhotse, webdataset, datasets and kaldifst")
    add("--ours-only", action="store_true", help="run no other program, and generate the data with our writer")
    add("--digits", type=Path, metavar="DIR", help="the archives of examples/spoken_digits, for the case `digits`")
    add("--limit", type=float, default=900, metavar="SECONDS", help="for one run (default: 900)")
    add("--prepare", action="store_true", help="only install the peers and generate the data")
    add("--saved", action="store_true", help="run nothing, and show the saved results")
    add("--write-docs", action="store_true", help="put all saved results into docs/performance.md")
    options = parser.parse_args(arguments)
    if unknown := [pattern for pattern in options.patterns if not fnmatch.filter(CASES, pattern)]:
        parser.error(f"there is no case {unknown[0]!r}. Choose from {', '.join(CASES)}.")
    if not (options.repeats > 0 and options.scale > 0 and options.limit > 0):
        parser.error("--repeats, --scale and --limit have to be above 0")
    if options.write_docs and (options.scale != 1 or options.ours_only):
        parser.error("--write-docs takes full-size results with their peers. Leave out --scale and --ours-only.")
    if options.digits and not (options.digits / "train.ogg.zip").is_file():
        parser.error(f"{options.digits} has no train.ogg.zip. examples/spoken_digits/build_archives.py writes it.")
    return options


def main(arguments: list[str]) -> int:
    options = parse(arguments)
    work = options.work.resolve()
    names = [name for name in CASES if any(fnmatch.fnmatch(name, pattern) for pattern in options.patterns)]
    environments = Environments(work, options.returnn_python, options.peers_python)
    session = Session(
        work=work,
        scale=options.scale,
        repeats=options.repeats,
        limit=options.limit,
        environments=None if options.ours_only else environments,
        digits=options.digits and options.digits.resolve(),
    )
    if options.prepare:
        for name in names:
            session.prepare(name)
        return 0
    folder = work / "results" / f"scale-{options.scale:g}{'-ours-only' * options.ours_only}"
    failed = [] if options.saved else [name for name in names if not _measure(session, name, folder)]
    results = {name: json.loads(path.read_text()) for name in CASES if (path := folder / f"{name}.json").exists()}
    print(table.render({name: result for name, result in results.items() if name in names}))
    if options.write_docs:
        table.write_into(_PAGE, table.render(results))
    return 1 if failed else 0


def _measure(session: Session, name: str, folder: Path) -> bool:
    """A case that fails loses its earlier result, and does not stop the others."""
    result: dict[str, Any]
    try:
        result, succeeded = session.measure(name), True
    except BenchmarkError as error:
        print(f"error: {name}: {error}", file=sys.stderr)
        result, succeeded = {"absent": "**failed**"}, False
    folder.mkdir(parents=True, exist_ok=True)
    (draft := folder / f"{name}.partial").write_text(json.dumps(result, indent=1))
    draft.replace(folder / f"{name}.json")
    return succeeded


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the running workload ends with us.
    try:
        sys.exit(main(sys.argv[1:]))
    except BenchmarkError as failure:
        sys.exit(f"error: {failure}")
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
