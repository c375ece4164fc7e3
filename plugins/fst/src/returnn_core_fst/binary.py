"""OpenFST's binary files.

kaldifst is not used: it cannot read `log` arcs, allocates whatever a damaged file claims, and lists arcs one by one.
"""

import struct
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array
from returnn_core_fst.arcs import ARC, LARGEST_NUMBER, NO_STATE, Automaton, Symbols

MAGIC = struct.pack("<i", 2125659606)

_SYMBOLS_MAGIC = 2125658996
_HAS_INPUT_SYMBOLS, _HAS_OUTPUT_SYMBOLS, _IS_ALIGNED = 1, 2, 4
_ALIGNMENT = 16
_UNKNOWN_COUNT = -1
_VECTOR_STATE = struct.Struct("<fq")  # The final weight and the number of arcs.
_CONST_STATE = np.dtype([("final", "<f4"), ("first_arc", "<u4"), ("arcs", "<u4"), ("epsilons", "<u4", 2)])
_REMEDY = "The file is cut or damaged. Restore it, or write it again."


class _Reader:
    """Takes values from the content, and never more than it has."""

    def __init__(self, content: bytes, name: str) -> None:
        self.content = content
        self.name = name
        self.position = 0

    @property
    def remaining(self) -> int:
        return len(self.content) - self.position

    def damage(self, problem: str) -> UserError:
        return UserError(f"{self.name}, byte {self.position}: {problem}. {_REMEDY}")

    def take(self, size: int, what: str) -> memoryview:
        if not 0 <= size <= self.remaining:
            raise self.damage(f"{size:,} bytes are needed for {what}, and {self.remaining:,} are left")
        self.position += size
        return memoryview(self.content)[self.position - size : self.position]

    def values(self, layout: str, what: str) -> tuple[Any, ...]:
        return struct.unpack(layout, self.take(struct.calcsize(layout), what))

    def text(self, what: str) -> str:
        (size,) = self.values("<i", what)
        return str(self.take(size, what), "utf-8", "surrogateescape")  # OpenFST allows any bytes in a symbol.

    def array(self, dtype: np.dtype[Any], count: int, what: str, aligned: bool) -> Array:
        if aligned:
            self.take(-self.position % _ALIGNMENT, "padding")
        return np.frombuffer(self.take(count * dtype.itemsize, f"{count:,} {what}"), dtype)


def parse_binary(content: bytes, name: str) -> Automaton:
    reader = _Reader(content, name)
    reader.take(len(MAGIC), "the header")
    fst_type = reader.text("the FST type")
    arc_type = reader.text("the arc type")
    version, flags, _, start, num_states, num_arcs = reader.values("<iiQqqq", "the header")
    _check_types(name, fst_type, arc_type, version)
    input_symbols = _symbols(reader) if flags & _HAS_INPUT_SYMBOLS else None
    output_symbols = _symbols(reader) if flags & _HAS_OUTPUT_SYMBOLS else None
    if fst_type == "vector":
        finals, arc_counts, arcs = _vector(reader, num_states)
    else:
        finals, arc_counts, arcs = _const(reader, num_states, num_arcs, bool(flags & _IS_ALIGNED) or version == 1)
    if reader.remaining:
        raise reader.damage(f"{reader.remaining:,} bytes follow the last state")

    if not NO_STATE <= start < min(len(finals), LARGEST_NUMBER):
        raise UserError(f"{name}, header: the start is state {start}, but there are {len(finals)} states. {_REMEDY}")
    origins = np.repeat(np.arange(len(finals), dtype=np.int32), arc_counts)
    _check_values(name, finals, origins, arcs)
    final_states = np.flatnonzero(finals != np.inf)
    return Automaton(
        start, len(finals), origins, arcs, final_states, finals[final_states], input_symbols, output_symbols
    )


def _check_types(name: str, fst_type: str, arc_type: str, version: int) -> None:
    if fst_type not in ("vector", "const"):
        raise UserError(
            f"{name}, header: the FST type is {fst_type!r:.40}, but only 'vector' and 'const' can be read. "
            "Convert the file with: fstconvert --fst_type=vector"
        )
    if arc_type not in ("standard", "log"):
        raise UserError(
            f"{name}, header: the arc type is {arc_type!r:.40}, but only 'standard' and 'log' can be read. "
            "Convert the file with: fstmap --map_type=to_std"
        )
    if version != 2 and (fst_type, version) != ("const", 1):
        raise UserError(f"{name}, header: version {version} is unknown. Write the file as text with fstprint.")


def _symbols(reader: _Reader) -> Symbols:
    if reader.values("<i", "a symbol table") != (_SYMBOLS_MAGIC,):
        raise reader.damage("the header announces a symbol table, but there is none")
    reader.text("the name of a symbol table")
    _, count = reader.values("<qq", "a symbol table")
    symbols = {}
    for _ in range(count):
        symbol = reader.text("a symbol")
        (label,) = reader.values("<q", "a symbol's label")
        if not 0 <= label <= LARGEST_NUMBER:
            raise reader.damage(f"the symbol {symbol!r:.40} has the label {label}")
        symbols[symbol] = label
    return symbols


def _vector(reader: _Reader, num_states: int) -> tuple[Array, Array, Array]:
    """The final weights, each state's number of arcs, and the arcs."""
    finals: list[float] = []
    arc_counts: list[int] = []
    arcs = bytearray()
    while reader.remaining and len(finals) != num_states:
        final, count = _VECTOR_STATE.unpack(reader.take(_VECTOR_STATE.size, "a state"))
        arcs += reader.take(count * ARC.itemsize, "a state's arcs")
        finals.append(final)
        arc_counts.append(count)
    if num_states not in (len(finals), _UNKNOWN_COUNT):
        raise reader.damage(f"the file ends after {len(finals):,} of {num_states:,} states")
    return np.array(finals, np.float32), np.array(arc_counts, np.int64), np.frombuffer(arcs, ARC)


def _const(reader: _Reader, num_states: int, num_arcs: int, aligned: bool) -> tuple[Array, Array, Array]:
    states = reader.array(_CONST_STATE, num_states, "states", aligned)
    arc_counts = states["arcs"].astype(np.int64)
    misplaced = np.flatnonzero(states["first_arc"] != arc_counts.cumsum() - arc_counts)
    if len(misplaced):
        raise UserError(f"{reader.name}, state {misplaced[0]}: its arcs do not follow those before it. {_REMEDY}")
    if arc_counts.sum() != num_arcs:
        raise reader.damage(f"the states have {arc_counts.sum():,} arcs, but the header says {num_arcs:,}")
    return states["final"], arc_counts, reader.array(ARC, num_arcs, "arcs", aligned)


def _check_values(name: str, finals: Array, origins: Array, arcs: Array) -> None:
    faulty_states = {
        "its final weight is NaN or -inf": np.flatnonzero(~(finals > -np.inf)),
        "an arc's weight is NaN or -inf": origins[~(arcs["weight"] > -np.inf)],
        "an arc has a negative label": origins[(arcs["input"] < 0) | (arcs["output"] < 0)],
        "an arc leads to a state that does not exist": origins[(arcs["next"] < 0) | (arcs["next"] >= len(finals))],
    }
    for problem, states in faulty_states.items():
        if len(states):
            raise UserError(f"{name}, state {states[0]}: {problem}. {_REMEDY}")
