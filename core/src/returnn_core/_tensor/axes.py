"""Matching the axes of raw tensors by their dims."""

from collections.abc import Sequence
from typing import Any

from returnn_core._errors import UserError
from returnn_core._tensor import raw
from returnn_core._tensor.dim import Dim


def find_axis(dims: tuple[Dim, ...], dim: Dim, owner: object) -> int:
    """Of a dim that occurs twice, the copy with the higher `match_priority` is found."""
    count = dims.count(dim)
    if count == 1:
        return dims.index(dim)
    if count == 0:
        raise UserError(f"{owner} does not have the dim {dim!r}. Axes are matched by their Dim objects, not by size.")
    found = sorted((other.match_priority, axis) for axis, other in enumerate(dims) if other == dim)
    if found[-1][0] == found[-2][0]:
        raise UserError(f"{owner} has {dim} twice. Use dim.copy(match_priority=1) for one of the two.")
    return found[-1][1]


def align(array: Any, dims: tuple[Dim, ...], target: Sequence[Dim]) -> Any:
    """The array with one axis per dim of `target`; of size 1 where `dims` lacks it."""
    try:
        places = [target.index(dim) for dim in dims]
    except ValueError:
        raise _mismatch(dims, target) from None
    if len(set(places)) < len(places):
        places = _places_of_repeated_dims(dims, target)
    ascending = sorted(places)
    if places != ascending:
        array = raw.transpose(array, [places.index(place) for place in ascending])
    if len(places) == len(target):
        return array
    shape = [1] * len(target)
    for place, size in zip(ascending, array.shape, strict=True):
        shape[place] = size
    return array.reshape(shape)


def _places_of_repeated_dims(dims: tuple[Dim, ...], target: Sequence[Dim]) -> list[int]:
    free = dict(enumerate(target))
    places = []
    for dim in dims:
        matches = [(other.match_priority != dim.match_priority, place) for place, other in free.items() if other == dim]
        if not matches:
            raise _mismatch(dims, target)
        places.append(min(matches)[1])
        del free[places[-1]]
    return places


def _mismatch(dims: Sequence[Dim], target: Sequence[Dim]) -> UserError:
    return UserError(f"The dims {list(dims)} do not fit {list(target)}. Axes are matched by Dim, not by size.")
