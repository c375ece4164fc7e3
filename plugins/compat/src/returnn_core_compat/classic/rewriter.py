"""The dataset rewriter that lets classic classes and objects stand wherever a dataset dict may."""

from contextlib import ExitStack
from typing import Any

from returnn_core.kit import COMMON_OPTIONS, check_options
from returnn_core_compat.classic.base import Dataset
from returnn_core_compat.classic.classes import is_stock
from returnn_core_compat.classic.map_source import MapDatasetBase
from returnn_core_compat.classic.stream import ClassicDataset


def rewrite_classic_dataset(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    chosen: Any = spec.get("class")
    cls = chosen if isinstance(chosen, type) else type(chosen)
    if not issubclass(cls, Dataset | MapDatasetBase):
        return spec
    if is_stock(chosen):
        return spec | {"class": chosen._class}
    common = {key: value for key, value in spec.items() if key in COMMON_OPTIONS}
    own = {key: value for key, value in spec.items() if key not in COMMON_OPTIONS and key != "class"}
    if chosen is not cls:
        check_options(lambda: None, own, "A dataset object", also=COMMON_OPTIONS)
    if is_stock(cls):
        # Opening its dict afresh keeps the fast paths, and leaves the object's position alone.
        options = {"seq_ordering": chosen.seq_ordering, **chosen._spec()}
        if options["name"] == cls.__name__:
            del options["name"]
        return rewrite_classic_dataset(options | common, resources)
    if issubclass(cls, Dataset):
        return {"class": ClassicDataset, "classic": chosen, "arguments": own, **common}
    return {"class": "MapDatasetWrapper", "map_dataset": chosen, **({"arguments": own} if own else {}), **common}
