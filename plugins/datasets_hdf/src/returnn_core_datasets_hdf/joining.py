"""Several files as one corpus: what they must have in common, and whose labels count."""

import os
from collections.abc import Iterable, Sequence

import attrs
import h5py

from returnn_core import Stream, UserError
from returnn_core.kit import FilePath, error_context, examples, log, try_each
from returnn_core_datasets_hdf.handles import H5_ERRORS, open_hdf
from returnn_core_datasets_hdf.layout import Layout, read_layout
from returnn_core_datasets_hdf.storage import find_array
from returnn_core_datasets_hdf.strings import NO_LABELS, read_strings


def listed_paths(files: Iterable[FilePath] | FilePath) -> list[FilePath]:
    """The option `files` as a list."""
    paths = []
    if isinstance(files, str | os.PathLike):
        paths = [files]
    elif isinstance(files, Iterable):
        paths = list(files)
    if not paths or not all(isinstance(path, str | os.PathLike) for path in paths):
        raise UserError(f"The option 'files' is {files!r:.200}. Give a list of one or more HDF file names.")
    return paths


def read_layouts(paths: Iterable[FilePath], allow_external: bool) -> list[Layout]:
    """The files that have sequences. One error names all files that are bad or do not fit the first."""
    layouts: list[Layout] = []

    def add(path: FilePath) -> None:
        layout = read_layout(path, allow_external)
        if not layout.count:
            log.warning("%s has no sequences.", layout.file.path)
            return
        if layouts:
            _check_fit(layout, layouts[0])
        layouts.append(layout)

    try_each(add, paths, "files are bad")
    larger = [layout for layout in layouts if len(layout.keys) > len(layouts[0].keys)]
    if larger:
        dropped = sorted({key for layout in larger for key in layout.keys} - layouts[0].keys.keys())
        log.warning(
            "Dropping the keys %s of %s, as the first file, %s, lacks them.",
            examples(dropped, 30),
            examples([layout.file.path for layout in larger]),
            layouts[0].file.path,
        )
    return layouts


def _check_fit(layout: Layout, first: Layout) -> None:
    path, first_path = layout.file.path, first.file.path
    for key, wanted in first.keys.items():
        if key not in layout.keys:
            raise UserError(f"{path} lacks the key {key!r}, which {first_path} has. Use files with the same keys.")
        if layout.keys[key].stream != wanted.stream:
            raise UserError(
                f"{path} stores {key!r} as {layout.keys[key]}, but {first_path} as {wanted}. Use files that agree."
            )


def joint_streams(layouts: Sequence[Layout], allow_external: bool) -> dict[str, Stream]:
    if not layouts:
        return {}
    keys = layouts[0].keys
    return {key: attrs.evolve(keys[key].stream, labels=_labels(layouts, key, allow_external)) for key in keys}


def _labels(layouts: Sequence[Layout], key: str, allow_external: bool) -> list[str] | None:
    """The first list wins, even if it is empty."""
    for layout in layouts:
        name = layout.keys[key].labels_name
        if name:
            with open_hdf(layout.file.path) as root, error_context(layout.file.path):
                labels = _read_labels(root, name, allow_external)
            if labels in ([], NO_LABELS):
                return None
            return labels
    return None


def _read_labels(root: h5py.File, name: str, allow_external: bool) -> list[str]:
    try:
        return read_strings(find_array(root, name, allow_external))
    except H5_ERRORS as error:
        raise UserError(f"{name!r} is not a readable list of strings ({error}). Write the file again.") from None
