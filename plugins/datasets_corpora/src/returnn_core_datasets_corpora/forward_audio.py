"""`forward_data` as audio files or a folder, read with the features of the config's own dataset."""

import os
from collections.abc import Mapping
from typing import Any

from returnn_core import Config, Tensor, TensorDict, UserError
from returnn_core.kit import log

_ENDINGS = (".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav")
_AUGMENTATION = ("random_permute", "speed", "reverb", "noise")
_DATASET_NAMES = ("train", "dev", "eval")


def forward_audio_files(config: Config) -> Config:
    """The config rewriter. Anything else in `forward_data`, such as the name of an HDF file, stays as it is."""
    paths = _audio_paths(config.typed_value("forward_data"))
    if config.value("task", "train") != "forward" or not paths:
        return config
    name, audio, key = _own_features(config)
    log.info("Reading forward_data with the audio options of %r.", name)
    if name == "train" and audio.get("pre_process"):
        log.warning("forward_data gets the pre_process of 'train'. If that augments, add a dev set without it.")
    plain = {option: value for option, value in audio.items() if option not in _AUGMENTATION}
    dataset: dict[str, Any] = {"class": "AudioFilesDataset", "path": paths, "audio": plain, "targets": None}
    if key != "data":
        dataset = {
            "class": "MetaDataset",
            "datasets": {"audio": dataset},
            "data_map": {key: ("audio", "data")},
            "seq_order_control_dataset": "audio",
        }
    config.set("forward_data", dataset)
    _leave_out_targets(config, key)
    return config


def _audio_paths(given: Any) -> list[str]:
    if isinstance(given, str) and given not in _DATASET_NAMES and not os.path.exists(given):
        given = [path.strip() for path in given.split(",")]
    elif isinstance(given, str | os.PathLike) and given not in _DATASET_NAMES:
        given = [given]
    if not isinstance(given, list | tuple) or not all(isinstance(path, str | os.PathLike) for path in given):
        return []
    paths = [os.fspath(path) for path in given]
    if all(os.path.isdir(path) or path.lower().endswith((*_ENDINGS, "/")) for path in paths):
        return paths
    return []


def _own_features(config: Config) -> tuple[str, Mapping[str, Any], str]:
    """The dataset's name, its audio options, and the key that has the features. Evaluation sets come first."""
    further = config.typed_value("eval_datasets")
    specs = {name: config.typed_value(name) for name in ("dev", "eval")}
    if isinstance(further, Mapping):
        specs |= further
    specs["train"] = config.typed_value("train")
    for name, spec in specs.items():
        found = _find_audio(spec)
        if found:
            return name, *found
    raise UserError(
        "forward_data names audio files, but no dataset of the config has `audio` options that say how to read them. "
        "Set it to {'class': 'AudioFilesDataset', 'path': ..., 'audio': {...}, 'targets': None}."
    )


def _find_audio(spec: Any) -> tuple[Mapping[str, Any], str] | None:
    """Looks through the wrappers that leave the features as they are."""
    if not isinstance(spec, Mapping):
        return None
    if isinstance(spec.get("audio"), Mapping):
        return spec["audio"], "data"
    if spec.get("class") == "MultiProcDataset":
        return _find_audio(spec.get("dataset"))
    if spec.get("class") == "ConcatDataset" and spec.get("datasets"):
        return _find_audio(spec["datasets"][0])
    if spec.get("class") == "MetaDataset":
        for key, (member, member_key) in spec.get("data_map", {}).items():
            found = _find_audio(spec.get("datasets", {}).get(member))
            if found and found[1] == member_key:
                return found[0], key
    return None


def _leave_out_targets(config: Config, audio_key: str) -> None:
    """New recordings have no transcript. The entries stay, as `get_model` may read their dims."""
    entries = config.typed_value("extern_data")
    if isinstance(entries, TensorDict):
        entries = entries.data
    if not isinstance(entries, Mapping):
        return
    changed = dict(entries)
    for key in entries.keys() - {audio_key, "seq_tag"}:
        if isinstance(entries[key], Tensor):
            changed[key] = entries[key].copy_template()
            changed[key].available_for_inference = False
        elif isinstance(entries[key], Mapping):
            changed[key] = {**entries[key], "available_for_inference": False}
    config.set("extern_data", changed)
