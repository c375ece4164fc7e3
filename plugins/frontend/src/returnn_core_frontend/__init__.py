"""Operations and modules over named dims, by convention imported as `rf`. torch is loaded on first use."""

import importlib
from typing import TYPE_CHECKING, Any

from returnn_core import Dim as Dim
from returnn_core import Tensor as Tensor

if TYPE_CHECKING:
    from returnn_core_frontend._api import *  # noqa: F403

_SUBMODULES = ("attention", "audio", "bridge", "decoder", "encoder", "init", "nested", "state", "tensor_array")


def _load() -> None:
    """`__all__` is the union of the lists in the modules that `_api` names."""
    api = {k: v for k, v in vars(importlib.import_module(f"{__name__}._api")).items() if not k.startswith("_")}
    globals().update(api, __all__=sorted([*api, "Dim", "Tensor"]))


def __getattr__(name: str) -> Any:
    if name in _SUBMODULES:
        return importlib.import_module(f"{__name__}.{name}")
    if name == "__all__" or not name.startswith("_"):
        _load()
    if name not in globals():
        raise AttributeError(f"The rf frontend has no {name!r}. docs/frontend.md lists what it has.")
    return globals()[name]


def __dir__() -> list[str]:
    _load()
    return sorted({*globals(), *_SUBMODULES})
