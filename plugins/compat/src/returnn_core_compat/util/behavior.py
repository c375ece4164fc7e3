"""`BehaviorVersion`: the config key `behavior_version`, for code that sets it by a call."""

from returnn_core import UserError, get_global_config
from returnn_core.kit import set_default_behavior_version


class BehaviorVersion:
    _latest_behavior_version = 38
    _minimum = 0
    _chosen: int | None = None

    @classmethod
    def get(cls) -> int:
        version = cls.get_if_set()
        if version is None:
            return cls._minimum
        return version

    @classmethod
    def get_if_set(cls) -> int | None:
        version = get_global_config(return_empty_if_none=True).int("behavior_version", None)
        if version is None:
            return cls._chosen
        return version

    @classmethod
    def is_set(cls) -> bool:
        return cls.get_if_set() is not None

    @classmethod
    def set(cls, version: int | None) -> None:
        if version is None:
            return
        if cls.get_if_set() not in (None, version):
            raise UserError(f"behavior_version is already {cls.get()}, so it cannot become {version}. Set it once.")
        _require(version, cls._minimum)
        cls._chosen = version
        set_default_behavior_version(version)
        config = get_global_config(raise_exception=False)
        if config is not None:
            config.set("behavior_version", version)  # This is how workers learn of it.

    @classmethod
    def set_min_behavior_version(cls, min_behavior_version: int) -> None:
        if cls.is_set():
            _require(cls.get(), min_behavior_version)
        cls._minimum = max(cls._minimum, min_behavior_version)
        set_default_behavior_version(cls._chosen or cls._minimum)


def _require(version: int, minimum: int) -> None:
    if version < minimum:
        raise UserError(f"behavior_version is {version}, but some code asks for at least {minimum}. Raise it.")
