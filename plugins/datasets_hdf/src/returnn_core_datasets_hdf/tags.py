"""Loading all tags."""

import io
from collections.abc import Sequence

from returnn_core import UserError
from returnn_core.kit import PackedStrings
from returnn_core_datasets_hdf.handles import H5_ERRORS, KnownFile, open_hdf
from returnn_core_datasets_hdf.strings import terminated_blocks


def read_tags(files: Sequence[KnownFile]) -> PackedStrings:
    joined = io.BytesIO()  # Grows in place and hands over its buffer, where joining blocks would need twice the memory.
    for file in files:
        try:
            with open_hdf(file.path) as root:
                joined.writelines(terminated_blocks(root["seqTags"]))
        except H5_ERRORS as error:
            raise UserError(f"{file.path}: cannot read 'seqTags' ({error}). Copy or write the file again.") from None
        finally:
            file.check_unchanged()
    return PackedStrings(joined.getvalue())
