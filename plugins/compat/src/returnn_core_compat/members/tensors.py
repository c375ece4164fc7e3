"""Methods of `Tensor` and `TensorDict`."""

from collections.abc import Mapping
from typing import Any

from returnn_core import Dim, Tensor, TensorDict, UserError, batch_dim
from returnn_core.kit import places_in

_own_axis_from_description = Tensor.get_axis_from_description


def get_axis_from_description(tensor: Tensor, axis: Dim | str | int, allow_int: Any = False) -> int:
    """Also finds the one axis whose name contains TEXT by "stag:TEXT", and the one of size N by "dim:N"."""
    if not isinstance(axis, str) or not axis.startswith(("stag:", "dim:")):
        return _own_axis_from_description(tensor, axis, allow_int=allow_int)
    kind, _, wanted = axis.partition(":")
    if kind == "stag":
        found = [place for place, dim in enumerate(tensor.dims) if wanted.lower() in (dim.name or "").lower()]
    else:
        found = [place for place, dim in enumerate(tensor.dims) if str(dim.dimension) == wanted]
    if len(found) != 1:
        raise UserError(f"{axis!r} fits {len(found)} axes of {tensor}. Name the axis by its Dim.")
    return found[0]


def set_raw_tensor(tensor: Tensor, raw_tensor: Any) -> None:
    tensor.raw_tensor = raw_tensor


def raw_backend(tensor: Tensor) -> Any:
    from returnn_core_compat.frontend.backends import get_backend_by_raw_tensor_type

    if tensor.raw_tensor is None:
        return None
    return get_backend_by_raw_tensor_type(type(tensor.raw_tensor))


def get_dyn_size_tags(tensor: Tensor) -> list[Dim]:
    """The dims that have a length for each sequence."""
    return [dim for dim in tensor.dims if dim.need_masking()]


def get_dim(tensor: Tensor, axis: int) -> int:
    """The padded size of that axis."""
    if tensor.raw_tensor is None:
        return tensor.dims[axis].get_dim_value()
    size: int = tensor.raw_tensor.shape[axis]
    return size


def copy_swap_axes(tensor: Tensor, axis1: int, axis2: int) -> Tensor:
    order = list(range(len(tensor.dims)))
    order[axis1], order[axis2] = order[axis2], order[axis1]
    return tensor.copy_transpose(order)


def copy_with_feature_last(tensor: Tensor) -> Tensor:
    feature_axis = tensor.get_axis_from_description("F")
    others = [axis for axis in range(len(tensor.dims)) if axis != feature_axis]
    return tensor.copy_transpose([*others, feature_axis])


def as_raw_tensor_dict(
    tensors: TensorDict,
    *,
    include_const_sizes: bool = False,
    include_scalar_dyn_sizes: bool = True,
    exclude_duplicate_dims: bool = False,
    expected_value_type: type = object,
) -> dict[str, Any]:
    """Each raw tensor under its key, and the raw sizes of its dynamic axis i under "<key>:size<i>"."""
    raw: dict[str, Any] = {}
    seen: set[Dim] = set()
    for key, tensor in tensors.data.items():
        raw[key] = tensor.raw_tensor
        for axis, dim in enumerate(tensor.dims):
            if exclude_duplicate_dims and dim in seen:
                continue
            seen.add(dim)
            is_scalar = dim.dyn_size_ext is None or not dim.dyn_size_ext.dims
            if dim.is_static() and include_const_sizes:
                raw[f"{key}:size{axis}"] = dim.dimension
            elif dim.is_dynamic() and (include_scalar_dyn_sizes or not is_scalar):
                raw[f"{key}:size{axis}"] = dim.dyn_size
    for key, value in raw.items():
        if not isinstance(value, expected_value_type):
            raise TypeError(f"{key!r} is a {type(value).__name__}, but a {expected_value_type.__name__} is expected.")
    return raw


def assign_from_raw_tensor_dict_(tensors: TensorDict, raw_tensor_dict: Mapping[str, Any]) -> None:
    """Fills the tensors and their dynamic dims from what `as_raw_tensor_dict` gives."""
    for key, tensor in tensors.data.items():
        tensor.raw_tensor = raw_tensor_dict[key]
        for axis, dim in enumerate(tensor.dims):
            if dim.is_static():
                continue
            sizes = raw_tensor_dict[f"{key}:size{axis}"]
            over: tuple[Dim, ...] = (batch_dim,) if sizes.ndim else ()
            if dim.dyn_size_ext is not None:
                over = dim.dyn_size_ext.dims
            dim.dyn_size_ext = Tensor.wrap(sizes, over)


def copy_compatible_to(
    tensor: Tensor,
    data: Tensor,
    add_dims: bool = True,
    unbroadcast: bool = False,
    except_feature: bool = False,
    except_axis: Dim | str | int | None = None,
    check_sparse: bool = True,
    check_dtype: bool = True,
) -> Tensor:
    """`copy_compatible_to_dims` with the dims and feature axis of `data`. An excepted axis is not unbroadcast."""
    if (check_dtype and tensor.dtype != data.dtype) or (check_sparse and tensor.sparse != data.sparse):
        raise UserError(f"{tensor} and {data} differ in kind. Pass check_dtype=False or check_sparse=False.")
    excepted = set()
    if except_feature and data.feature_dim_axis is not None:
        excepted.add(data.feature_dim_axis)
    if except_axis is not None:
        excepted.add(data.get_axis_from_description(except_axis, allow_int=True))
    dims = list(data.dims)
    for place in excepted.difference(places_in(tensor.dims, data.dims)):
        dims[place] = Dim(1, name=f"{dims[place].name}:broadcast")
    result = tensor.copy_compatible_to_dims(dims, add_dims=add_dims, unbroadcast=unbroadcast)
    if not tensor.sparse:
        result.feature_dim_axis = data.feature_dim_axis
    return result


def num_elements(tensor: Tensor) -> int | Tensor:
    """The number of valid positions: an int without padding, else a Tensor on the CPU."""
    import returnn_core_frontend as rf

    count: int | Tensor = rf.num_elements_of_shape(tensor.dims, device="cpu")
    return count


def reset_content(tensors: TensorDict) -> None:
    """Turns the tensors into templates, in place. Their dynamic dims, the batch included, lose their sizes."""
    for tensor in tensors.data.values():
        tensor.dtype, tensor.raw_tensor = tensor.dtype, None
        for dim in tensor.dims:
            dim.reset_sizes()
