"""`Dim`: the identity and size of an axis."""

from __future__ import annotations

import copy
import enum
import weakref
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.run_context import current_run_context, default_device

if TYPE_CHECKING:
    from returnn_core._tensor.dim_algebra import Derivation
    from returnn_core._tensor.tensor import Tensor
    from returnn_core._vocab.vocabulary import Vocabulary


class DimKind(enum.Enum):
    Batch = "batch"
    Spatial = "spatial"
    Time = "spatial"  # noqa: PIE796
    Feature = "feature"


class _Largest(int):
    """RETURNN gives the largest length as a torch scalar, so existing code calls `item` on it."""

    def item(self) -> int:
        return int(self)


class Dim:
    """Names an axis. Dims compare by identity: two `Dim(3)` differ.

    `dimension` is a static size, a Tensor of sizes, or None for sizes that are set later in `dyn_size_ext`.
    Arithmetic gives derived dims, whose sizes follow those of their inputs.
    """

    Types = DimKind
    derived_from_op: Derivation | None = None
    dyn_size_ext: Tensor | None
    _memo: tuple[Any, object, dict[Any, Any]] | None = None

    def __init__(
        self,
        dimension: int | Tensor | None = None,
        *,
        name: str | None = None,
        capacity: int | None = None,
        dyn_size_ext: Tensor | None = None,
        description: str | None = None,
        kind: DimKind | None = None,
        vocab: Vocabulary | None = None,
        match_priority: int = 0,
        auto_generated: bool = False,
    ) -> None:
        self.dimension: int | None = None
        if isinstance(dimension, int | np.integer):
            self.dimension = int(dimension)
        elif dimension is not None:
            if not hasattr(dimension, "raw_tensor"):
                raise UserError(f"A Dim cannot have the size {dimension!r}. Use an int, a Tensor of sizes, or None.")
            dyn_size_ext, name = dimension, name or description or dimension.name
        self.dyn_size_ext = dyn_size_ext
        self.name = name or description
        self.capacity = capacity or self.dimension
        self.kind, self.vocab, self.match_priority, self.auto_generated = kind, vocab, match_priority, auto_generated

    @property
    def size(self) -> int | None:
        return self.dimension

    @property
    def description(self) -> str | None:
        return self.name

    @description.setter
    def description(self, text: str | None) -> None:
        self.name = text

    @property
    def dyn_size(self) -> Any:
        """The raw sizes, or None."""
        sizes = self.dyn_size_ext
        return None if sizes is None else sizes.raw_tensor

    def is_batch_dim(self) -> bool:
        return self.kind is DimKind.Batch

    def is_spatial_dim(self) -> bool:
        return self.kind is DimKind.Spatial

    def is_feature_dim(self) -> bool:
        return self.kind is DimKind.Feature

    def is_static(self) -> bool:
        return self.dimension is not None

    def is_dynamic(self) -> bool:
        return self.dimension is None

    def need_masking(self) -> bool:
        """Whether the axis can hold padding."""
        if self.dimension is not None:
            return False
        sizes = self.dyn_size_ext
        return not self.is_batch_dim() if sizes is None else bool(sizes.dims) or self.capacity is not None

    def get_size_tensor(self, *, device: str | None = None) -> Tensor:
        """The sizes, usually one per sequence; a scalar for a static dim."""
        if self.dimension is not None:
            return _tensor.Tensor.wrap(raw.int32_scalar(self.dimension, device), ())
        sizes = self._sizes()
        if device is None or device == sizes.device:
            return sizes
        return sizes.wrap(raw.to_device(sizes.raw_tensor, device), sizes.dims)

    def get_dim_value(self) -> int:
        """The padded size: the static size, or the largest length."""
        if self.capacity is not None:
            return self.capacity if self.dimension is None else self.dimension
        sizes = self._sizes().raw_tensor
        memo = self._memo_for(sizes)
        if "largest" not in memo:
            memo["largest"] = sizes.max().long() if raw.is_traced(sizes) else _Largest(self._largest(sizes))
        return memo["largest"]  # type: ignore[no-any-return]

    def _largest(self, sizes: Any) -> int:
        return 0 if 0 in sizes.shape else int(sizes.max())

    def get_dim_value_tensor(self) -> int | Tensor:
        if self.dimension is not None:
            return self.dimension
        return _tensor.Tensor.wrap(raw.like(np.array(self.get_dim_value(), np.int32), self._sizes().raw_tensor), ())

    def get_mask(
        self, *, dim_order: Sequence[Dim] | None = None, device: str | None = None, length: int | None = None
    ) -> Tensor:
        """True at valid positions, by default on the step's device. `length` is for padding beyond the largest size."""
        sizes = self.get_size_tensor()
        if device is None and default_device() != "cpu":
            device = default_device()
        length = self.get_dim_value() if length is None else length
        # Every layer of a model asks for the same mask. While a graph is traced, the length is no int.
        memo, key = self._memo_for(sizes.raw_tensor), (str(device), length if isinstance(length, int) else object())
        if key not in memo:
            on_device = sizes.raw_tensor if device is None else raw.to_device(sizes.raw_tensor, device)
            memo[key] = raw.is_below(on_device, length)
        mask = sizes.wrap(memo[key], (*sizes.dims, self))
        if dim_order is None:
            return mask
        order = [dim for dim in dim_order if dim in mask.dims]
        return mask.copy_transpose([*order, *mask.remaining_dims(order)])

    def reset_sizes(self) -> None:
        """Forgets the sizes of the last batch."""
        if self.dyn_size_ext is not None:
            self.dyn_size_ext = self.dyn_size_ext.copy_template()

    def _sizes(self) -> Tensor:
        sizes = self.dyn_size_ext
        if sizes is None or sizes.raw_tensor is None:
            raise UserError(f"{self} has no sizes yet. Set its dyn_size_ext.")
        return sizes

    def _memo_for(self, sizes: Any) -> dict[Any, Any]:
        """Room for what follows from these very sizes. It empties when they are replaced or written to."""
        memo, revision = self._memo, raw.revision(sizes)
        if memo is None or memo[0] is not sizes or memo[1] != revision:
            memo = self._memo = (sizes, revision, {})
        return memo[2]

    def get_same_base(self) -> Dim:
        return self

    def copy(
        self,
        same_as_self: bool = True,
        description: str | None = None,
        kind: DimKind | None = None,
        match_priority: int | None = None,
    ) -> Dim:
        """Another object for the same axis, or with `same_as_self=False` a new axis with the present sizes."""
        if same_as_self and not description and not kind and match_priority == self.get_same_base().match_priority:
            return self.get_same_base()
        priority = self.match_priority if match_priority is None else match_priority
        duplicate = Dim(self.dimension, name=description or self.name, kind=kind or self.kind, match_priority=priority)
        duplicate.capacity, duplicate.vocab = self.capacity, self.vocab
        if same_as_self:
            duplicate._stand_for(self)
        else:
            duplicate.dyn_size_ext = copy.copy(self.dyn_size_ext)
        return duplicate

    def declare_same_as(self, other: Dim) -> None:
        """Makes the two dims equal, with one set of sizes. A dim that lacks sizes gets them for this batch only."""
        for dim in (self, other):
            if isinstance(dim, _Loan) and not dim.is_of_this_step():
                dim.reset_sizes()
        own, base = self.get_same_base(), other.get_same_base()
        if own is base:
            return
        if None not in (own.dimension, base.dimension) and own.dimension != base.dimension:
            raise UserError(f"{self} and {other} differ in size, so they cannot be declared the same.")
        for lacking, sized in ((own, base), (base, own)):
            if lacking._lacks_sizes() and sized.dyn_size is not None:
                _Loan.start(lacking, sized)
                return
        if own.derived_from_op or own is batch_dim or (own.is_static() and not base.is_static()):
            own, base = base, own  # The one that knows more stays.
        if own.dyn_size_ext is not None and base.dyn_size is None and not base.is_static():
            base.dyn_size_ext = own.dyn_size_ext
        own._stand_for(base)
        for dim in (self, other):  # Else a dim that is declared in each step would build an ever longer chain.
            if isinstance(dim, _Alias):
                dim._base = base

    def _lacks_sizes(self) -> bool:
        return self.is_dynamic() and self.dyn_size is None and not self.derived_from_op and not self.is_batch_dim()

    def _stand_for(self, base: Dim) -> None:
        base.vocab = base.vocab or self.vocab
        self.__class__ = _Alias
        vars(self).update(_base=base, dimension=base.dimension, capacity=base.capacity, vocab=base.vocab)

    def __add__(self, other: Dim | int) -> Dim:
        return _algebra.add(self, other)

    def __radd__(self, other: Dim | int) -> Dim:
        return _algebra.add(other, self)

    def __sub__(self, other: Dim | int) -> Dim:
        return self + -other

    def __neg__(self) -> Dim:
        return -1 * self

    def __mul__(self, other: Dim | int) -> Dim:
        return _algebra.multiply(self, other)

    def __rmul__(self, other: Dim | int) -> Dim:
        return _algebra.multiply(other, self)

    def __floordiv__(self, other: Dim | int) -> Dim:
        return _algebra.divide("floordiv", self, other)

    def __truediv__(self, other: Dim | int) -> Dim:
        return _algebra.divide("truediv", self, other)

    sub_right, div_right = __sub__, __truediv__

    def sub_left(self, other: Dim | int) -> Dim:
        return -other + self

    def div_left(self, other: Dim | int) -> Dim:
        return _algebra.divide("truediv_left", self, other)

    def ceildiv_right(self, other: Dim | int) -> Dim:
        return _algebra.divide("ceildiv", self, other)

    def ceildiv_left(self, other: Dim | int) -> Dim:
        return _algebra.divide("ceildiv_left", self, other)

    def __copy__(self) -> Dim:
        return self  # A copy would name another axis.

    def __deepcopy__(self, memo: dict[int, Any]) -> Dim:
        return self

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key not in ("_memo", "_step")}

    def __reduce_ex__(self, protocol: Any) -> Any:
        # Not by the name of the class, which the `returnn` alias changes.
        for key, known in _PICKLED.items():
            if known is self or known is type(self):
                return _unpickle, (key,), None if known is self else self.__getstate__()
        return super().__reduce_ex__(protocol)

    def __repr__(self) -> str:
        return f"Dim({self.name or ''}:{'?' if self.dimension is None else self.dimension})"


class _Alias(Dim):
    """Stands for another dim. A class of its own, so that plain dims keep Python's fast comparison by identity."""

    _base: Dim

    def get_same_base(self) -> Dim:
        return self._base.get_same_base()

    def is_batch_dim(self) -> bool:
        return self._base.is_batch_dim()

    @property
    def dyn_size_ext(self) -> Tensor | None:
        return self._base.dyn_size_ext

    @dyn_size_ext.setter
    def dyn_size_ext(self, sizes: Tensor | None) -> None:
        self._base.dyn_size_ext = sizes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Dim) and other.get_same_base() is self.get_same_base()

    def __hash__(self) -> int:
        return hash(self._base)


class _Loan(_Alias):
    """Stands for a dim of one batch, as a dim of the config does that a step declares the same as its result's."""

    _step: weakref.ref[Any] | None = None
    _own_capacity: int | None

    @staticmethod
    def start(dim: Dim, base: Dim) -> None:
        step, capacity = current_run_context(), dim.capacity
        dim._stand_for(base)
        dim.__class__ = _Loan
        vars(dim).update(_step=step and weakref.ref(step), _own_capacity=capacity)

    def is_of_this_step(self) -> bool:
        step = current_run_context()
        return step is not None and self._step is not None and self._step() is step

    def reset_sizes(self) -> None:
        self.capacity = self._own_capacity
        del self._base
        self.__class__ = Dim  # type: ignore[assignment]


batch_dim = Dim(None, name="batch", kind=DimKind.Batch)
single_step_dim = Dim(1, name="single-step", kind=DimKind.Spatial)
_PICKLED: dict[str, Any] = {"batch": batch_dim, "step": single_step_dim, "plain": Dim, "alias": _Alias, "loan": _Loan}


def _unpickle(key: str) -> Any:
    return _PICKLED[key] if isinstance(_PICKLED[key], Dim) else object.__new__(_PICKLED[key])


# Last, as both modules build on Dim.
from returnn_core._tensor import dim_algebra as _algebra  # noqa: E402
from returnn_core._tensor import tensor as _tensor  # noqa: E402
