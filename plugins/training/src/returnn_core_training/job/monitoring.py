"""The keys for the log, and for watching a run."""

import os
from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import VERBOSITY_LEVELS
from returnn_core_training.job import readers
from returnn_core_training.job.section import Section, key


def _log_files(config: Config, name: str) -> tuple[str, ...]:
    for file in config.list(name):
        if not isinstance(file, str | os.PathLike):
            raise UserError(f"The config key {name!r} has {file!r:.80}. Use a list of file names.")
    return tuple(os.fspath(file) for file in config.list(name) if file != "stdout")


def _verbosity(config: Config, name: str) -> int:
    verbosity = config.int(name, 0)
    if not 0 <= verbosity < len(VERBOSITY_LEVELS):
        raise UserError(f"{name} is {verbosity}. Use a number from 0 to 5.")
    return verbosity


def _observers(config: Config, name: str) -> tuple[Any, ...]:
    given = config.typed_value(name)
    if not isinstance(given, list | tuple):
        given = [given]
    for observer in given:
        if not callable(getattr(observer, "run_started", None)):
            raise UserError(f"{name} has {observer!r:.80}. Use a list of subclasses of Observer, or of their objects.")
    return tuple(given)


def _saved_state(config: Config, name: str) -> dict[str, Any]:
    entries = readers.mapping(config, name)
    for label, kept in entries.items():
        has_methods = hasattr(kept, "state_dict") and hasattr(kept, "load_state_dict")
        if not has_methods and not isinstance(kept, dict | list):
            raise UserError(
                f"{name}[{label!r}] is {kept!r:.80}, which cannot be restored in place. "
                "Use a dict, a list, or an object with the methods state_dict and load_state_dict."
            )
    return entries


@attrs.frozen(kw_only=True)
class MonitoringKeys(Section):
    """What the log says about a run, and what else follows it."""

    log: tuple[str, ...] = key(_log_files, (), "Files to append to, besides standard output")
    log_verbosity: int = key(
        _verbosity,
        3,
        "0 to 5. From 3, a summary per pass and [progress](commands.md#progress). 5 gives a line per step.",
        if_none=0,
    )
    log_batch_size: bool = key(
        readers.switch, False, "Adds sizes to the lines for steps. Below verbosity 5, there is then one each minute."
    )
    watch_memory: bool = key(
        readers.switch, False, "Polls the process tree's memory every 5 s, and logs changes above 5%"
    )
    observers: tuple[Any, ...] = key(_observers, (), "[Observers](steering.md#observers) of your own, or their classes")
    saved_state: Mapping[str, Any] = key(
        _saved_state,
        {},
        "By name, objects that are [saved and restored](steering.md#state-of-your-own) with the training",
        tasks=["train"],
    )
    stall_report_minutes: float = key(
        readers.amount,
        15,
        "After so long without a step, all threads and data workers print their stacks. 0 turns it off.",
        if_none=0,
    )
