"""The config key `torch_distributed`."""

import os
from collections.abc import Mapping
from typing import Any, Literal

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import behavior_version, check_options, error_context, suggest, whole_number
from returnn_core_training.job import Parser, Section, key, readers

# Each reduce_type, with those of its options that not all have.
_REDUCE_TYPES = {
    "grad": ("class", "options"),
    "grad_explicit": ("sync_on_cpu",),
    "param": ("param_sync_step", "sync_on_cpu", "sync_optimizer_state", "sync_at_epoch_end"),
    "fsdp": ("options", "shard_modules"),
}
_DISTRIBUTIONS = ("random_seed_offset", "shard")
_SWITCHES = ("sync_on_cpu", "sync_optimizer_state", "sync_at_epoch_end", "sync_complete_frac")


@attrs.frozen(kw_only=True)
class RankOptions:
    """The entries of `torch_distributed`."""

    reduce_type: str = "grad"
    dataset_distribution: str = "random_seed_offset"
    backend: str | None = None
    timeout_sec: float = 1800
    param_sync_step: int = 0
    sync_on_cpu: bool = False
    sync_optimizer_state: bool = False
    sync_at_epoch_end: bool = attrs.field(factory=lambda: behavior_version() >= 38)
    sync_complete_frac: bool = attrs.field(factory=lambda: behavior_version() >= 33)
    wrapper_class: Any = None  # Spelt "class" in the config.
    options: Mapping[str, Any] = attrs.field(factory=dict)
    shard_modules: tuple[Any, ...] | None = None

    idle: tuple[str, ...] = ()  # No option itself: those that are given, and belong to another reduce_type.


def _rank_options(config: Config, name: str) -> RankOptions | Literal[False]:
    if config.typed_value(name) is False:
        return False
    entries = readers.as_dict(config.typed_value(name) or None, name)
    given = {option: value for option, value in entries.items() if value is not None}
    with error_context(name):
        _check_names(given)
        _check_values(given)

    special = {option for options in _REDUCE_TYPES.values() for option in options}
    of_others = special - set(_REDUCE_TYPES[given.get("reduce_type", RankOptions().reduce_type)])
    idle = tuple(option for option, value in given.items() if option in of_others and value)
    if "class" in given:
        given["wrapper_class"] = given.pop("class")
    if "shard_modules" in given:
        modules = given["shard_modules"]
        given["shard_modules"] = tuple(modules) if isinstance(modules, list | tuple) else (modules,)
    return RankOptions(**given, idle=idle)


@attrs.frozen(kw_only=True)
class DistributedKeys(Section):
    """Training on several ranks."""

    tasks = ("train", "eval", "forward")

    torch_distributed: RankOptions | Literal[False] | None = key(
        _rank_options, None, "A dict trains on [several GPUs and machines](distributed.md)"
    )
    use_horovod: bool = key(
        readers.switch,
        False,
        "Has no effect. Refused without `torch_distributed` if a launcher starts several processes.",
    )

    def validate(self, parser: Parser) -> None:
        sizes = {os.environ.get(name, "1") for name in ("WORLD_SIZE", "OMPI_COMM_WORLD_SIZE")}
        if self.use_horovod and self.torch_distributed is None and sizes != {"1"}:
            parser.fault("use_horovod does not join these processes, so each would train alone. Set torch_distributed.")


def is_distributed(config: Config) -> bool:
    """For what has to be known before there is a job, such as the names of the log files."""
    given = config.typed_value("torch_distributed")
    return given is not None and given is not False


def _check_names(given: Mapping[str, Any]) -> None:
    if "sync" in given:
        raise UserError("The option 'sync' is not supported. Remove it, and choose a reduce_type.")
    known = {"class", *attrs.fields_dict(RankOptions)} - {"wrapper_class", "idle"}
    unknown = [name for name in given if name not in known]
    if unknown:
        raise UserError(f"There is no option {unknown[0]!r}. {suggest(unknown[0], known)}")


def _check_values(given: Mapping[str, Any]) -> None:
    for name, valid in (("reduce_type", tuple(_REDUCE_TYPES)), ("dataset_distribution", _DISTRIBUTIONS)):
        if name in given and given[name] not in valid:
            raise UserError(f"There is no {name} {given[name]!r}. {suggest(given[name], valid)}")
    for name in _SWITCHES:
        if given.get(name, False) not in (True, False):
            raise UserError(f"{name} is {given[name]!r}. Use True or False.")
    if given.get("reduce_type") == "param":
        if "param_sync_step" not in given:
            raise UserError("'param' needs param_sync_step: the number of updates between two averagings, such as 100.")
        whole_number(given["param_sync_step"], "param_sync_step", 1)
    timeout = given.get("timeout_sec", 1)
    if not (isinstance(timeout, int | float) and 0 < timeout < 10**9):
        raise UserError(f"timeout_sec is {timeout!r}. Use a positive number of seconds, below 10**9.")
    if not callable(given.get("class", object)):
        raise UserError(f"class is {given['class']!r}. Use a class such as DistributedDataParallel, not its name.")
    options = readers.as_dict(given.get("options"), "options")
    if given.get("reduce_type") == "fsdp":
        check_options(lambda reshard_after_forward=None, mp_policy=None: None, options, "With 'fsdp', 'options'")
