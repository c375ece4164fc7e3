"""`preload_from_files`: parts of the model from other checkpoints."""

import fnmatch
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs
import torch

from returnn_core import Config, UserError
from returnn_core.kit import error_context, examples, forward_compatible_kwargs, log, suggest
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.torch_files import model_path, read_verified

_KINDS: dict[str, tuple[type, str]] = {
    **dict.fromkeys(("prefix", "pattern"), (str, "a string")),
    **dict.fromkeys(("ignore_params", "ignore_params_prefixes"), (Collection, "a list of names")),
    "var_name_mapping": (Mapping, "a dict from the model's key to the file's"),
}


@attrs.define
class Preloaded:
    supplied: set[str] = attrs.field(factory=set)  # Loaded, or allowed to keep its initial values.
    frozen: set[str] = attrs.field(factory=set)


@attrs.frozen(kw_only=True)
class _Entry:
    filename: Any
    init_for_train: Any = False
    ignore_missing: bool = False
    prefix: str = ""
    pattern: str | None = None
    checkpoint_key: str | None = "model"
    ignore_params: Collection[str] = ()
    ignore_params_prefixes: Collection[str] = ()
    var_name_mapping: Mapping[str, str] = attrs.field(factory=dict)
    custom_missing_load_func: Callable[..., Any] | None = None

    def applies(self, training: bool, resumed: bool) -> bool:
        if self.init_for_train == "always":
            return True
        return training and not resumed if self.init_for_train else not training

    def covers(self, key: str) -> bool:
        return key.startswith(self.prefix) and (self.pattern is None or fnmatch.fnmatchcase(key, self.pattern))


def fill(model: torch.nn.Module, weights: Mapping[str, Any], path: str) -> tuple[list[str], list[str]]:
    """Loads what fits by name. Returns the model's keys that are missing and the file's that are surplus."""
    try:
        result = model.load_state_dict(weights, strict=False)
    except RuntimeError as error:
        problems = [" ".join(line.split()) for line in str(error).splitlines()[1:]]
        more = f" ({len(problems) - 5} more follow.)" if len(problems) > 5 else ""
        raise UserError(
            f"{path} does not fit the model: {' '.join(problems[:5]) or error}{more} "
            "Correct the model's sizes, or leave these entries out with ignore_params in preload_from_files."
        ) from None
    return list(result.missing_keys), list(result.unexpected_keys)


def preload(model: torch.nn.Module, config: Config, supplied: set[str], *, training: bool, resumed: bool) -> Preloaded:
    """`supplied` has the keys that the main checkpoint has filled."""
    result, own = Preloaded(), model.state_dict(keep_vars=True)
    demands = []
    entries = settings.mapping(config.typed_value("preload_from_files"), "preload_from_files")
    for name, options in _in_name_order(entries)[::-1]:
        place = f"preload_from_files[{name!r}]"
        with error_context(place):
            entry = preload_entry(options, place)
            if not entry.applies(training, resumed):
                log.info("%s does not apply to this run, as its init_for_train is %r.", place, entry.init_for_train)
                continue
            if entry.filename is None:
                result.supplied.update(filter(entry.covers, own))
                continue
            loaded, surplus = _apply(entry, model, own)
        result.supplied |= loaded
        if entry.init_for_train == "always":
            result.frozen |= loaded
        if not entry.ignore_missing:
            demands.append((place, entry.prefix, surplus))
    unsupplied = [key for key in own if key not in supplied and key not in result.supplied]
    for place, prefix, surplus in demands:
        if missing := [key for key in unsupplied if key.startswith(prefix)]:
            raise UserError(
                f"{place}: nothing supplies the model's entries {examples(missing, 10)}. The file's surplus entries: "
                f"{examples(surplus, 10) or 'none'}. Map them with var_name_mapping, or set ignore_missing."
            )
    return result


def _in_name_order(entries: Mapping[Any, Any]) -> list[tuple[Any, Any]]:
    return sorted(entries.items(), key=lambda item: (isinstance(item[0], str), item[0]))


def preload_entry(options: Any, place: str) -> _Entry:
    options, known = settings.mapping(options, "The entry"), attrs.fields_dict(_Entry)
    for key in sorted(options.keys() - known):
        log.warning("%s: the unknown option %r has no effect. %s", place, key, suggest(key, known))
    if "filename" not in options:
        raise UserError("The option 'filename' is missing. Name a file, or None to keep initial values.")
    if options.get("init_for_train") not in (None, False, True, "always"):
        raise UserError(f"init_for_train is {options['init_for_train']!r}. Use False, True or 'always'.")
    for key in ("ignore_params", "ignore_params_prefixes"):
        if isinstance(options.get(key), str):
            options[key] = [options[key]]
    for key, (kind, remedy) in _KINDS.items():
        if options.get(key) is not None and not isinstance(options[key], kind):
            raise UserError(f"{key} is {options[key]!r:.80}. Use {remedy}.")
    nullable = ("filename", "checkpoint_key")
    return _Entry(**{k: v for k, v in options.items() if k in known and (v is not None or k in nullable)})


def _apply(entry: _Entry, model: torch.nn.Module, own: Mapping[str, Any]) -> tuple[set[str], list[str]]:
    path = model_path(entry.filename)
    weights = _renamed(entry, _state_dict(entry, path), path)
    wanted = [key for key in own if key.startswith(entry.prefix)]
    if entry.custom_missing_load_func is not None:
        make = settings.checked_callback(entry.custom_missing_load_func, "custom_missing_load_func")
        for key in [key for key in wanted if key not in weights]:
            value = make(name=key, shape=own[key].shape, preload_model_state=weights, **forward_compatible_kwargs())
            weights |= {} if value is None else {key: torch.as_tensor(value)}
    if not any(key in weights for key in wanted):
        raise UserError(
            f"{path} shares no entry with the model under the prefix {entry.prefix!r}. The file gives "
            f"{examples(weights, 10) or 'nothing'}, and the model has {examples(wanted or own, 10)}. "
            "Correct 'prefix', or use var_name_mapping."
        )
    _, surplus = fill(model, weights, path)
    loaded = own.keys() & weights.keys()
    log.info("Preloaded %d entries from %s. Not used: %s", len(loaded), path, examples(surplus, 10) or "none")
    return loaded, surplus


def _state_dict(entry: _Entry, path: str) -> Mapping[str, Any]:
    content = read_verified(path)
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}. Name a checkpoint or a state dict.")
    if entry.checkpoint_key is None or path.endswith(".safetensors"):
        return content
    if not isinstance(state := content.get(entry.checkpoint_key), Mapping):
        raise UserError(
            f"{path} has no state dict under {entry.checkpoint_key!r}, but the entries {examples(content, 10)}. "
            "Set checkpoint_key to one of these, or to None if the file is a bare state dict."
        )
    return state


def _renamed(entry: _Entry, state: Mapping[str, Any], path: str) -> dict[str, Any]:
    weights = {entry.prefix + key: value for key, value in state.items()}
    ignored = tuple(entry.ignore_params_prefixes)
    weights = {
        key: value for key, value in weights.items() if not (key in entry.ignore_params or key.startswith(ignored))
    }
    for source in entry.var_name_mapping.values():
        if source not in weights:
            raise UserError(
                f"var_name_mapping names {source!r}, which {path} does not give. {suggest(source, weights)}"
            )
    unmapped = {key: value for key, value in weights.items() if key not in entry.var_name_mapping.values()}
    return unmapped | {target: weights[source] for target, source in entry.var_name_mapping.items()}
