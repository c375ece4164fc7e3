"""What this distribution offers."""

from returnn_core import hookimpl
from returnn_core_frontend._switches import SWITCHES


@hookimpl
def offer_config_keys() -> list[str]:
    return ["behavior_version", "packed_tensors", *SWITCHES]
