"""Which dataset a name in a config means."""

from collections.abc import Mapping
from typing import Any

from returnn_core._config.config import Config
from returnn_core._errors import UserError, suggest


def named_dataset(config: Config, name: str, remedy: str = "Add it.") -> tuple[Any, dict[str, Any]]:
    """The description of a config's dataset, and the `defaults` with which a training passes it to `open_dataset`.

    An entry of `eval_datasets` wins over a config key of the same name, except for "train". If there is no such
    dataset, the error says `remedy`.
    """
    extra_sets = config.typed_value("eval_datasets")
    if not isinstance(extra_sets, Mapping):
        extra_sets = {}
    if name in extra_sets and name != "train":
        return extra_sets[name], {}

    spec = config.typed_value(name)
    if spec is None or spec is False or spec == "":
        names = [key for key, value in config.typed_dict.items() if isinstance(value, Mapping) and "class" in value]
        files = ", ".join(config.files) or "The config"
        raise UserError(f"{files} has no dataset {name!r}. {remedy} {suggest(name, [*names, *extra_sets])}")
    if name in ("dev", "eval") and config.is_true("sort_eval_datasets", True):
        return spec, {"seq_ordering": "sorted"}
    batching = config.value("batching", None)
    if name == "train" and batching and isinstance(spec, Mapping):
        return spec, {"seq_ordering": batching}
    return spec, {}
