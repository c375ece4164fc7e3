"""The older way to describe a tensor, which `extern_data` uses: `shape`, `dim` and `sparse` in place of dims."""

from collections.abc import Mapping, Sequence
from weakref import WeakValueDictionary

from returnn_core._errors import UserError
from returnn_core._tensor.dim import Dim, DimKind, batch_dim

_GENERATED: WeakValueDictionary[tuple[str, int], Dim] = WeakValueDictionary()


def generated_dim(size: int | None, name: str, kind: DimKind) -> Dim:
    """Static dims from the same options are equal, as `get_model` often builds the tensors of `extern_data` again."""
    dim = Dim(size, name=name, kind=kind)
    if size is not None and (first := _GENERATED.setdefault((name, size), dim)) is not dim:
        dim = first.copy()
        dim.vocab = None  # Each tensor brings its own.
    return dim


def dims_from_shape(
    name: str, shape: Sequence[int | None] | None, dim: int | None, sparse: bool, *, has_time: bool
) -> list[Dim]:
    """A dim for each entry of `shape`. That defaults to time, plus `dim` unless sparse."""
    if shape is None:
        if dim is None and not sparse:
            raise UserError(f"The tensor {name!r} needs one of 'dim', 'shape' and 'dims'.")
        shape = ((None,) if has_time else ()) + (() if sparse else (dim,))
    if not isinstance(shape, list | tuple) or not all(size is None or hasattr(size, "__index__") for size in shape):
        raise UserError(f"The tensor {name!r} has the shape {shape!r}. Use a tuple of whole numbers and None.")
    feature_axis = None if sparse else max((i for i, size in enumerate(shape) if size is not None), default=None)
    if feature_axis is not None and dim not in (None, shape[feature_axis]):
        raise UserError(f"The tensor {name!r} has dim {dim}, but the shape {tuple(shape)}. Make them agree.")
    return [
        generated_dim(size, f"{name}:feature", DimKind.Feature)
        if axis == feature_axis
        else generated_dim(size, f"{name}:{'time' if axis == 0 and size is None else axis + 1}", DimKind.Spatial)
        for axis, size in enumerate(shape)
    ]


def arrange_dims(name: str, dims: list[Dim], batch_axis: int | None, shared: Mapping[str, Dim]) -> list[Dim]:
    """Adds the batch dim, gives dynamic dims an empty size tensor, and puts in those that `same_dim_tags_as` names."""
    from returnn_core._tensor.tensor import Tensor

    dynamic = [axis for axis, dim in enumerate(dims) if dim.is_dynamic()]
    for axis in dynamic:
        dims[axis].dyn_size_ext = Tensor(f"{dims[axis].name}:size", [batch_dim], "int32")
    places = {"t": dynamic[:1], "f": [axis for axis, dim in enumerate(dims) if dim.is_feature_dim()]}
    for letter, dim in shared.items():
        if not places.get(letter.lower()):
            raise UserError(f"The tensor {name!r} has no axis {letter!r} for 'same_dim_tags_as'. Use 'dim_tags'.")
        dims[places[letter.lower()][0]] = dim
    return dims if batch_axis is None else [*dims[:batch_axis], batch_dim, *dims[batch_axis:]]
