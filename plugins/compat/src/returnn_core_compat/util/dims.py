"""The spellings of dims that generated configs use."""

import dataclasses
from typing import Any

from returnn_core import Dim, UserError


def SpatialDim(description: str, dimension: int | None = None, **kwargs: Any) -> Dim:
    return Dim(dimension, description=description, kind=Dim.Types.Spatial, **kwargs)


def FeatureDim(description: str, dimension: int | None, **kwargs: Any) -> Dim:
    return Dim(dimension, description=description, kind=Dim.Types.Feature, **kwargs)


@dataclasses.dataclass(frozen=True)
class MarkedDim:
    """Stands in a list of dims for one that is not an axis of the tensor."""

    tag: Dim


class ImplicitSparseDim(MarkedDim):
    """The dim of the classes that a tensor's values count in."""


class ImplicitDynSizeDim(MarkedDim):
    """A dim over which only the lengths of another dim vary."""


class ControlFlowContext:
    """A loop or branch of a TensorFlow graph. Libraries import it for their type hints. With torch there is none."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise UserError("A ControlFlowContext belongs to a TensorFlow graph. Use rf.while_loop or rf.cond.")
