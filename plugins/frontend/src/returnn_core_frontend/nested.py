"""Operations on nested structures of Tensors and Dims, such as the state of a decoder in a beam search.

A Dim in the structure is replaced by one with the resulting sizes, in the tensors too. `dim_map` records these.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tree

from returnn_core import Dim, Tensor, UserError
from returnn_core_frontend._ops.common import sized_dim, union, without
from returnn_core_frontend._ops.creation import copy_to_device
from returnn_core_frontend._ops.elementwise import where
from returnn_core_frontend._ops.indexing import gather
from returnn_core_frontend._ops.packing import masked_scatter, masked_select
from returnn_core_frontend._ops.shapes import expand_dim, replace_dim_v2

__all__ = ["gather_nested", "mask_nested", "masked_scatter_nested", "masked_select_nested", "where_nested"]

DimMap = dict[Dim, Dim]


def _with_new_dims(tensor: Tensor, dim_map: DimMap) -> Tensor:
    for dim in tensor.dims:
        if dim in dim_map:
            tensor = replace_dim_v2(tensor, in_dim=dim, out_dim=dim_map[dim])
    return tensor


def _beside(flags: Tensor, on_cpu: Tensor | None, tensor: Tensor) -> Tensor:
    if on_cpu is not None and tensor.device == "cpu":
        return on_cpu
    return copy_to_device(flags, tensor.device)


def _pick(s: Any, dims: Sequence[Dim], operation: Callable[[Tensor], Tensor], dim_map: DimMap) -> Any:
    """Applies the operation to the tensors and sizes that have one of `dims`."""

    def depends(tensor: Tensor | None) -> bool:
        return tensor is not None and any(dim in tensor.dims for dim in dims)

    def convert(item: Any) -> Any:
        if isinstance(item, Tensor):
            return _with_new_dims(operation(item) if depends(item) else item, dim_map)
        if isinstance(item, Dim):
            return dim_map.get(item, item)
        return item

    items = tree.flatten(s)
    for item in items:
        if isinstance(item, Dim) and item not in dim_map and depends(item.dyn_size_ext):
            sizes = operation(item.get_size_tensor())
            dim_map[item] = sized_dim(sizes.raw_tensor, sizes.dims, item.name or "picked")
    return tree.unflatten_as(s, [convert(item) for item in items])


def gather_nested(s: Any, *, indices: Tensor, dim_map: DimMap | None = None) -> Any:
    """Gathers each tensor and size that has the indices' sparse dim, as when a beam is reordered."""
    if indices.sparse_dim is None:
        raise UserError(f"gather_nested gathers along the sparse dim of the indices, but {indices} has none.")
    return _pick(s, [indices.sparse_dim], lambda x: gather(x, indices=indices), {} if dim_map is None else dim_map)


def masked_select_nested(
    s: Any,
    *,
    mask: Tensor,
    mask_cpu: Tensor | None = None,
    dims: Sequence[Dim],
    out_dim: Dim | None = None,
    dim_map: DimMap | None = None,
) -> tuple[Any, Dim, DimMap]:
    """`masked_select` on each tensor and size that has one of `dims`. Also gives the new dim and `dim_map`."""
    if dim_map is None:
        dim_map = {}
    mask_cpu = copy_to_device(mask if mask_cpu is None else mask_cpu, "cpu")
    _, packed = masked_select(mask_cpu, mask=mask_cpu, dims=dims, out_dim=out_dim)
    selected = _pick(s, dims, lambda x: masked_select(x, mask=mask_cpu, dims=dims, out_dim=packed)[0], dim_map)
    return selected, packed, dim_map


def _merge(s: Any, other: Any, operation: Callable[[Tensor, Any], Tensor], dim_map: DimMap) -> Any:
    """Applies the operation to pairs of tensors, and to the sizes of pairs of dims that differ."""
    if not tree.is_nested(other):
        other = tree.map_structure(lambda _: other, s)
    tree.assert_same_structure(s, other, check_types=False)
    pairs = list(zip(tree.flatten(s), tree.flatten(other), strict=True))
    for a, b in pairs:
        if (
            isinstance(a, Dim)
            and isinstance(b, Dim)
            and a != b
            and dim_map.get(a) != b
            and not (a in dim_map and b in dim_map)
        ):
            own = a.get_size_tensor()
            if (sizes := operation(own, b.get_size_tensor())) is not own:
                dim_map[a] = dim_map[b] = sized_dim(sizes.raw_tensor, sizes.dims, a.name or "merged")

    def convert(a: Any, b: Any) -> Any:
        if not isinstance(a, Tensor):
            if isinstance(a, Dim):
                return dim_map.get(a, a)
            return a
        if a is b:
            return _with_new_dims(a, dim_map)
        return operation(_with_new_dims(a, dim_map), _with_new_dims(b, dim_map) if isinstance(b, Tensor) else b)

    return tree.unflatten_as(s, [convert(a, b) for a, b in pairs])


def masked_scatter_nested(
    s: Any,
    backup: Any,
    *,
    mask: Tensor,
    mask_cpu: Tensor | None = None,
    dims: Sequence[Dim],
    in_dim: Dim,
    masked_select_dim_map: DimMap,
    masked_scatter_dim_map: DimMap | None = None,
) -> Any:
    """The inverse of `masked_select_nested`."""
    dim_map = {} if masked_scatter_dim_map is None else masked_scatter_dim_map
    dim_map.update({selected: whole for whole, selected in masked_select_dim_map.items() if selected not in dim_map})
    flags = mask if mask_cpu is None else mask_cpu

    def scatter(items: Tensor, rest: Tensor | None) -> Tensor:
        if in_dim not in items.dims:
            items = expand_dim(items, in_dim)
        return masked_scatter(items, rest, mask=flags, dims=dims, in_dim=in_dim)

    return _merge(s, backup, scatter, dim_map)


def where_nested(x: Any, y: Any, *, condition: Tensor, condition_cpu: Tensor | None = None) -> Any:
    """`x` where the condition holds, else `y`, which has the same structure."""
    return mask_nested(x, mask=condition, mask_cpu=condition_cpu, mask_value=y)


def mask_nested(
    s: Any,
    *,
    mask: Tensor,
    mask_cpu: Tensor | None = None,
    mask_value: Any,
    dim_map: DimMap | None = None,
    allow_dim_extension: bool = True,
) -> Any:
    """`s` where the mask holds, else `mask_value`: one value, or the same structure.

    Without `allow_dim_extension`, a tensor or size that would gain a dim, such as a step counter, stays as in `s`.
    """

    def choose(a: Tensor, b: Any) -> Tensor:
        if not allow_dim_extension and without(union(mask.dims, getattr(b, "dims", ())), a.dims):
            return a
        return where(_beside(mask, mask_cpu, a), a, b, allow_broadcast_all_sources=True)

    return _merge(s, mask_value, choose, {} if dim_map is None else dim_map)
