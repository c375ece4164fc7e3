"""Builds a lexicon: a minimal transducer from the labels of a vocabulary to words."""

from collections.abc import Iterable, Sequence
from typing import Any

import attrs
import kaldifst

from returnn_core import UserError
from returnn_core.kit import FilePath, atomic_file
from returnn_core_fst.arcs import EPSILON, SPACE_SYMBOL

_START = 0
_EPSILON_SYMBOL = "<eps>"


@attrs.frozen
class Entry:
    word: str
    spelling: tuple[int, ...]  # Ids of the vocabulary. No two entries have the same.
    cost: float = 0.0


def write_lexicon(path: FilePath, entries: Sequence[Entry], labels: Sequence[str]) -> int:
    """Write a `vector` file with both symbol tables, and return its number of states.

    A word's path is its spelling and then the space, which leads back to the start. Only the start is final.
    """
    inputs = [SPACE_SYMBOL if label == " " else label for label in labels]
    if SPACE_SYMBOL not in inputs:
        inputs.append(SPACE_SYMBOL)
    input_symbols = _symbol_table(inputs, "vocabulary")
    output_symbols = _symbol_table([entry.word for entry in entries], "word list")
    tree = _prefix_tree(entries, space=inputs.index(SPACE_SYMBOL) + 1)
    fst = kaldifst.compile("\n".join(tree), keep_state_numbering=True)
    kaldifst.minimize(fst)  # This also moves each word and its cost to the earliest arcs that decide them.
    kaldifst.arcsort(fst)
    fst.input_symbols = input_symbols
    fst.output_symbols = output_symbols
    with atomic_file(path) as temporary:
        if not fst.write(temporary):
            raise UserError(f"Cannot write {path}. Check that its folder exists, is writable and has room.")
    return int(fst.num_states)


def _prefix_tree(entries: Sequence[Entry], space: int) -> Iterable[str]:
    """Lines of OpenFST's text form. They hold only numbers, so that no user's text reaches the compiler."""
    yield f"{_START}"
    children: dict[tuple[int, int], int] = {}
    for output, entry in enumerate(entries, 1):
        state = _START
        for index in entry.spelling:
            if (state, index) not in children:
                children[state, index] = len(children) + 1
                yield f"{state} {len(children)} {index + 1} {EPSILON}"
            state = children[state, index]
        yield f"{state} {_START} {space} {output} {entry.cost}"


def _symbol_table(symbols: Sequence[str], origin: str) -> Any:
    table = kaldifst.SymbolTable(origin)
    for label, symbol in enumerate([_EPSILON_SYMBOL, *symbols]):
        if table.add_symbol(symbol, label) != label:
            raise UserError(f"The {origin} has {symbol!r}, which a lexicon needs for itself. Rename or remove it.")
    return table
