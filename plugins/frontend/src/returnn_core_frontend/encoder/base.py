"""The interfaces of encoders."""

from returnn_core import Dim, Tensor
from returnn_core_frontend._modules.module import Module

__all__ = ["IEncoder", "ISeqDownsamplingEncoder", "ISeqFramewiseEncoder"]


class IEncoder(Module):
    """Turns its input into a tensor with the features `out_dim`."""

    out_dim: Dim

    def __call__(self, source: Tensor) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__.")


class ISeqFramewiseEncoder(Module):
    """Turns a sequence into one of the same length, with the features `out_dim`."""

    out_dim: Dim

    def __call__(self, source: Tensor, *, spatial_dim: Dim) -> Tensor:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__.")


class ISeqDownsamplingEncoder(Module):
    """Turns a sequence into one that is shorter by `downsample_factor`, with the features `out_dim`."""

    out_dim: Dim
    downsample_factor: int | float

    def __call__(self, source: Tensor, *, in_spatial_dim: Dim) -> tuple[Tensor, Dim]:
        raise NotImplementedError(f"{type(self).__name__} defines no __call__.")
