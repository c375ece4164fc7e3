"""The private side of `rf.build_dict`."""

from typing import Any

import returnn_core_frontend as rf


def class_name(cls: Any) -> str:
    """The text that `rf.build_dict` writes under "class"."""
    name: str = rf.build_dict(cls)["class"]
    return name
