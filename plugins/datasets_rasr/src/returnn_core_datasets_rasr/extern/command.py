"""The command line of RASR's trainer."""

import os
import re
import shlex
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import attrs

from returnn_core import UserError
from returnn_core_datasets_rasr.extern.child import Child

_MODULE_FOLDER = Path(__file__).with_name("for_rasr")
_MODULE = "returnn_core_rasr_bridge"


@attrs.frozen
class Selection:
    """Which segments a run of RASR is to send."""

    seed: int
    parts: int = 1
    part: int = 0
    tags: Sequence[str] | None = None  # Only these.
    imposed: bool = False  # In the order of `tags`.


def users_arguments(program: Any, config: Any) -> list[str]:
    """The options sprintTrainerExecPath and sprintConfigStr as the start of a command. Calls their functions."""
    start = list(program) if isinstance(program, list | tuple) else [program]
    if not start:
        raise UserError("sprintTrainerExecPath is an empty list. Give the path of RASR's nn-trainer.")
    command = [_argument(item, "sprintTrainerExecPath") for item in start]
    command[0] = os.path.join(".", command[0])  # A name without a slash would be looked up on PATH.
    if callable(config):
        config = config()
    if isinstance(config, str):
        config = _split(config, "sprintConfigStr")
    if not isinstance(config, list | tuple):
        raise UserError(f"sprintConfigStr is {config!r:.80}. Use a string, a list, or a function that returns one.")
    for item in config:
        command += _expanded(_argument(item() if callable(item) else item, "sprintConfigStr"))
    return command


def our_arguments(selection: Selection, child: Child) -> list[str]:
    """The settings that follow the user's, and so win. Writes the list of tags into the child's folder."""
    settings: dict[str, object] = {"seed": selection.seed - 1}
    if selection.parts > 1:
        settings["corpus.partition"] = selection.parts
        settings["corpus.select-partition"] = selection.part
    settings |= {
        "python-segment-order": "true",
        "python-segment-order-pymod-path": _MODULE_FOLDER,
        "python-segment-order-pymod-name": _MODULE,
        "use-data-source": "false",
        "trainer": "python-trainer",
        "pymod-path": _MODULE_FOLDER,
        "pymod-name": _MODULE,
        "pymod-config": f"fd:{child.pipe_end}",
    }
    if selection.imposed:
        settings["corpus.segment-order-shuffle"] = "false"
        settings["corpus.segment-order-sort-by-time-length"] = "false"
    if selection.tags is not None:
        tag_file = Path(child.folder, "segments")
        tag_file.write_text("".join(f"{tag}\n" for tag in selection.tags), encoding="utf-8")
        settings["corpus.segments.file"] = tag_file
        if selection.imposed:
            settings["corpus.segment-order"] = tag_file
    return [f"--*.{name}={value}" for name, value in settings.items()]


def _argument(item: Any, option: str) -> str:
    if not isinstance(item, str | os.PathLike):
        raise UserError(f"{option} has the argument {item!r:.80}. Use strings and paths.")
    return os.fsdecode(item)


def _expanded(argument: str) -> list[str]:
    if not re.fullmatch(r"\$\w+", argument):
        return [argument]
    name = argument[1:]
    if name not in os.environ:
        raise UserError(f"sprintConfigStr has {argument}, but that variable is not set. Set it, or remove it there.")
    return _split(os.environ[name], f"The variable {name}")


def _split(text: str, origin: str) -> list[str]:
    try:
        return shlex.split(text)
    except ValueError as error:
        raise UserError(f"{origin} is {text!r}, which cannot be split: {error}. Quote it as in a shell.") from None
