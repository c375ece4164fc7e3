"""`returnn-core make-root`: a directory with the paths that Sisyphus jobs expect of a RETURNN checkout.

Roots outlive releases, so their files use nothing but the command line and `install`.
"""

import hashlib
import os
import re
import sys
from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import atomic_file, command_parser, examples

_COMMANDS = {
    "rnn.py": "run",
    "tools/bliss-to-ogg-zip.py": "bliss-to-ogg-zip",
    "tools/calculate-word-error-rate.py": "calculate-word-error-rate",
    "tools/cleanup-old-models.py": "cleanup-old-models",
    "tools/dump-dataset-raw-strings.py": "dump-dataset-raw-strings",
    "tools/dump-dataset.py": "dump-dataset",
    "tools/hdf_dump.py": "hdf-dump",
    "tools/torch_avg_checkpoints.py": "average-checkpoints",
    "tools/torch_export_to_onnx.py": "export-onnx",
    "tools/torch_scale_tuning.py": "tune-scales",
}

_SCRIPT = '''\
#!/usr/bin/env python3
"""The same as `returnn-core {command}`."""

import importlib.util
import runpy
import sys

if __name__ == "__main__":
    if importlib.util.find_spec("returnn_core") is None:
        sys.exit("error: " + sys.executable + {missing!r})
    sys.argv.insert(1, {command!r})
    runpy.run_module("returnn_core", run_name="__main__")
'''

_PACKAGE = '''\
"""Makes `import returnn` resolve to returnn-core wherever the directory above is on `sys.path`."""

import importlib.util
import sys

__returnn_core_root__ = 1

if importlib.util.find_spec("returnn_core_compat") is None:
    raise ImportError(sys.executable + {missing!r})
importlib.import_module("returnn_core_compat").install()
'''

_SEAL = re.compile(rb"# Written by returnn-core make-root, format \d+, checksum (\w+)\n\Z")


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "make-root",
        "Write rnn.py, tools/ and an importable returnn into a directory, to give to i6_core as returnn_root.\n"
        "Running it again renews these files. It never replaces a file that it did not write, or that was edited.",
        "~/returnn-root",
    )
    parser.add_argument("directory", metavar="DIR", type=Path)
    root: Path = parser.parse_args(arguments).directory.absolute()
    missing = f" lacks returnn-core. Install it for that Python, or use {sys.executable}."
    texts = {root / name: _SCRIPT.format(command=command, missing=missing) for name, command in _COMMANDS.items()}
    texts[root / "returnn" / "__init__.py"] = _PACKAGE.format(missing=missing)
    try:
        foreign = [str(path) for path in texts if os.path.lexists(path) and not _is_ours(path)]
        if foreign:
            raise UserError(
                f"make-root did not write {examples(foreign)}, or they were edited since. Nothing is changed. "
                "Choose another directory, or move those files away."
            )
        for path in texts:
            path.parent.mkdir(parents=True, exist_ok=True)
        for path, text in texts.items():
            _write(path, text.encode())
    except OSError as error:
        raise UserError(f"Cannot write {error.filename}: {error.strerror}. Choose another directory.") from None
    print(f"returnn_root:       {root}\nreturnn_python_exe: {sys.executable}")


def _checksum(body: bytes) -> bytes:
    return hashlib.sha256(body).hexdigest()[:16].encode()


def _is_ours(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    content = path.read_bytes().replace(b"\r\n", b"\n")
    seal = _SEAL.search(content)
    return seal is not None and seal[1] == _checksum(content[: seal.start()])


def _write(path: Path, body: bytes) -> None:
    body += b"\n"
    seal = b"# Written by returnn-core make-root, format 1, checksum " + _checksum(body) + b"\n"
    with atomic_file(path) as temporary:
        Path(temporary).write_bytes(body + seal)
    if body.startswith(b"#!"):
        mode = path.stat().st_mode
        path.chmod(mode | (mode & 0o444) >> 2)  # Whoever may read it may run it.
