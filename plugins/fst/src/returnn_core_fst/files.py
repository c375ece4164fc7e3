"""Reads an automaton from a file of any of OpenFST's types."""

import attrs

from returnn_core import UserError
from returnn_core.kit import FilePath, FileStamp, decode_text, read_bytes, require_file
from returnn_core_fst.arcs import Automaton
from returnn_core_fst.binary import MAGIC, parse_binary
from returnn_core_fst.text import parse_text, read_symbols

_HEADER_BYTES = 16  # A binary header has two NULs in a row among these, and text has not.


def read_automaton(
    path: FilePath, input_symbols: FilePath | None, output_symbols: FilePath | None, acceptor: bool
) -> Automaton:
    name = require_file(path)
    stamp = FileStamp(name)
    content = read_bytes(name)
    stamp.check()
    inputs = None if input_symbols is None else read_symbols(input_symbols)
    outputs = None if output_symbols is None else read_symbols(output_symbols)
    if content.startswith(MAGIC):
        automaton = parse_binary(content, name)
    elif b"\0\0" in content[:_HEADER_BYTES]:
        raise UserError(
            f"{name}, byte 0: this is neither text nor a little-endian OpenFST file. "
            "Check the path, or write the FST as text with fstprint."
        )
    else:
        automaton = parse_text(decode_text(content, name), name, inputs, outputs, acceptor)
    inputs = inputs or automaton.input_symbols
    outputs = outputs or automaton.output_symbols
    if acceptor and outputs is None:
        outputs = inputs
    return attrs.evolve(automaton, input_symbols=inputs, output_symbols=outputs)
