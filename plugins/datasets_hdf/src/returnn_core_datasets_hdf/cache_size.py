"""The one rule of `cache_byte_size`. A source does not see `partition_epoch`, so it is checked on the dataset dict."""

from contextlib import ExitStack
from typing import Any

from returnn_core import UserError


def check_cache_size(spec: dict[str, Any], _resources: ExitStack) -> dict[str, Any]:
    size, parts = spec.get("cache_byte_size"), spec.get("partition_epoch")
    if size and parts not in (None, 0, 1) and getattr(spec.get("class"), "__name__", spec.get("class")) == "HDFDataset":
        raise UserError(f"cache_byte_size={size} does not go with partition_epoch={parts}. Remove cache_byte_size.")
    return spec
