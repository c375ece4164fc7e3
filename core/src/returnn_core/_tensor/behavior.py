"""The behaviour version, by which a config opts in to changes that alter results."""

from returnn_core._config.config import get_global_config

LOWEST = 16  # Nothing older ever ran on torch.


def behavior_version() -> int:
    """The config key `behavior_version` of the global config."""
    config = get_global_config(raise_exception=False)
    if config is None:
        return LOWEST
    version = config.typed_dict.get("behavior_version")
    return max(version if type(version) is int else config.int("behavior_version", 0) or 0, LOWEST)
