"""Build backend of the root package: hatchling, plus telling pip that the members lie in this repository.

The metadata that pip resolves against points at the members' folders, while the built wheel keeps plain version pins
and so outlives the checkout. That bends PEP 517; tests/e2e/test_install.py notices if pip ever objects.
"""

import tomllib
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from zipfile import ZipFile

from hatchling.build import build_sdist, build_wheel

__all__ = [
    "build_editable",
    "build_sdist",
    "build_wheel",
    "prepare_metadata_for_build_editable",
    "prepare_metadata_for_build_wheel",
]

SOURCES = tomllib.loads(Path("pyproject.toml").read_text("utf-8"))["tool"]["uv"]["sources"]
MEMBERS = {name: Path(source["path"]).resolve() for name, source in SOURCES.items()}


def prepare_metadata_for_build_wheel(metadata_directory: str, config_settings: Any = None) -> str:
    with TemporaryDirectory() as scratch, ZipFile(Path(scratch, build_wheel(scratch))) as wheel:
        wheel.extractall(metadata_directory)
    (file,) = Path(metadata_directory).glob("*.dist-info/METADATA")
    local = {f"Requires-Dist: {name}": path.as_uri() for name, path in MEMBERS.items()}
    lines = file.read_text("utf-8").splitlines()
    lines = [f"{key} @ {local[key]}" if (key := line.split("==")[0]) in local else line for line in lines]
    file.write_text("\n".join(lines) + "\n", "utf-8")
    return file.parent.name


prepare_metadata_for_build_editable = prepare_metadata_for_build_wheel


def build_editable(wheel_directory: str, config_settings: Any = None, metadata_directory: str | None = None) -> str:
    """The members are installed as copies; the path file puts their live sources in front."""
    name = build_wheel(wheel_directory)
    sources = [str(path / "src") for path in MEMBERS.values()]
    with ZipFile(Path(wheel_directory, name), "a") as wheel:
        # Only once: pip reads path files again for a build, and takes whatever then ends sys.path for their entries.
        line = f"import sys; sys.path[:0] = [] if {sources[0]!a} in sys.path else {sources!a}\n"
        wheel.writestr("returnn_core_dev.pth", line)
    return name
