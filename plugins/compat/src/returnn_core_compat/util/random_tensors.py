"""`returnn.tensor.utils`: random content for templates, with which people try out a model."""

from collections.abc import Mapping

import numpy as np

from returnn_core import Dim, Tensor, TensorDict, UserError
from returnn_core.kit import Array

_Sizes = Mapping[Dim, int] | None
_SHORTEST = 2


def tensor_dict_fill_random_numpy_(
    tensor_dict: TensorDict,
    *,
    rnd: int | np.random.RandomState = 42,
    dyn_dim_max_sizes: _Sizes = None,
    dyn_dim_min_sizes: _Sizes = None,
) -> None:
    """Gives each template a NumPy array, and each of its dynamic dims sizes, unless they have some."""
    generator = rnd if isinstance(rnd, np.random.RandomState) else np.random.RandomState(rnd)
    for tensor in tensor_dict.data.values():
        tensor_fill_random_numpy_(
            tensor, rnd=generator, dyn_dim_max_sizes=dyn_dim_max_sizes, dyn_dim_min_sizes=dyn_dim_min_sizes
        )


def tensor_fill_random_numpy_(
    x: Tensor,
    *,
    min_val: int = 0,
    max_val: int | None = None,
    rnd: np.random.RandomState | None = None,
    dyn_dim_max_sizes: _Sizes = None,
    dyn_dim_min_sizes: _Sizes = None,
) -> bool:
    """The same for one template, whose integers lie from `min_val` to `max_val`. Tells whether it was empty."""
    generator = rnd or np.random.RandomState(42)
    batch = [dim for dim in x.dims if dim.is_batch_dim()]
    for dim in x.dims:
        _fill_sizes(dim, batch, generator, dyn_dim_max_sizes or {}, dyn_dim_min_sizes or {})
    if x.raw_tensor is not None:
        return False
    x.raw_tensor = _values(x, min_val, max_val, generator)
    return True


def _fill_sizes(
    dim: Dim, batch: list[Dim], generator: np.random.RandomState, maxima: Mapping[Dim, int], minima: Mapping[Dim, int]
) -> None:
    if dim.is_static() or dim.dyn_size is not None:
        return
    if dim.derived_from_op:
        for part in dim.derived_from_op.inputs:
            _fill_sizes(part, batch, generator, maxima, minima)
        return
    if dim in minima and dim not in maxima:
        raise UserError(f"dyn_dim_min_sizes has {dim}. Give it a maximum in dyn_dim_max_sizes too.")
    if dim.dyn_size_ext is not None:
        over = list(dim.dyn_size_ext.dims)
    elif dim.is_batch_dim():
        over = []
    else:
        over = batch
    for other in over:
        _fill_sizes(other, batch, generator, maxima, minima)
    longest = maxima[dim] if dim in maxima else _some_bound(generator)
    shortest = minima.get(dim, min(_SHORTEST, longest))
    sizes = np.array(generator.randint(shortest, longest + 1, [other.get_dim_value() for other in over]), np.int32)
    if dim in minima:
        sizes.flat[-1] = shortest
    if dim in maxima:
        sizes.flat[0] = longest
    dim.dyn_size_ext = Tensor(f"{dim.name}:sizes", over, "int32", raw_tensor=sizes)


def _some_bound(generator: np.random.RandomState) -> int:
    return int(generator.randint(5, 20))


def _values(template: Tensor, least: int, most: int | None, generator: np.random.RandomState) -> Array:
    shape = [dim.get_dim_value() for dim in template.dims]
    dtype = template.dtype
    if dtype.startswith("float"):
        return np.asarray(generator.standard_normal(shape), dtype)
    if dtype.startswith("complex"):
        return np.asarray(generator.standard_normal(shape) + 1j * generator.standard_normal(shape), dtype)
    if dtype == "bool":
        return np.asarray(generator.randint(2, size=shape), bool)
    if "int" not in dtype:
        raise UserError(f"{template} cannot be filled with random numbers. Set its raw_tensor yourself.")
    if template.sparse and template.dim is not None:
        most = template.dim - 1
    elif most is None:
        most = _some_bound(generator)
    return np.asarray(generator.randint(least, most + 1, shape), dtype)
