"""What the readers of all file types give: an automaton as flat arrays, in the file's order."""

from collections.abc import Mapping

import attrs
import numpy as np

from returnn_core.kit import Array

ARC = np.dtype([("input", "<i4"), ("output", "<i4"), ("weight", "<f4"), ("next", "<i4")])  # As in binary files.
LARGEST_NUMBER = 2**31 - 1  # Of a state or a label.
EPSILON = 0
NO_STATE = -1
SPACE_SYMBOL = "<space>"  # OpenFST's text files cannot hold a blank as a symbol.

Symbols = Mapping[str, int]


@attrs.frozen
class Automaton:
    start: int
    num_states: int
    origins: Array  # The state that each arc leaves.
    arcs: Array
    # Not an array over all states, since a text file of one line may name state two billion.
    final_states: Array  # Ascending.
    final_weights: Array
    input_symbols: Symbols | None = None
    output_symbols: Symbols | None = None
