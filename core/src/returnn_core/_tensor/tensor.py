"""`Tensor`: an array whose axes are named by dims."""

from __future__ import annotations

import operator
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.axes import align, find_axes, find_axis, is_same_order, places_in
from returnn_core._tensor.behavior import behavior_version
from returnn_core._tensor.dim import Dim, DimKind
from returnn_core._tensor.operators import binary, equality, reflected, unary
from returnn_core._tensor.run_context import require_run_context
from returnn_core._tensor.templates import arrange_dims, dims_from_shape, generated_dim
from returnn_core._vocab.vocabulary import Vocabulary


class NotSpecified:
    """Marks an argument that was not given, where None has a meaning."""


class Tensor:
    """Pairs `raw_tensor` (a torch tensor, a NumPy array, or None in a template) with one dim per axis."""

    name = "tensor"
    available_for_inference = True
    _time_dim_axis: Any = NotSpecified
    __array_ufunc__ = None  # Makes NumPy leave `number * tensor` to us.

    def __init__(
        self,
        name: str,
        dims: Sequence[Dim] | None = None,
        dtype: str | None = None,
        *,
        sparse_dim: Dim | None = None,
        feature_dim: Dim | None = None,
        feature_dim_axis: Any = NotSpecified,
        raw_tensor: Any = None,
        shape: Sequence[int | None] | None = None,
        dim: int | None = None,
        sparse: bool | None = None,
        dim_tags: Sequence[Dim] | None = None,
        vocab: Vocabulary | Mapping[str, Any] | None = None,
        available_for_inference: bool = True,
        time_dim_axis: Any = NotSpecified,
        batch_dim_axis: int | None = 0,
        same_dim_tags_as: Mapping[str, Dim] | None = None,
        version: int | None = None,
    ) -> None:
        if dims is not None and dtype is None:
            raise UserError(f"The tensor {name!r} has 'dims' and so needs a 'dtype'.")
        self.name, self.raw_tensor, self.available_for_inference = name, raw_tensor, available_for_inference
        self.sparse_dim, self.feature_dim, self._time_dim_axis = sparse_dim, None, time_dim_axis
        if sparse or vocab is not None:
            self._describe_classes(sparse, dim, vocab)
        self._dtype: Any = dtype or ("float32" if self.sparse_dim is None else "int32")
        if dims is not None:
            self.dims = tuple(dims)
        else:
            if dim_tags is None:
                if shape is None and dim is None and feature_dim_axis is None:
                    shape = () if time_dim_axis is None else (None,)
                made = dims_from_shape(name, shape, dim, self.sparse, has_time=time_dim_axis is not None)
                dim_tags = arrange_dims(name, made, batch_dim_axis, same_dim_tags_as or {})
            self.dims = tuple(dim_tags)
        self._check()
        if feature_dim is not None:
            self.feature_dim = self.dims[self.get_axis_from_description(feature_dim)]
        elif feature_dim_axis is not NotSpecified:
            self.feature_dim_axis = feature_dim_axis
        elif dims is None and version != 2 and not self.sparse:
            self.feature_dim = next((d for d in reversed(self.dims) if d.is_static()), None)

    def _describe_classes(self, sparse: bool | None, dim: int | None, vocab: Any) -> None:
        if isinstance(vocab, Mapping):
            vocab = Vocabulary.create_vocab(**vocab)
        if sparse is not False and self.sparse_dim is None:  # A vocabulary implies classes.
            size = vocab.num_labels if vocab and dim is None else dim
            self.sparse_dim = generated_dim(size, f"{self.name}:sparse", DimKind.Feature)
        if vocab is not None and self.sparse_dim is not None:
            self.sparse_dim.vocab = vocab

    def _check(self) -> None:
        for dim in self.dims:
            if not isinstance(dim, Dim):
                raise UserError(f"The tensor {self.name!r} has {dim!r} among its dims. Use Dim objects, as in Dim(40).")
        if self.raw_tensor is not None:
            shape = self.raw_tensor.shape
            sizes = zip(self.dims, shape, strict=False)
            if len(shape) != len(self.dims) or any(dim.dimension not in (None, size) for dim, size in sizes):
                raise UserError(f"{self} does not fit its raw tensor, which has the shape {tuple(shape)}.")

    @staticmethod
    def wrap(
        raw_tensor: Any, dims: tuple[Dim, ...], sparse_dim: Dim | None = None, feature_dim: Dim | None = None
    ) -> Tensor:
        """The constructor for the result of an operation: it checks nothing."""
        tensor = _new(Tensor)
        tensor.raw_tensor, tensor.dims, tensor._dtype = raw_tensor, dims, raw_tensor.dtype
        tensor.sparse_dim, tensor.feature_dim = sparse_dim, feature_dim
        return tensor

    @property
    def dtype(self) -> str:
        """That of the raw tensor, if there is one."""
        return raw.name_of_dtype(self._dtype if self.raw_tensor is None else self.raw_tensor.dtype)

    @dtype.setter
    def dtype(self, dtype: str) -> None:
        self._dtype = dtype

    @property
    def device(self) -> str | None:
        if self.raw_tensor is None:
            return None
        return "cpu" if raw.is_numpy(self.raw_tensor) else str(self.raw_tensor.device)

    @property
    def sparse(self) -> bool:
        return self.sparse_dim is not None

    @property
    def vocab(self) -> Vocabulary | None:
        return None if self.sparse_dim is None else self.sparse_dim.vocab

    @property
    def feature_dim_axis(self) -> int | None:
        if self.feature_dim is None:
            return None
        return max((dim is self.feature_dim, dim == self.feature_dim, axis) for axis, dim in enumerate(self.dims))[2]

    @feature_dim_axis.setter
    def feature_dim_axis(self, axis: int | None) -> None:
        self.feature_dim = None if axis is None else self.dims[axis]

    @property
    def feature_dim_or_sparse_dim(self) -> Dim | None:
        return self.sparse_dim or self.feature_dim

    @property
    def batch_dim_axis(self) -> int | None:
        return next((axis for axis, dim in enumerate(self.dims) if dim.is_batch_dim()), None)

    @property
    def time_dim_axis(self) -> int | None:
        """By default the first dynamic axis other than the batch."""
        if self._time_dim_axis is not NotSpecified:
            return self._time_dim_axis  # type: ignore[no-any-return]
        return next((axis for axis, dim in enumerate(self.dims) if dim.is_dynamic() and not dim.is_batch_dim()), None)

    @time_dim_axis.setter
    def time_dim_axis(self, axis: int | None) -> None:
        self._time_dim_axis = axis

    @property
    def dim(self) -> int | None:
        classes_or_features = self.feature_dim_or_sparse_dim
        return None if classes_or_features is None else classes_or_features.dimension

    @property
    def dim_tags(self) -> tuple[Dim, ...]:
        return self.dims

    @property
    def dims_set(self) -> set[Dim]:
        return set(self.dims)

    @property
    def batch_shape(self) -> tuple[int | None, ...]:
        return tuple(dim.dimension for dim in self.dims)

    @property
    def shape(self) -> tuple[int | None, ...]:
        """The static sizes without the batch axis."""
        return tuple(dim.dimension for dim in self.dims if not dim.is_batch_dim())

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def batch_ndim(self) -> int:
        return len(self.dims)

    def get_axis_from_description(self, axis: Dim | str | int, *, allow_int: Any = NotSpecified) -> int:
        """The position of a dim, or of the batch ("B"), time ("T") or feature ("F") axis. An int needs `allow_int`."""
        if allow_int is True and isinstance(axis, int):
            return range(len(self.dims))[axis]
        if not isinstance(axis, str):
            return find_axis(self.dims, axis, self)  # type: ignore[arg-type]
        found = {"B": self.batch_dim_axis, "T": self.time_dim_axis, "F": self.feature_dim_axis}.get(axis.upper())
        if found is None:
            raise UserError(f"{self} has no axis {axis!r}. Name the axis by its Dim.")
        return found

    def get_axes_from_description(self, axes: Dim | str | Sequence[Dim]) -> list[int]:
        """The positions of one dim or several. A dim that is listed twice finds both of its copies."""
        if isinstance(axes, Dim | str):
            return [self.get_axis_from_description(axes)]
        return find_axes(self.dims, axes, self)

    def get_time_dim_tag(self) -> Dim:
        return self.dims[self.get_axis_from_description("T")]

    def get_batch_dim_tag(self) -> Dim:
        return self.dims[self.get_axis_from_description("B")]

    def get_sequence_lengths(self) -> Any:
        return self.get_time_dim_tag().get_size_tensor().raw_tensor

    def get_sequence_mask_broadcast(self, axis: Dim | int | None = None) -> Any:
        """The raw mask of one axis (by default time), shaped to broadcast against `raw_tensor`."""
        place = axis if isinstance(axis, int) else self.get_axis_from_description(axis or "T")
        find_axis(self.dims, self.dims[place], self)  # Refuses two copies that nothing tells apart.
        mask = self.dims[place].get_mask(device=self.device, length=self.raw_tensor.shape[place])
        array = align(mask.raw_tensor, mask.dims, self.dims)
        return raw.like(array, self.raw_tensor) if raw.is_numpy(self.raw_tensor) else array

    def remaining_dims(self, remove: Dim | Iterable[Dim] | None = None) -> list[Dim]:
        removed = find_axes(self.dims, [remove] if isinstance(remove, Dim) else list(remove or ()), self)
        return [dim for axis, dim in enumerate(self.dims) if axis not in removed]

    def verify_out_shape(self, dims: Iterable[Any], allow_missing_implicit_dims: bool = True) -> None:
        """Checks the set of dims. The implicit ones are the sparse dim and those that sizes vary over."""
        named = {dim: getattr(dim, "tag", dim) for dim in dims}  # The mark of an implicit dim has it as its tag.
        expected = {dim for dim in named if isinstance(dim, Dim)}
        sizes = [dim.dyn_size_ext for dim in self.dims if dim.dyn_size_ext is not None]
        every = {*self.dims, *(dim for own in sizes for dim in own.dims), self.sparse_dim} - {None}
        lacks_implicit = not allow_missing_implicit_dims and not every <= set(named.values())
        if lacks_implicit or not self.dims_set <= expected <= every:
            raise UserError(f"{self} should have the dims {sorted(named.values(), key=repr)}.")

    def copy(self, name: str | None = None) -> Tensor:
        duplicate = _new(Tensor)
        duplicate.raw_tensor, duplicate.dims, duplicate._dtype = self.raw_tensor, self.dims, self._dtype
        duplicate.sparse_dim, duplicate.feature_dim = self.sparse_dim, self.feature_dim
        duplicate.name, duplicate.available_for_inference = name or self.name, self.available_for_inference
        duplicate._time_dim_axis = self._time_dim_axis
        return duplicate

    def copy_template(self, name: str | None = None, *, dtype: str | None = None) -> Tensor:
        template = self.copy(name)
        template.raw_tensor, template._dtype = None, dtype or self.dtype
        return template

    def copy_template_new_dim_tags(
        self, new_dim_tags: Sequence[Dim], name: str | None = None, keep_special_axes: bool = False
    ) -> Tensor:
        template = self.copy_template(name)
        template.dims = tuple(new_dim_tags)
        template.feature_dim_axis = self.feature_dim_axis if keep_special_axes else None
        template._time_dim_axis = self._time_dim_axis if keep_special_axes else NotSpecified
        return template

    def copy_template_replace_dim_tag(self, axis: int, new_dim_tag: Dim, name: str | None = None) -> Tensor:
        dims = list(self.dims)
        dims[axis] = new_dim_tag
        return self.copy_template_new_dim_tags(dims, name, keep_special_axes=True)

    def copy_transpose(self, perm: Sequence[Dim | int]) -> Tensor:
        """The same values with the axes in that order, given by dims or by positions."""
        dims = tuple(self.dims[item] if isinstance(item, int) else item for item in perm)
        if len(dims) != len(self.dims):
            raise UserError(f"{self} cannot be put in the order {list(dims)}. List each of its dims once.")
        result = self.copy_compatible_to_dims(dims)
        if self.raw_tensor is not None and all(isinstance(item, int) for item in perm):  # They tell any copies apart.
            result.raw_tensor = raw.transpose(self.raw_tensor, tuple(perm))  # type: ignore[arg-type]
        return result

    def copy_compatible_to_dims_raw(self, dims: Sequence[Dim]) -> Any:
        """The raw tensor in that order, with axes of size 1 for the dims that it lacks."""
        return self.raw_tensor if is_same_order(dims, self.dims) else align(self.raw_tensor, self.dims, dims)

    def copy_compatible_to_dims(
        self, dims: Sequence[Dim], *, add_dims: bool = True, unbroadcast: bool = False
    ) -> Tensor:
        """In that order. A lacking dim becomes a new one of size 1; with `unbroadcast`, values repeat along it."""
        places = places_in(self.dims, dims)
        if not add_dims and len(places) < len(dims):
            raise ValueError(f"{self} lacks some of the dims {list(dims)}. Pass add_dims=True.")
        result = self.copy()
        kept = range(len(dims)) if unbroadcast else places
        result.dims = tuple(dim if at in kept else Dim(1, name=f"{dim.name}:broadcast") for at, dim in enumerate(dims))
        if self.raw_tensor is not None:
            result.raw_tensor = self.copy_compatible_to_dims_raw(dims)
            if unbroadcast:
                shape = enumerate(result.raw_tensor.shape)
                sizes = [size if place in places else dims[place].get_dim_value() for place, size in shape]
                result.raw_tensor = raw.broadcast_to(result.raw_tensor, sizes)
        if isinstance(self._time_dim_axis, int):
            result._time_dim_axis = places[self._time_dim_axis]
        return result

    def copy_masked(self, mask_value: Any, *, dims: Sequence[Dim | int] | None = None) -> Tensor:
        """A copy whose padding along `dims` has that value. By default: all whose sizes vary over its own dims."""
        if isinstance(mask_value, Tensor):
            mask_value = raw.like(mask_value.copy_compatible_to_dims_raw(self.dims), self.raw_tensor)
        result = self.copy()
        if dims is None:
            dims = [d for d in self.dims if d.dyn_size_ext is None or d.dyn_size_ext.dims_set <= self.dims_set]
        named = find_axes(self.dims, [dim for dim in dims if isinstance(dim, Dim) and dim.need_masking()], self)
        for axis in [*named, *(dim for dim in dims if isinstance(dim, int) and self.dims[dim].need_masking())]:
            result.raw_tensor = raw.where(self.get_sequence_mask_broadcast(axis), result.raw_tensor, mask_value)
        return result

    def mark_as_loss(self, name: str, **options: Any) -> None:
        require_run_context("mark_as_loss").mark_as_loss(loss=self, name=name, **options)

    def mark_as_output(self, name: str, *, shape: Sequence[Dim] | None = None) -> None:
        require_run_context("mark_as_output").mark_as_output(self, name, dims=shape)

    def mark_as_default_output(self, *, shape: Sequence[Dim] | None = None) -> None:
        self.mark_as_output("output", shape=shape)

    __add__, __radd__ = binary(operator.add), reflected(operator.add)
    __sub__, __rsub__ = binary(operator.sub), reflected(operator.sub)
    __mul__, __rmul__ = binary(operator.mul), reflected(operator.mul)
    __truediv__, __rtruediv__ = binary(operator.truediv), reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = binary(operator.floordiv), reflected(operator.floordiv)
    __mod__, __rmod__ = binary(operator.mod), reflected(operator.mod)
    __pow__, __rpow__ = binary(operator.pow), reflected(operator.pow)
    __and__, __rand__ = binary(operator.and_), reflected(operator.and_)
    __or__, __ror__ = binary(operator.or_), reflected(operator.or_)
    __lt__, __le__ = binary(operator.lt, compares=True), binary(operator.le, compares=True)
    __gt__, __ge__ = binary(operator.gt, compares=True), binary(operator.ge, compares=True)
    __eq__, __ne__ = equality(operator.eq), equality(operator.ne)
    __neg__, __abs__, __invert__ = unary(operator.neg), unary(operator.abs), unary(operator.invert)
    __hash__ = object.__hash__

    def __bool__(self) -> bool:
        if behavior_version() >= 22:
            raise UserError(f"{self} has no truth value. Test `tensor is not None`, or its raw_tensor.")
        return True

    def __repr__(self) -> str:
        sparse = f", sparse_dim={self.sparse_dim}" if self.sparse else ""
        return f"Tensor({self.name!r}, {list(self.dims)}, {self.dtype!r}{sparse})"


_new = object.__new__
