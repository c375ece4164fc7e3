"""The older way to describe a tensor, which `extern_data` uses: `shape`, `dim` and `sparse` in place of dims."""

from collections.abc import Mapping, Sequence

from returnn_core._errors import UserError
from returnn_core._tensor.dim import Dim, DimKind, batch_dim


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
        Dim(size, name=f"{name}:feature", kind=DimKind.Feature)
        if axis == feature_axis
        else Dim(size, name=f"{name}:{'time' if axis == 0 and size is None else axis + 1}", kind=DimKind.Spatial)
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
