"""`_iter_bliss`, which text-preparation jobs import from the module of LmDataset."""

import gzip
import os
from collections.abc import Callable
from typing import Any
from xml.etree import ElementTree

from returnn_core import UserError
from returnn_core.kit import FilePath, require_file


def iter_bliss(filename: FilePath, callback: Callable[[Any], object], *, decode: bool = True) -> None:
    """Calls `callback` with the text of each segment in a Bliss corpus: a string, or UTF-8 without `decode`."""
    require_file(filename)
    open_file = gzip.open if os.fspath(filename).endswith(".gz") else open
    with open_file(filename, "rb") as file:
        try:
            for _, element in ElementTree.iterparse(file):
                if element.tag == "segment":
                    text = " ".join(element.findtext("orth", "").split())
                    callback(text if decode else text.encode())
                    element.clear()
        except ElementTree.ParseError as error:
            raise UserError(f"{filename} is not valid XML: {error}. Correct that place.") from None
