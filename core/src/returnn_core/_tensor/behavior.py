"""The behaviour version, by which a config opts in to changes that alter results."""

from returnn_core._config.config import get_global_config

LOWEST = 16  # Nothing older ever ran on torch.
_default = [0]


def set_default_behavior_version(version: int) -> None:
    """What holds in this process where no config sets the key."""
    _default[0] = version


def behavior_version() -> int:
    """The config key `behavior_version` of the global config."""
    config = get_global_config(raise_exception=False)
    if config is None:
        return max(_default[0], LOWEST)
    version = config.typed_dict.get("behavior_version")
    return max(version if type(version) is int else config.int("behavior_version", 0) or _default[0], LOWEST)
