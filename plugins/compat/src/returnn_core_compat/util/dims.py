"""The spellings of dims that generated configs use."""

import dataclasses
from typing import Any

from returnn_core import Dim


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
