"""Checking that SimpleHDFWriter can continue a file, and where it left off."""

from collections.abc import Mapping

import h5py

from returnn_core import UserError
from returnn_core.kit import error_context
from returnn_core_datasets_hdf.appending import Appender, stored_dtype
from returnn_core_datasets_hdf.handles import open_hdf
from returnn_core_datasets_hdf.layout import INPUTS, Layout, read_layout
from returnn_core_datasets_hdf.strings import encode, read_strings

_REMEDY = "Write a new file, and give HDFDataset both."


def appenders_to_extend(
    path: str, dim: int | None, labels: list[bytes], declared: Mapping[str, Appender]
) -> tuple[Appender, Appender, dict[str, Appender]] | None:
    """Those of the tags, the length table and the data keys. None if the file has no sequences yet."""
    layout = read_layout(path)
    if not layout.count:
        return None
    with open_hdf(layout.file.path) as root, error_context(path):
        _check_same_inputs(root, layout, dim, labels)
        tags, lengths = _continued(root["seqTags"]), _continued(root["seqLengths"])
        keys = {key: _continued(root[stored.name]) for key, stored in layout.keys.items()}
        if not lengths.row_shape:
            raise UserError(f"Its 'seqLengths' has no columns, so it cannot be extended. {_REMEDY}")
        for key, wanted in declared.items():
            if key not in keys or (keys[key].dtype, keys[key].row_shape) != (wanted.dtype, wanted.row_shape):
                raise UserError(f"extra_type does not fit its key {key!r}: {layout.keys.get(key, 'absent')}. {_REMEDY}")
    return tags, lengths, keys


def _check_same_inputs(root: h5py.File, layout: Layout, dim: int | None, labels: list[bytes]) -> None:
    if INPUTS not in root:
        raise UserError(f"It has no 'inputs' to extend. {_REMEDY}")
    stored_dim = layout.keys["data"].dim
    if dim and stored_dim and dim != stored_dim:
        raise UserError(f"Its inputs have dim {stored_dim}, not {dim}. {_REMEDY}")
    if labels and labels != encode(read_strings(root["labels"]) if "labels" in root else [], "label"):
        raise UserError(f"It has other labels than those given. {_REMEDY}")


def _continued(array: h5py.Dataset) -> Appender:
    name = array.name[1:]
    if array.maxshape[0] is not None or array.dtype.kind == "S":  # A fixed width would cut longer strings.
        raise UserError(f"Its {name!r} has a fixed size. Only files from SimpleHDFWriter can be extended. {_REMEDY}")
    return Appender(name, stored_dtype(array.dtype, name), array.shape[1:], len(array))
