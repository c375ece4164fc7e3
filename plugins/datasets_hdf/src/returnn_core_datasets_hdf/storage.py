"""Finding an array in a file, and checking that its bytes are within reach."""

import os

import h5py

from returnn_core import UserError
from returnn_core_datasets_hdf.handles import open_hdf

MAX_ARRAY_BYTES = 4 << 30  # For what is read whole. A small file can claim any shape.


def check_size(array: h5py.Dataset) -> None:
    if array.nbytes > MAX_ARRAY_BYTES:
        raise UserError(
            f"{array.name[1:]!r} has the shape {array.shape}, more than the limit of {MAX_ARRAY_BYTES:,} bytes. "
            "Split the file, or restore it if it is damaged."
        )


def find_array(root: h5py.File, name: str, allow_external: bool) -> h5py.Dataset | None:
    """None if the file has no such entry."""
    if not root.id.links.exists(name.encode()):
        return None
    try:
        # The low-level calls take a third of the time, which counts for thousands of files.
        found = h5py.h5o.open(root.id, name.encode())
    except KeyError:
        raise UserError(f"{name!r} is damaged, or a link to something absent. Restore it or its target.") from None
    if not isinstance(found, h5py.h5d.DatasetID) or not found.rank:
        raise UserError(f"{name!r} is not an array. Write the file again in the layout of HDFDataset.")
    array = h5py.Dataset(found, readonly=True)
    creation = found.get_create_plist()
    sources = []
    if creation.get_layout() == h5py.h5d.VIRTUAL:
        sources = array.virtual_sources()
    linked = found.fileno != root.id.fileno or creation.get_external_count()
    if not allow_external and (linked or any(source.file_name != "." for source in sources)):
        raise UserError(
            f"{name!r} takes its data from other files, which a cached or moved copy does not bring along. "
            "Store the data in the file itself, or set allow_external_files=True."
        )
    for source in sources:
        _check_virtual_source(array, source.file_name, source.dset_name)
    for position in range(creation.get_external_count()):
        path = os.fsdecode(creation.get_external(position)[0])
        if not os.path.isfile(path):
            raise UserError(f"{name!r} is stored in {path}, which does not exist. Put that file back.")
    for position in range(creation.get_nfilters()):
        code, _, _, title = creation.get_filter(position)
        if not h5py.h5z.filter_avail(code):
            raise UserError(
                f"{name!r} needs the compression filter {code} {title.decode(errors='replace')!r}, which is not "
                "installed. Install hdf5plugin and import it in the config, or write the file without that filter."
            )
    return array


def _check_virtual_source(array: h5py.Dataset, file_name: str, array_name: str) -> None:
    """HDF5 would read fill values in place of an absent source."""
    own = array.file.filename
    beside = os.path.dirname(own)
    places = [os.path.join(beside, file_name), os.path.join(beside, os.path.basename(file_name)), file_name]
    path = own if file_name == "." else next(filter(os.path.isfile, places), None)
    if path:
        with open_hdf(path) as source:
            if array_name in source:
                return
    raise UserError(f"{array.name[1:]!r} takes data from {array_name!r} in {file_name}, which is absent. Put it back.")
