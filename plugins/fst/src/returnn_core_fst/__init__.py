"""OpenFST automata as tensors, for constrained search."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_fst.fst import Fst, Transition

__all__ = ["Fst", "Transition"]

__getattr__ = lazy_exports(__name__, {"Fst": "fst", "Transition": "fst"})
