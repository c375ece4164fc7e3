"""`preload_from_files`: parts of the model from other checkpoints."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import torch

from returnn_core import UserError
from returnn_core.kit import check_callback, error_context, examples, forward_compatible_kwargs, log, suggest
from returnn_core_engine_torch.checkpoints.file_format import SAFETENSORS, TORCH_FILES
from returnn_core_engine_torch.job.preload import PreloadEntry


@attrs.define
class Preloaded:
    supplied: set[str] = attrs.field(factory=set)  # Loaded, or allowed to keep its initial values.
    frozen: set[str] = attrs.field(factory=set)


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


def preload(
    model: torch.nn.Module,
    entries: Sequence[PreloadEntry],
    supplied: set[str],
    *,
    training: bool,
    resumed: bool,
    allow_empty: bool = False,
) -> Preloaded:
    """`supplied` has the keys that the main checkpoint has filled. The first entry wins, so it is loaded last."""
    result = Preloaded()
    own = model.state_dict(keep_vars=True)
    demands = []
    for entry in reversed(entries):
        place = entry.place
        for warning in entry.warnings:
            log.warning("%s", warning)
        with error_context(place):
            if not entry.applies(training, resumed):
                log.info("%s does not apply to this run, as its init_for_train is %r.", place, entry.init_for_train)
                continue
            if entry.filename is None:
                result.supplied.update(filter(entry.covers, own))
                continue
            loaded, surplus = _apply(entry, model, own, may_be_empty=allow_empty and entry.ignore_missing)
        result.supplied |= loaded
        if entry.init_for_train == "always":
            result.frozen |= loaded
        if not entry.ignore_missing:
            demands.append((place, entry.prefix, surplus))
    unsupplied = [key for key in own if key not in supplied and key not in result.supplied]
    for place, prefix, surplus in demands:
        missing = [key for key in unsupplied if key.startswith(prefix)]
        if missing:
            raise UserError(
                f"{place}: nothing supplies the model's entries {examples(missing, 10)}. The file's surplus entries: "
                f"{examples(surplus, 10) or 'none'}. Map them with var_name_mapping, or set ignore_missing."
            )
    return result


def _apply(
    entry: PreloadEntry, model: torch.nn.Module, own: Mapping[str, Any], *, may_be_empty: bool
) -> tuple[set[str], list[str]]:
    path = TORCH_FILES.model_path(entry.filename)
    weights = _renamed(entry, _state_dict(entry, path), path)
    wanted = [key for key in own if key.startswith(entry.prefix)]
    if entry.custom_missing_load_func is not None:
        keywords = ["name", "shape", "preload_model_state"]
        make = check_callback(entry.custom_missing_load_func, "custom_missing_load_func", keywords)
        for key in [key for key in wanted if key not in weights]:
            value = make(name=key, shape=own[key].shape, preload_model_state=weights, **forward_compatible_kwargs())
            if value is not None:
                weights[key] = torch.as_tensor(value)
    if not may_be_empty and not any(key in weights for key in wanted):
        raise UserError(
            f"{path} shares no entry with the model under the prefix {entry.prefix!r}. The file gives "
            f"{examples(weights, 10) or 'nothing'}, and the model has {examples(wanted or own, 10)}. "
            "Correct 'prefix', or use var_name_mapping."
        )
    _, surplus = fill(model, weights, path)
    loaded = own.keys() & weights.keys()
    log.info("Preloaded %d entries from %s. Not used: %s", len(loaded), path, examples(surplus, 10) or "none")
    return loaded, surplus


def _state_dict(entry: PreloadEntry, path: str) -> Mapping[str, Any]:
    content = TORCH_FILES.read_verified(path)
    if not isinstance(content, Mapping):
        raise UserError(f"{path} holds a {type(content).__name__}. Name a checkpoint or a state dict.")
    if entry.checkpoint_key is None or path.endswith(SAFETENSORS):
        return content
    state = content.get(entry.checkpoint_key)
    if not isinstance(state, Mapping):
        raise UserError(
            f"{path} has no state dict under {entry.checkpoint_key!r}, but the entries {examples(content, 10)}. "
            "Set checkpoint_key to one of these, or to None if the file is a bare state dict."
        )
    return state


def _renamed(entry: PreloadEntry, state: Mapping[str, Any], path: str) -> dict[str, Any]:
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
