"""The config key `torch_distributed`, checked. Needs no torch."""

from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import behavior_version, check_options, error_context, log, suggest
from returnn_core_engine_torch import settings

KEY = "torch_distributed"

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
class Options:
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


def is_distributed(config: Config) -> bool:
    given = config.typed_value(KEY)
    return given is not None and given is not False


def read_options(config: Config) -> Options:
    entries = settings.mapping(config.typed_value(KEY) or None, KEY)
    given = {key: value for key, value in entries.items() if value is not None}
    with error_context(KEY):
        _check_names(given)
        _check_values(given)
    if "class" in given:
        given["wrapper_class"] = given.pop("class")
    if "shard_modules" in given:
        modules = given["shard_modules"]
        given["shard_modules"] = tuple(modules) if isinstance(modules, list | tuple) else (modules,)
    return Options(**given)


def warn_of_idle_options(config: Config, reduce_type: str) -> None:
    others = {name for names in _REDUCE_TYPES.values() for name in names} - set(_REDUCE_TYPES[reduce_type])
    for name, value in config.typed_value(KEY).items():
        if name in others and value:
            log.warning("%s: the option %r has no effect with the reduce_type %r.", KEY, name, reduce_type)


def _check_names(given: Mapping[str, Any]) -> None:
    if "sync" in given:
        raise UserError("The option 'sync' is not supported. Remove it, and choose a reduce_type.")
    known = {"class", *attrs.fields_dict(Options)} - {"wrapper_class"}
    if unknown := [name for name in given if name not in known]:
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
        settings.whole_number(given["param_sync_step"], "param_sync_step", 1)
    if not (isinstance(timeout := given.get("timeout_sec", 1), int | float) and 0 < timeout < 10**9):
        raise UserError(f"timeout_sec is {timeout!r}. Use a positive number of seconds, below 10**9.")
    if not callable(given.get("class", object)):
        raise UserError(f"class is {given['class']!r}. Use a class such as DistributedDataParallel, not its name.")
    options = settings.mapping(given.get("options"), "options")
    if given.get("reduce_type") == "fsdp":
        check_options(lambda reshard_after_forward=None, mp_policy=None: None, options, "With 'fsdp', 'options'")
