"""The dataset rewriter for what the fork's datasets do differently."""

from contextlib import ExitStack
from typing import Any

from returnn_core import get_global_config

# The config rewriter sets this key. Workers get the config, and so open their datasets in the same way.
IN_DIALECT = "_mini_returnn_dialect"


def rewrite_mini_dataset(spec: dict[str, Any], resources: ExitStack) -> dict[str, Any]:
    """The fork's LmDataset never gives uint8, which an embedding would refuse."""
    if spec.get("class") == "LmDataset" and get_global_config(return_empty_if_none=True).has(IN_DIALECT):
        return {"dtype": "signed", **spec}
    return spec
