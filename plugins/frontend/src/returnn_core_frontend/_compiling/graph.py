"""One call of a layer as a graph whose inputs are the raw tensors, the lengths and the parameters."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
import tree

from returnn_core import Dim, Tensor
from returnn_core.kit import to_device
from returnn_core_frontend._compiling.depthwise import unroll_depthwise_convolutions
from returnn_core_frontend._ops.common import symbolic_dim, union, wrap


class Arguments:
    """The arguments of a call, split into what a graph takes as inputs and the `form` that it is made for.

    The layer's own dims are fixed. All others are free: their sizes and lengths may differ from call to call.
    """

    def __init__(self, structure: Any, own_dims: frozenset[Dim]) -> None:
        self.structure = structure
        self.leaves = tree.flatten(structure)
        self.tensors = [leaf for leaf in self.leaves if isinstance(leaf, Tensor)]
        self.free_dims = [dim for dim in union(*(x.dims for x in self.tensors)) if dim not in own_dims]
        self.padded_dims = [dim for dim in self.free_dims if dim.need_masking()]
        self.raws = [x.raw_tensor for x in self.tensors]
        self.raws += [to_device(dim.dyn_size, self.raws[0].device) for dim in self.padded_dims]
        self.raw_dims = [x.dims for x in (*self.tensors, *(dim.get_size_tensor() for dim in self.padded_dims))]

    def describe(self, leaf: Any) -> Any:
        """A leaf without its values, and with each free dim as its number."""
        if isinstance(leaf, Tensor):
            return tuple(map(self.describe, leaf.dims)), self.describe(leaf.feature_dim)
        if isinstance(leaf, Dim) and leaf in self.free_dims:
            return _Free(self.free_dims.index(leaf))
        return leaf

    def form(self) -> tuple[Any, ...]:
        lengths = [(self.describe(dim), self.describe(dim.get_size_tensor())) for dim in self.padded_dims]
        kinds = [(raw.dtype, raw.device, 0 in raw.shape) for raw in self.raws]
        return *map(self.describe, self.leaves), *lengths, *kinds

    def free_axes(self) -> list[list[int]]:
        """For each raw tensor. The history of a decoder that has not started stays empty."""
        return [
            [axis for axis, dim in enumerate(dims) if dim in self.free_dims and dim.dimension != 0]
            for dims in self.raw_dims
        ]


class _Free(int):
    """The number of a free dim."""


class Graph:
    """Serves all layers of the same build, for any sizes of the free dims from 2 on."""

    def __init__(
        self,
        call: Callable[..., Any],
        arguments: Arguments,
        parameters: Sequence[Any],
        options: Mapping[str, Any],
    ) -> None:
        """`call(parameters, structure)` runs the layer with these raw parameters."""

        def run(raws: list[Any], parameters: list[Any]) -> list[Any]:
            result = _run_on_symbols(call, arguments, raws, parameters)
            leaves = tree.flatten(result)
            self._structure = tree.map_structure(lambda _: None, result)
            self._results = [arguments.describe(leaf) for leaf in leaves]
            return [leaf.raw_tensor for leaf in leaves if isinstance(leaf, Tensor)]

        self._free_axes = arguments.free_axes()
        shapes = [dict.fromkeys(axes, torch.export.Dim.DYNAMIC) for axes in self._free_axes]
        # Copies, since the graph would take a tensor that is given twice for one input.
        examples = [[raw.detach().clone() for raw in group] for group in (arguments.raws, parameters)]
        program = torch.export.export(
            _AsModule(run), tuple(examples), dynamic_shapes=(shapes, [None] * len(parameters)), strict=False
        )
        unroll_depthwise_convolutions(program.graph_module)
        self._run = torch.compile(program.graph_module.forward, **options)

    def __call__(self, arguments: Arguments, parameters: Sequence[Any]) -> Any:
        # Views, as the mark stays on a tensor. One layout of the strides means one compilation.
        raws = [raw.contiguous().view_as(raw) for raw in arguments.raws]
        for raw, axes in zip(raws, self._free_axes, strict=True):
            for axis in axes:
                torch._dynamo.maybe_mark_dynamic(raw, axis)
        outputs = iter(self._run(*raws, *parameters))

        def restore(described: Any) -> Any:
            if isinstance(described, tuple):
                dims, feature_dim = described
                return wrap(next(outputs), tuple(map(restore, dims)), None, restore(feature_dim))
            if isinstance(described, _Free):
                return arguments.free_dims[described]
            return described

        return tree.unflatten_as(self._structure, [restore(described) for described in self._results])


class _AsModule(torch.nn.Module):
    """torch exports modules only."""

    def __init__(self, function: Callable[[list[Any], list[Any]], list[Any]]) -> None:
        super().__init__()
        self.function = function

    def forward(self, raws: list[Any], parameters: list[Any]) -> list[Any]:
        return self.function(raws, parameters)


def _run_on_symbols(call: Callable[..., Any], arguments: Arguments, raws: list[Any], parameters: list[Any]) -> Any:
    """Runs the layer on dims whose sizes are symbols. The result has the dims of `arguments` again."""
    sizes: dict[Dim, Any] = {}
    for dims, raw in zip(arguments.raw_dims, raws, strict=True):
        for dim, size in zip(dims, raw.shape, strict=True):
            torch._check(size == sizes.setdefault(dim, size))
    symbolic = {dim: symbolic_dim(sizes[dim]) for dim in arguments.free_dims if dim.dimension != 0}
    for dim, raw in zip(arguments.padded_dims, raws[len(arguments.tensors) :], strict=True):
        over = tuple(symbolic[other] for other in dim.get_size_tensor().dims)
        symbolic[dim] = symbolic_dim(sizes[dim], wrap(raw, over))
    inputs = iter(raws)
    leaves = [
        wrap(next(inputs), leaf.dims, leaf.sparse_dim, leaf.feature_dim) if isinstance(leaf, Tensor) else leaf
        for leaf in arguments.leaves
    ]
    result = call(parameters, _renamed(tree.unflatten_as(arguments.structure, leaves), symbolic))
    return _renamed(result, {symbol: dim for dim, symbol in symbolic.items()})


def _renamed(structure: Any, names: Mapping[Dim, Dim]) -> Any:
    def rename(leaf: Any) -> Any:
        if isinstance(leaf, Tensor):
            return wrap(leaf.raw_tensor, tuple(map(rename, leaf.dims)), leaf.sparse_dim, rename(leaf.feature_dim))
        if isinstance(leaf, Dim):
            return names.get(leaf, leaf)
        return leaf

    return tree.map_structure(rename, structure)
