"""OpenFST's text files and symbol tables. kaldifst's compiler is not used, as a malformed line ends the process."""

import math
from collections.abc import Iterator

import numpy as np

from returnn_core import UserError
from returnn_core.kit import FilePath, read_text
from returnn_core_fst.arcs import ARC, LARGEST_NUMBER, Automaton, Symbols

_LARGEST_WEIGHT = float(np.finfo(np.float32).max)
_MOST_DIGITS = 20  # int() refuses very long numbers with a message about Python.


def fields_by_line(text: str) -> Iterator[tuple[int, list[str]]]:
    """The lines that are not empty, with their numbers. Only blanks and tabs separate: other spaces can be symbols."""
    for number, line in enumerate(text.replace("\t", " ").split("\n"), 1):
        fields = [field for field in line.split(" ") if field]
        if fields:
            yield number, fields


def read_symbols(path: FilePath) -> Symbols:
    symbols: dict[str, int] = {}
    for number, fields in fields_by_line(read_text(path)):
        try:
            if len(fields) != 2:
                raise UserError(f"{' '.join(fields)!r:.80} is not a symbol and its number. Write SYMBOL NUMBER.")
            symbol, label = fields[0], _number(fields[1], "label", "Write SYMBOL NUMBER.")
            if symbols.setdefault(symbol, label) != label:
                raise UserError(f"{symbol!r:.80} has the number {symbols[symbol]} already. Remove one of the lines.")
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    if not symbols:
        raise UserError(f"{path} is empty. Name a table with a line SYMBOL NUMBER for each symbol.")
    return symbols


def parse_text(
    text: str, name: str, input_symbols: Symbols | None, output_symbols: Symbols | None, acceptor: bool
) -> Automaton:
    origins: list[int] = []
    arcs: list[tuple[int, int, float, int]] = []
    finals: dict[int, float] = {}
    start = None
    for number, fields in fields_by_line(text):
        try:
            state = _number(fields[0], "state", "Is this an FST in OpenFST's text form?")
            if len(fields) <= 2:
                finals[state] = parse_weight(*fields[1:])
            elif acceptor:
                arcs.append(_acceptor_arc(fields, input_symbols))
                origins.append(state)
            else:
                arcs.append(_arc(fields, input_symbols, output_symbols))
                origins.append(state)
        except UserError as error:
            raise UserError(f"{name}, line {number}: {error}") from None
        if start is None:
            start = state
    if start is None:
        raise UserError(f"{name} is empty. Restore the file, or write it again.")

    all_arcs = np.array(arcs, ARC)
    last_state = max(max(origins, default=0), max(finals, default=0), int(all_arcs["next"].max(initial=0)))
    final_states = sorted(finals)
    return Automaton(
        start,
        last_state + 1,
        np.array(origins, np.int32),
        all_arcs,
        np.array(final_states, np.int64),
        np.array([finals[state] for state in final_states], np.float32),
    )


def parse_weight(field: str = "0") -> float:
    try:
        weight = float(field)
    except ValueError:
        weight = math.nan
    if not (abs(weight) <= _LARGEST_WEIGHT or weight == math.inf):
        raise UserError(f"the weight is {field!r:.40}. Write a number such as 1.5, or Infinity.")
    return weight


def _arc(
    fields: list[str], input_symbols: Symbols | None, output_symbols: Symbols | None
) -> tuple[int, int, float, int]:
    if len(fields) not in (4, 5):
        raise UserError(
            f"there are {len(fields)} fields. Write FROM TO INPUT OUTPUT [WEIGHT], or read the file with acceptor=True."
        )
    return (
        _label(fields[2], input_symbols, "Give the file's table in input_symbols."),
        _label(fields[3], output_symbols, "Give the file's table in output_symbols, or acceptor=True for a weight."),
        parse_weight(*fields[4:]),
        _number(fields[1], "state", "Correct the line."),
    )


def _acceptor_arc(fields: list[str], symbols: Symbols | None) -> tuple[int, int, float, int]:
    if len(fields) > 4:
        raise UserError(
            f"there are {len(fields)} fields. Write FROM TO LABEL [WEIGHT], or read the file without acceptor=True."
        )
    label = _label(fields[2], symbols, "Give the file's table in input_symbols.")
    return label, label, parse_weight(*fields[3:]), _number(fields[1], "state", "Correct the line.")


def _label(field: str, symbols: Symbols | None, remedy: str) -> int:
    if symbols is None:
        return _number(field, "label", remedy)
    if field not in symbols:
        raise UserError(f"{field!r:.40} is not in the symbol table. {remedy} A file of numbers needs no table.")
    return symbols[field]


def _number(field: str, what: str, remedy: str) -> int:
    if not (field.isascii() and field.isdigit() and len(field) <= _MOST_DIGITS and int(field) <= LARGEST_NUMBER):
        raise UserError(f"the {what} is {field!r:.40}, not a number from 0 to {LARGEST_NUMBER}. {remedy}")
    return int(field)
