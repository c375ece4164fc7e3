"""The keys that turn gradients into changed weights."""

from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import check_callback
from returnn_core_training.job import Section, key, readers


def _optimizer(config: Config, name: str) -> dict[str, Any]:
    """What needs torch, such as the class and its arguments, is checked when the optimizer is built."""
    if isinstance(config.typed_value(name), type):
        return {"class": config.typed_value(name)}
    options = readers.mapping(config, name)
    if "class" not in options:
        raise UserError("The optimizer dict has no 'class'. Add one, as in {'class': 'adamw'}.")
    rates = options.keys() & {"lr", "learning_rate"}
    if rates:
        raise UserError(f"The optimizer dict has {min(rates)!r}. Use the config key learning_rate or learning_rates.")
    if options.keys() >= {"eps", "epsilon"} and options["eps"] != options["epsilon"]:
        raise UserError("The optimizer dict has 'eps' and 'epsilon', which mean the same. Remove one.")
    include_check = options.get("weight_decay_custom_include_check")
    if include_check is not None and not callable(include_check):
        raise UserError(f"weight_decay_custom_include_check is {include_check!r:.80}. Use a function.")
    if options.get("param_groups_custom") is not None:
        keywords = ["model", "rf_model", "optimizer_class", "optimizer_opts"]
        check_callback(options["param_groups_custom"], "param_groups_custom", keywords)
    return options


def _batches_per_update(config: Config, name: str) -> Any:
    if callable(config.typed_value(name)):
        return check_callback(config.typed_value(name), name, ["epoch", "epoch_continuous", "global_train_step"])
    return readers.count(0)(config, name)


def _norm_order(config: Config, name: str) -> float:
    if config.typed_value(name) is True:
        return 2
    return readers.amount(config, name)


@attrs.frozen(kw_only=True)
class UpdateKeys(Section):
    """The optimizer, and what is done to the gradients before its step."""

    tasks = ("train",)

    optimizer: Mapping[str, Any] = key(
        _optimizer,
        {},
        '`{"class": C, ...}`, or just a class. C is a `torch.optim` name in any case, a dotted path, a class, or a '
        "function returning one. `epsilon` means `eps`.",
        required="a dict such as {'class': 'adamw'}",
    )
    accum_grad_multiple_step: int | Callable[..., Any] = key(
        _batches_per_update,
        1,
        "Batches whose gradients are summed per update, or a function of `epoch`, `epoch_continuous` and "
        "`global_train_step`. An incomplete group at the epoch's end is discarded.",
    )
    keep_leftover_gradients: bool = key(
        readers.switch,
        False,
        "The gradients of that incomplete group join the next epoch's first update. Several ranks do not save them.",
    )
    gradient_noise: float = key(readers.amount, 0, "The deviation of normal noise, cut at two deviations")
    gradient_clip: float = key(readers.amount, 0, "The limit for each value")
    gradient_clip_global_norm: float = key(readers.amount, 0, "The limit for the L2 norm")
    log_grad_norm: float = key(
        _norm_order, 0, "True or p: reports the unclipped norm as `grad_norm:p2`", default_doc="False"
    )
    num_allowed_consec_invalid_gradient_steps: int | None = key(
        readers.count(0), None, "Skips updates with a non-finite norm, and fails after more than so many in a row"
    )
