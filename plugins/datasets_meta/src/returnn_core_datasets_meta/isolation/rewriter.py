"""The dataset rewriter that isolates the callbacks of any plugin's datasets."""

from collections.abc import Mapping
from contextlib import ExitStack
from typing import Any

from returnn_core.kit import COMMON_OPTIONS

# Called for each sequence or epoch, with arguments and results that can be pickled. So is any option named `*_process`.
_CALLBACKS = ("features", "seq_ordering")
# Called once for an epoch. Their result is a dataset dict, whose objects have to stay in this process.
_DESCRIPTIONS = ("get_dataset", "get_sub_epoch_dataset")
# Users' dataset classes and objects, as the compat plugin passes them on.
_DATASETS = ("classic", "map_dataset")


def isolate_callbacks(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    if not _has_users_code(spec):
        return spec  # Most have none, and need not wait for these imports.
    from returnn_core_datasets_meta.isolation.inspection import shared_state
    from returnn_core_datasets_meta.isolation.own_process import IsolatedCallback, SeededCallback, pack_for_own_process
    from returnn_core_datasets_meta.multi_proc import OwnProcessDataset

    name = str(spec.get("name") or getattr(spec.get("class"), "__name__", spec.get("class")))
    if spec.keys() & _DATASETS and shared_state([spec.get(key) for key in (*_DATASETS, "arguments")]):
        if pack_for_own_process(spec, "the dataset") is None:
            return spec
        common = {key: value for key, value in spec.items() if key in COMMON_OPTIONS}
        return {**common, "class": OwnProcessDataset, "dataset": spec, "num_workers": 1}

    def isolated(key: Any, value: Any) -> Any:
        if key != "datasets" and _is_options(value) and _has_users_code(value):
            return {inner: isolated(inner, item) for inner, item in value.items()}
        if key in _DATASETS or not _is_users_code(key, value) or isinstance(value, SeededCallback):
            return value
        shared = shared_state(value)
        if shared is None:
            return value
        if key in _DESCRIPTIONS:
            return SeededCallback(value)
        callback = IsolatedCallback(value, shared, key, name)
        resources.callback(callback.close)
        return callback

    return {key: isolated(key, value) for key, value in spec.items()}


def _has_users_code(options: Mapping[Any, Any]) -> bool:
    for key, value in options.items():
        if _is_users_code(key, value) or (_is_options(value) and _has_users_code(value)):
            return True
    return False


def _is_users_code(key: Any, value: Any) -> bool:
    if key in _DATASETS:
        return True
    return callable(value) and (key in _CALLBACKS + _DESCRIPTIONS or str(key).endswith("_process"))


def _is_options(value: Any) -> bool:
    """Such as `audio={...}`. A dataset inside is rewritten when it is opened."""
    return type(value) is dict and "class" not in value
