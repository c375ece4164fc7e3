"""The classic description of a dataset's keys: `{key: (dim, ndim)}`, with ndim counting time."""

from collections.abc import Mapping
from typing import Any

from returnn_core import UserError


def convert_data_dims(data_dims: Any, leave_dict_as_is: bool = False) -> dict[str, Any]:
    """A single number describes `classes`. A number for a key means dense frames for `data`, and labels otherwise."""
    if not isinstance(data_dims, Mapping):
        data_dims = {"classes": data_dims}
    converted: dict[str, Any] = {}
    for key, entry in data_dims.items():
        if isinstance(entry, int):
            converted[key] = (entry, 2 if key == "data" else 1)
        elif isinstance(entry, list | tuple) and len(entry) == 2:
            converted[key] = tuple(entry)
        elif isinstance(entry, Mapping) and leave_dict_as_is:
            converted[key] = entry
        else:
            raise UserError(f"The key {key!r} is described as {entry!r:.80}. Use a whole number, or (dim, ndim).")
    return converted
