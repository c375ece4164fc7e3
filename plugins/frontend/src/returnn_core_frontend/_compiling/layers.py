"""Which calls of which layers run as a compiled graph. All others run eagerly, with the same results."""

import operator
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import Any

import torch

from returnn_core import Dim, get_global_config, single_step_dim
from returnn_core.kit import behavior_version, log
from returnn_core_frontend import attention
from returnn_core_frontend._compiling.graph import Arguments, Graph
from returnn_core_frontend._context import is_tracing, is_training
from returnn_core_frontend._modules.conv import Conv1d
from returnn_core_frontend._modules.linear import Linear
from returnn_core_frontend._modules.module import COMPILED, Module
from returnn_core_frontend._modules.norms import BatchNorm, GroupNorm, GroupNormSpatial, LayerNorm, RMSNorm
from returnn_core_frontend._modules.parameter import Parameter
from returnn_core_frontend._modules.torch_view import TORCH_VIEW, RFModuleAsPTModule
from returnn_core_frontend._ops import elementwise
from returnn_core_frontend._ops.packed import is_packing_asked
from returnn_core_frontend._ops.regularisation import dropout
from returnn_core_frontend._ops.statistics import has_other_ranks
from returnn_core_frontend._switches import SWITCHES
from returnn_core_frontend.decoder.transformer import FeedForward, FeedForwardGated, TransformerDecoderLayer
from returnn_core_frontend.encoder.conformer import (
    ConformerConvBlock,
    ConformerEncoderLayer,
    ConformerPositionwiseFeedForward,
)
from returnn_core_frontend.encoder.e_branchformer import EBranchformerLayer, FeedForwardConvGated, Merge
from returnn_core_frontend.encoder.transformer import TransformerEncoderLayer

_LAYERS = (ConformerEncoderLayer, EBranchformerLayer, TransformerEncoderLayer, TransformerDecoderLayer)
# Other code might read the step number or other state, which a graph would freeze.
_KNOWN_MODULES = {
    *_LAYERS,
    *(Linear, Conv1d, LayerNorm, RMSNorm, GroupNorm, GroupNormSpatial, BatchNorm),
    *(FeedForward, FeedForwardGated, ConformerPositionwiseFeedForward, ConformerConvBlock, FeedForwardConvGated, Merge),
    *(member for member in vars(attention).values() if isinstance(member, type)),
}
_KNOWN_FUNCTIONS = {id(getattr(elementwise, name)) for name in elementwise.__all__}
_MOST_GRAPHS = 16  # A rate that a schedule changes in each step would else be compiled for ever.


def compile_layers(model: torch.nn.Module, **options: Any) -> None:
    """Compiles the Conformer, E-Branchformer and Transformer layers in the torch view of a model, in place.

    `options` are those of `torch.compile`. A layer is compiled at its first call, if all its parts are rf's own.
    """
    # Importing Inductor takes seconds, which a model without the key should not pay.
    from returnn_core_frontend._compiling.options import completed_options

    compiler = _Compiler(completed_options(options))
    views = [module for module in model.modules() if isinstance(module, RFModuleAsPTModule)]
    layers = [view.rf_module for view in views if isinstance(view.rf_module, _LAYERS)]
    for layer in layers:
        vars(layer)[COMPILED] = _CompiledCall(layer, compiler)
    if not layers:
        log.warning("torch_compile has no effect: the rf model has no Conformer, E-Branchformer or Transformer layer.")
        return
    log.info("torch_compile covers %d layers. The rest of the model runs eagerly.", len(layers))
    if is_packing_asked():
        log.warning("Compiled layers compute on padding too. Choose one of packed_tensors and torch_compile.")


class _Compiler:
    """The graphs of one model, which its layers share."""

    def __init__(self, options: dict[str, Any]) -> None:
        self.options = options
        self.graphs: dict[Any, Graph] = {}
        self.builds: dict[Any, int] = {}  # Numbers are quicker to look up than descriptions.
        self._warned: set[str] = set()

    def warn(self, layer: Module, reason: str) -> None:
        if reason not in self._warned:
            self._warned.add(reason)
            log.warning("torch_compile leaves a %s to run eagerly, since %s.", type(layer).__name__, reason)


class _UnknownPart(Exception):
    pass


class _CompiledCall:
    def __init__(self, layer: Module, compiler: _Compiler) -> None:
        self._layer = layer
        self._compiler = compiler
        self._modules: list[Module] = []
        self._attributes: list[Any] = []

    def __call__(self, call: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if not self._is_unchanged():
            self._examine()
        if self._build is None or not _is_whole_sequence(kwargs) or is_tracing():
            return call(self._layer, *args, **kwargs)
        arguments = Arguments((args, kwargs), self._dims)
        if not _has_usual_sizes(arguments, kwargs.get("spatial_dim")):
            return call(self._layer, *args, **kwargs)
        parameters = [parameter.raw_tensor for parameter in self._parameters]
        key = (self._build, arguments.form(), _circumstances(parameters))
        graphs = self._compiler.graphs
        if key not in graphs:
            if len(graphs) >= _MOST_GRAPHS:
                self._compiler.warn(self._layer, f"the model has needed {_MOST_GRAPHS} graphs already")
                return call(self._layer, *args, **kwargs)
            log.info("Compiling a %s.", type(self._layer).__name__)
            graphs[key] = Graph(self._with_parameters(call), arguments, parameters, self._compiler.options)
        return graphs[key](arguments, parameters)

    def _present_attributes(self) -> list[Any]:
        return list(chain.from_iterable(map(dict.values, map(vars, self._modules))))

    def _is_unchanged(self) -> bool:
        present = self._present_attributes()
        return 0 < len(present) == len(self._attributes) and all(map(operator.is_, present, self._attributes))

    def _examine(self) -> None:
        """Describes the layer, at first and after any of its attributes has been assigned."""
        self._modules = list(self._layer.modules())
        self._attributes = self._present_attributes()
        self._parameters = list(self._layer.parameters())
        self._dims = frozenset(value for value in self._attributes if isinstance(value, Dim))
        try:
            description = tuple(item for module in self._modules for item in self._describe(module))
            self._build: int | None = self._compiler.builds.setdefault(description, len(self._compiler.builds))
        except _UnknownPart as part:
            self._compiler.warn(self._layer, str(part))
            self._build = None

    def _describe(self, module: Module) -> Iterator[Any]:
        if type(module) not in _KNOWN_MODULES:
            raise _UnknownPart(f"a {type(module).__name__} is none of rf's own parts")
        if isinstance(module, BatchNorm) and module.distributed and has_other_ranks():
            raise _UnknownPart("its BatchNorm covers all ranks")
        yield type(module)
        for name, value in vars(module).items():
            if name not in (TORCH_VIEW, COMPILED):
                yield name, self._described_value(name, value)

    def _described_value(self, name: str, value: Any) -> Any:
        if isinstance(value, Module | Parameter):  # By position, which tells what is shared.
            return [id(member) for member in (*self._modules, *self._parameters)].index(id(value))
        if type(value) in (list, tuple):
            return tuple(self._described_value(name, item) for item in value)
        if value is None or isinstance(value, int | float | str | Dim) or id(value) in _KNOWN_FUNCTIONS:
            return value
        raise _UnknownPart(f"its attribute {name!r} is none of rf's own parts")

    def _with_parameters(self, call: Callable[..., Any]) -> Callable[..., Any]:
        def run(raws: Sequence[Any], structure: Any) -> Any:
            places = [(parameter._home, parameter._raw) for parameter in self._parameters]
            for parameter, raw in zip(self._parameters, raws, strict=True):
                parameter._home, parameter._raw = None, raw
            try:
                return call(self._layer, *structure[0], **structure[1])
            finally:
                for parameter, place in zip(self._parameters, places, strict=True):
                    parameter._home, parameter._raw = place

        return run


def _is_whole_sequence(kwargs: dict[str, Any]) -> bool:
    """Not a step of a search, whose history has another dim each time."""
    history = kwargs.get("state", {}).get("self_att")
    return kwargs.get("spatial_dim") is not single_step_dim and (history is None or history["accum_axis"].size == 0)


def _has_usual_sizes(arguments: Arguments, frames: Dim | None) -> bool:
    """torch would make further graphs for the sizes 0 and 1, and for the relative positions of two frames."""
    for raw, dims, axes in zip(arguments.raws, arguments.raw_dims, arguments.free_axes(), strict=True):
        for axis in axes:
            least = 3 if dims[axis] == frames else 2
            if raw.shape[axis] < least:
                return False
    return bool(arguments.free_dims)


def _circumstances(parameters: list[Any]) -> tuple[Any, ...]:
    """All that rf's own parts read besides their attributes and arguments."""
    device = parameters[0].device.type
    autocast = torch.is_autocast_enabled(device) and torch.get_autocast_dtype(device)
    flags = is_training(dropout), is_training(BatchNorm.__call__)
    config = get_global_config(raise_exception=False)
    switches = () if config is None else map(config.typed_dict.get, SWITCHES)  # The others follow from the version.
    return *flags, autocast, *[raw.dtype for raw in parameters], behavior_version(), *switches
