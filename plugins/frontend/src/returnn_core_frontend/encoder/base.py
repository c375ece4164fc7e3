"""The interface of encoders."""

from abc import ABC, abstractmethod

from returnn_core import Dim, Tensor
from returnn_core_frontend._modules.module import Module

__all__ = ["ISeqDownsamplingEncoder"]


class ISeqDownsamplingEncoder(Module, ABC):
    """Turns a sequence into one that is shorter by `downsample_factor`, with the features `out_dim`."""

    out_dim: Dim
    downsample_factor: int | float

    @abstractmethod
    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]: ...
