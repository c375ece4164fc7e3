"""The keys that build the model."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import check_callback
from returnn_core_engine_torch.job.preload import PreloadEntry, read_preload_entries
from returnn_core_training.job import Section, key, readers


def _hooks(config: Config, name: str) -> tuple[Callable[..., Any], ...]:
    return tuple(check_callback(hook, name, ["model"]) for hook in config.list(name))


def _compile_arguments(config: Config, name: str) -> dict[str, Any] | None:
    given = config.typed_value(name)
    if not given and given != {}:
        return None
    if isinstance(given, int):
        return {}
    return readers.mapping(config, name)


def _packing(config: Config, name: str) -> bool:
    given = config.typed_value(name)
    if not isinstance(given, int | Mapping):
        raise UserError(f"{name} is {given!r:.80}. Use True or False.")
    return isinstance(given, Mapping) or bool(given)


@attrs.frozen(kw_only=True)
class ModelKeys(Section):
    """The model, and what happens to it before the first step."""

    get_model: Callable[..., Any] = key(
        readers.callback("epoch", "step", "device"),
        None,
        "Returns the model; see [callbacks](engine.md#callbacks)",
        required="a function get_model(*, epoch, step, **kwargs)",
    )
    preload_from_files: tuple[PreloadEntry, ...] = key(
        read_preload_entries, (), "[Parts of the model from other files](resuming.md#preloading)"
    )
    allow_empty_preload: bool = key(
        readers.switch, False, "An entry with `ignore_missing` may name a file that shares no key with the model"
    )
    load_model_post_hooks: tuple[Callable[..., Any], ...] = key(_hooks, (), "Functions that get the loaded model")
    packed_tensors: bool = key(
        _packing,
        False,
        "rf models [compute on real frames only](frontend.md#real-frames-only). A dict counts as True.",
    )
    torch_compile: Mapping[str, Any] | None = key(
        _compile_arguments,
        None,
        "True, or arguments of `torch.compile`. Compiles calls of the model in place; checkpoint keys stay. Of a "
        "model with `rf` modules, it compiles [the Conformer and Transformer layers](frontend.md#compiling).",
    )
