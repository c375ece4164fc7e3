"""Marked outputs: the order of their axes, and whether they fit `model_outputs`."""

from collections.abc import Sequence
from typing import Any

from returnn_core import Dim, Tensor, UserError, batch_dim
from returnn_core_engine_torch.steps.tensor_ops import convert_to_tensor, dtype_name


def as_output(value: Any, name: str, dims: Sequence[Dim] | None, expected: Tensor | None) -> Tensor:
    if isinstance(value, Tensor):
        if dims is None and expected is not None:
            dims = _expected_order(value, expected)
        if dims is None:
            dims = _default_order(value, name)
        output = _transposed(value, dims, name)
    else:
        output = _from_raw(value, name, dims, expected)
    if expected is not None:
        _check(output, expected)
        output.dims = tuple(map(_with_lengths, output.dims, expected.dims))
    return output


def _with_lengths(own: Dim, expected: Dim) -> Dim:
    """A step may set the lengths on the expected dim, and leave its own without any."""
    if own.is_dynamic() and own.dyn_size is None:
        return expected
    return own


def _from_raw(raw: Any, name: str, dims: Sequence[Dim] | None, expected: Tensor | None) -> Tensor:
    if expected is not None:
        return convert_to_tensor(
            raw, dims=expected.dims if dims is None else dims, sparse_dim=expected.sparse_dim, name=name
        )
    output = convert_to_tensor(raw, dims=dims, name=name)
    if dims is None and output.dims:
        return Tensor(name, (batch_dim, *output.dims[1:]), output.dtype, raw_tensor=output.raw_tensor)
    return output


def _default_order(tensor: Tensor, name: str) -> list[Dim]:
    """Batch, time, feature."""
    inner = [dim for dim in tensor.dims if not dim.is_batch_dim() and dim is not tensor.feature_dim]
    features = [] if tensor.feature_dim is None else [tensor.feature_dim]
    if len(inner) == 2 and not features and inner[0].is_static() != inner[1].is_static():
        inner.sort(key=Dim.is_static)
    elif len(inner) > 1:
        raise UserError(f"The order of the axes of the output {name!r} is ambiguous: {tensor}. Pass dims=[...].")
    return [dim for dim in tensor.dims if dim.is_batch_dim()] + inner + features


def _expected_order(tensor: Tensor, expected: Tensor) -> list[Dim]:
    """The tensor's dims in the order of the entry. Dims that the two do not share pair up by size."""
    unshared = [dim for dim in tensor.dims if dim not in expected.dims]
    order = []
    for wanted in expected.dims:
        fitting = [wanted]
        if wanted not in tensor.dims:
            fitting = [dim for dim in unshared if dim.dimension == wanted.dimension]
        if len(fitting) != 1:
            raise UserError(
                f"Cannot tell which axis of {tensor} is {wanted} of model_outputs[{expected.name!r}]. "
                "Correct that entry, or pass dims=[...]."
            )
        order.append(fitting[0])
    return order


def _transposed(tensor: Tensor, dims: Sequence[Dim], name: str) -> Tensor:
    if len(dims) != len(tensor.dims) or set(dims) != set(tensor.dims):
        raise UserError(f"The output {name!r} has the dims {list(tensor.dims)}, not {list(dims)}. Make them agree.")
    raw = tensor.copy_compatible_to_dims_raw(dims)
    return Tensor(
        name, dims, dtype_name(raw), sparse_dim=tensor.sparse_dim, feature_dim=tensor.feature_dim, raw_tensor=raw
    )


def _check(output: Tensor, expected: Tensor) -> None:
    sizes = tuple(output.raw_tensor.shape)
    pairs = zip(expected.dims, sizes, strict=False)
    if len(sizes) != len(expected.dims) or any(dim.dimension not in (None, size) for dim, size in pairs):
        problem = f"the shape {sizes}"
    elif output.dtype != expected.dtype:
        problem = f"the dtype {output.dtype}"
    elif output.sparse != expected.sparse or (expected.sparse and expected.dim not in (None, output.dim)):
        problem = f"the sparse dim {output.sparse_dim}"
    else:
        return
    raise UserError(f"The output {output.name!r} has {problem}, but model_outputs says {expected}. Make them agree.")
