"""Turns pyarrow's complaints about a file into errors for users."""

from collections.abc import Iterator
from contextlib import contextmanager

import pyarrow as pa

from returnn_core import UserError
from returnn_core.kit import FileStamp

REMEDY = "Restore the file, or write it again."


@contextmanager
def reading(place: str, stamp: FileStamp | None) -> Iterator[None]:
    """Blames `place` for what goes wrong in the block, unless the file has changed."""
    try:
        yield
    except (pa.ArrowException, OSError, UnicodeError) as error:
        problem = " ".join(str(error).split()).rstrip(".")
        raise UserError(f"{place}: it is cut, damaged or of another format ({problem:.300}). {REMEDY}") from None
    finally:
        if stamp is not None:
            stamp.check()
