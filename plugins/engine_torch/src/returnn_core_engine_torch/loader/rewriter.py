"""The dataset rewriter that lets a torch `Dataset` stand wherever a dataset dict may. It never imports torch."""

import sys
from contextlib import ExitStack
from typing import Any

from returnn_core import UserError
from returnn_core.kit import COMMON_OPTIONS, check_options


def rewrite_torch_dataset(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    chosen: Any = spec.get("class")
    cls = chosen
    if not isinstance(chosen, type):
        cls = type(chosen)
    torch_data = sys.modules.get("torch.utils.data.dataset")  # Whoever has such a dataset has imported this.
    if torch_data is None or not issubclass(cls, torch_data.Dataset):
        return spec
    if hasattr(chosen, "read") and hasattr(chosen, "streams"):
        return spec  # It is a source too.
    if issubclass(cls, torch_data.IterableDataset) or not hasattr(cls, "__len__"):
        raise UserError(f"{cls.__name__} is not a map-style torch Dataset. Give it __getitem__ and __len__.")
    from returnn_core_engine_torch.loader.torch_source import describe_source

    common = {key: value for key, value in spec.items() if key in COMMON_OPTIONS}
    own = {key: value for key, value in spec.items() if key not in COMMON_OPTIONS and key != "class"}
    if chosen is cls:
        check_options(cls, own, cls.__name__, also=COMMON_OPTIONS)
        chosen = cls(**own)
    else:
        check_options(lambda: None, own, "A dataset object", also=COMMON_OPTIONS)
    return describe_source(chosen) | common
