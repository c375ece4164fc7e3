"""Members of `Config` that tell text from Python objects."""

from returnn_core import Config


def texts(config: Config) -> dict[str, list[str]]:
    """The keys that came from the command line or from `key value` lines, each with its comma-separated parts."""
    return {
        key: text.split(",")
        for key, (text, value) in config.texts.items()
        if config.typed_dict.get(key, value) is value
    }


def is_typed(config: Config, key: str) -> bool:
    return key in config.typed_dict and key not in texts(config)
