"""Libraries that only some features need."""

import importlib
from typing import Any

from returnn_core import UserError


def import_extra(module: str, extra: str) -> Any:
    """Import a library of this plugin's `extra`, or say how to get it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if error.name != module:
            raise
        raise UserError(
            f"This needs the library {module}, from the extra {extra!r} of the text plugin. Run: pip install {module}"
        ) from None
