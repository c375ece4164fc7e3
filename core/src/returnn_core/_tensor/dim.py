"""`Dim`: the identity and size of an axis."""

from __future__ import annotations

import enum
from typing import TYPE_CHECKING, Any

import numpy as np

if TYPE_CHECKING:
    from returnn_core._tensor.tensor import Tensor
    from returnn_core._vocab.vocabulary import Vocabulary


class DimKind(enum.Enum):
    Batch = "batch"
    Spatial = "spatial"
    Feature = "feature"


class Dim:
    """Names an axis. Dims compare by identity: two `Dim(3)` differ.

    `dimension` is a static size, a Tensor of sizes, or None for sizes that are set later in `dyn_size_ext`.
    """

    Types = DimKind
    derived_from_op: Any = None

    def __init__(
        self,
        dimension: int | Tensor | None,
        *,
        name: str | None = None,
        capacity: int | None = None,
        dyn_size_ext: Tensor | None = None,
        description: str | None = None,
        kind: DimKind | None = None,
        vocab: Vocabulary | None = None,
        match_priority: int = 0,
    ) -> None:
        self.dimension: int | None = None
        self.dyn_size_ext = dyn_size_ext
        if isinstance(dimension, int | np.integer):
            self.dimension = int(dimension)
        elif dimension is not None:
            self.dyn_size_ext = dimension
        self.name = name or description
        self.capacity = capacity or self.dimension
        self.kind, self.vocab, self.match_priority = kind, vocab, match_priority

    @property
    def size(self) -> int | None:
        return self.dimension

    @property
    def description(self) -> str | None:
        return self.name

    def get_same_base(self) -> Dim:
        return self

    def is_batch_dim(self) -> bool:
        return self.kind is DimKind.Batch

    def is_static(self) -> bool:
        return self.dimension is not None

    def is_dynamic(self) -> bool:
        return self.dimension is None and not self.is_batch_dim()

    def get_size_tensor(self, *, device: str | None = None) -> Tensor:
        """The sizes, usually one per sequence; a scalar for a static dim."""
        from returnn_core._tensor import raw
        from returnn_core._tensor.tensor import Tensor

        if self.dimension is not None:
            return Tensor("size", (), "int32", raw_tensor=raw.int32_scalar(self.dimension, device))
        sizes = self._sizes()
        if device is None or device == sizes.device:
            return sizes
        return Tensor(sizes.name, sizes.dims, sizes.dtype, raw_tensor=raw.to_device(sizes.raw_tensor, device))

    def get_dim_value(self) -> int:
        """The padded size: the static size, or the largest length."""
        if self.dimension is not None:
            return self.dimension
        sizes = self._sizes().raw_tensor
        return int(sizes.max()) if 0 not in sizes.shape else 0

    def reset_sizes(self) -> None:
        """Forgets the sizes of the last batch."""
        if self.dyn_size_ext is not None:
            self.dyn_size_ext = self.dyn_size_ext.copy_template()

    def _sizes(self) -> Tensor:
        if self.dyn_size_ext is None or self.dyn_size_ext.raw_tensor is None:
            raise ValueError(f"{self} has no sizes yet. Set its dyn_size_ext.")
        return self.dyn_size_ext

    def __deepcopy__(self, memo: dict[int, Any]) -> Dim:
        return self  # A copy would name another axis.

    def __reduce_ex__(self, protocol: Any) -> Any:
        singletons = {batch_dim: "batch_dim", single_step_dim: "single_step_dim"}
        return singletons.get(self) or super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Dim({self.name or ''}:{'?' if self.dimension is None else self.dimension})"


batch_dim = Dim(None, name="batch", kind=DimKind.Batch)
single_step_dim = Dim(1, name="single-step", kind=DimKind.Spatial)
