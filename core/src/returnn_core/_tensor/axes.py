"""Matching the axes of raw tensors by their dims."""

import operator
from collections.abc import Sequence
from typing import Any

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.dim import Dim


def find_axis(dims: tuple[Dim, ...], dim: Dim, owner: object) -> int:
    """Of a dim that occurs twice, the copy with the higher `match_priority` is found."""
    if dims.count(dim) == 1:
        return dims.index(dim)
    if dim not in dims:
        raise UserError(f"{owner} does not have the dim {dim!r}. Axes are matched by their Dim objects, not by size.")
    found = sorted((other.match_priority, axis) for axis, other in enumerate(dims) if other == dim)
    if found[-1][0] == found[-2][0]:
        raise UserError(f"{owner} has {dim} twice. Use dim.copy(match_priority=1) for one of the two.")
    return found[-1][1]


def find_axes(dims: tuple[Dim, ...], wanted: Sequence[Dim], owner: object) -> list[int]:
    """As `find_axis`, but a dim that is wanted twice finds both of its copies."""
    repeated = [dim for dim in wanted if wanted.count(dim) > 1 and dims.count(dim) > 1]
    paired = iter(places_in(repeated, dims) if repeated else ())
    return [next(paired) if dim in repeated else find_axis(dims, dim, owner) for dim in wanted]


def is_same_order(dims: Sequence[Dim], others: Sequence[Dim]) -> bool:
    """By identity, since to `==` a square matrix and its transpose have the same dims."""
    return dims is others or (len(dims) == len(others) and all(map(operator.is_, dims, others)))


def places_in(dims: Sequence[Dim], target: Sequence[Dim]) -> list[int]:
    """Where each dim goes in `target`. The copies of a dim that occurs twice pair up by `match_priority`."""
    unique = [target.index(dim) for dim in dims if target.count(dim) == 1]
    if len(set(unique)) == len(dims):  # As nearly always, and much quicker.
        return unique
    free = dict(enumerate(target))
    places: dict[int, int] = {}
    for needs_same_priority in (True, False):
        for axis, dim in enumerate(dims):
            for place, other in () if axis in places else free.items():
                if other == dim and (other.match_priority == dim.match_priority or not needs_same_priority):
                    places[axis] = place
                    del free[place]
                    break
        if len(places) == len(dims):
            return [places[axis] for axis in range(len(dims))]
    raise UserError(f"The dims {list(dims)} do not fit {list(target)}. Axes are matched by Dim, not by size.")


def union_of_dims(*groups: Sequence[Dim]) -> tuple[Dim, ...]:
    """The dims of all groups, in order. A dim is there twice only if one group has it twice."""
    dims: list[Dim] = []
    for group in groups:
        for dim in group:
            if dim not in dims:
                dims.append(dim)
            elif dims.count(dim) < group.count(dim):
                present = dims[dims.index(dim)].match_priority
                others = (other for other in group if other == dim and other.match_priority != present)
                dims.append(next(others, dim))
    return tuple(dims)


def align(array: Any, dims: tuple[Dim, ...], target: Sequence[Dim]) -> Any:
    """The array with one axis per dim of `target`; of size 1 where `dims` lacks it."""
    places = places_in(dims, target)
    ascending = sorted(places)
    if places != ascending:
        array = raw.transpose(array, [places.index(place) for place in ascending])
    if len(places) == len(target):
        return array
    shape = [1] * len(target)
    for place, size in zip(ascending, array.shape, strict=True):
        shape[place] = size
    return array.reshape(shape)
