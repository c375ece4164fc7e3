"""Tracing a `FlatStep` into an ONNX graph, and making sure that the graph holds beyond the traced batch."""

import math
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from unittest import mock

import numpy as np
import onnx
import torch

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.commands.flat_step import FlatStep, Tensors
from returnn_core_engine_torch.commands.onnx_exporter import Exporter

_TOLERANCE = 1e-3  # Of an output's largest value. Runtimes sum in other orders, but a frozen length errs by far more.


def _flatten(input: torch.Tensor, start_dim: int = 0, end_dim: int = -1) -> torch.Tensor:
    first, last = (axis % max(input.ndim, 1) for axis in (start_dim, end_dim))
    return input.reshape(*input.shape[:first], math.prod(input.shape[first : last + 1]), *input.shape[last + 1 :])


def _unflatten(input: torch.Tensor, dim: int, sizes: Sequence[int]) -> torch.Tensor:
    return input.reshape(*input.shape[: dim % input.ndim], *sizes, *input.shape[dim % input.ndim + 1 :])


def _floor_divide(left: torch.Tensor, right: Any) -> torch.Tensor:
    return torch.div(left, right, rounding_mode="floor")


# The exporter freezes the shape that the first two give, and rounds the third towards zero.
_REPAIRS: dict[str, Any] = {"flatten": _flatten, "unflatten": _unflatten, "__floordiv__": _floor_divide}


class _Traceable(torch.nn.Module):
    """From a dict of inputs to a dict of outputs, both by their names in the graph."""

    def __init__(
        self, model: torch.nn.Module, step: FlatStep, inputs: Mapping[str, str], outputs: Mapping[str, str]
    ) -> None:
        super().__init__()
        self.model = model
        self._step = step
        self._inputs = inputs
        self._outputs = outputs

    def forward(self, data: Tensors) -> Tensors:
        with mock.patch.multiple(torch.Tensor, **_REPAIRS), _unfused_attention():
            results = self._step({name: data[public] for name, public in self._inputs.items()})
        # Each name needs a value of its own.
        return {public: results[name].clone() for name, public in self._outputs.items()}


@contextmanager
def _unfused_attention() -> Iterator[None]:
    """Without gradients, torch's attention modules take a fused path that has no ONNX form."""
    previous = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    try:
        yield
    finally:
        torch.backends.mha.set_fastpath_enabled(previous)


class OnnxGraph:
    """`inputs` and `outputs` map the step's names to those in the graph."""

    def __init__(self, step: FlatStep, inputs: Mapping[str, str], outputs: Mapping[str, str]) -> None:
        self._step, self._inputs, self._outputs = step, inputs, outputs
        self._suspects: list[str] = []
        self.content = b""

    def trace(
        self, model: torch.nn.Module, example: Tensors, other: Tensors, exporter: Exporter, require_inputs: bool
    ) -> None:
        """`other` has other sizes than `example`, to show which axes of the outputs vary."""
        axes = self._dynamic_axes(example, other)
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            try:
                content = exporter.export(
                    _Traceable(model, self._step, self._inputs, self._outputs).eval(),
                    {public: example[name] for name, public in self._inputs.items()},
                    list(self._outputs.values()),
                    axes,
                )
            except torch.onnx.OnnxExporterError as error:
                reason = str(error).partition("\n")[0][:300]
                raise UserError(f"torch cannot export forward_step: {reason} Change the model, or --opset.") from None
        own = ("returnn_core", torch.__path__[0])
        places = (f"{w.filename}:{w.lineno}" for w in caught if w.category.__name__ == "TracerWarning")
        self._suspects = [place for place in dict.fromkeys(places) if not any(part in place for part in own)]
        graph = onnx.load_from_string(content)
        self._restore_inputs(graph.graph, example, axes, require_inputs)
        self.content = graph.SerializeToString()

    def _dynamic_axes(self, example: Tensors, other: Tensors) -> dict[str, dict[int, str]]:
        names: dict[Any, str] = {}
        axes: dict[str, dict[int, str]] = {}
        sides = [(self._inputs, self._step.input_axes, example, other)]
        sides.append((self._outputs, self._step.output_axes, self._step(_copies(example)), self._step(_copies(other))))
        for renamed, dims, first, second in sides:
            for name, public in renamed.items():
                axes[public] = {
                    axis: "batch" if dim.is_batch_dim() else names.setdefault(dim, f"{public}:axis{axis}")
                    for axis, dim in enumerate(dims[name])
                    if dim.is_dynamic() or first[name].shape[axis] != second[name].shape[axis]
                }
        return axes

    def _restore_inputs(
        self, graph: Any, example: Tensors, axes: Mapping[str, Mapping[int, str]], required: bool
    ) -> None:
        """The exporter drops the inputs that nothing reads, but callers feed them. Unless named, they are optional."""
        present = {entry.name for entry in graph.input}
        for position, (name, public) in enumerate(self._inputs.items()):
            if public not in present:
                array = example[name].numpy(force=True)
                kind = onnx.helper.np_dtype_to_tensor_dtype(array.dtype)
                shape = [axes[public].get(axis, size) for axis, size in enumerate(example[name].shape)]
                graph.input.insert(position, onnx.helper.make_tensor_value_info(public, kind, shape))
                if not required:
                    default = np.zeros([size if isinstance(size, int) else 1 for size in shape], array.dtype)
                    graph.initializer.append(onnx.numpy_helper.from_array(default, public))

    def check(self, examples: Sequence[Tensors]) -> None:
        """Compares onnxruntime with torch."""
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.log_severity_level, options.intra_op_num_threads = 4, torch.get_num_threads()
        try:
            session = onnxruntime.InferenceSession(self.content, options, providers=["CPUExecutionProvider"])
        except Exception as error:  # Its exceptions share no base class.
            raise self._failure(f"onnxruntime cannot load the graph: {str(error)[:300]}") from None
        used = {entry.name for entry in session.get_inputs()}
        for example in examples:
            feed = {public: example[name].numpy(force=True) for name, public in self._inputs.items() if public in used}
            where = f"With inputs of the shapes { {name: array.shape for name, array in feed.items()} }"
            try:
                results = session.run(list(self._outputs.values()), feed)
            except Exception as error:
                raise self._failure(f"{where}, onnxruntime fails: {str(error)[:300]}") from None
            wanted, again = self._step(_copies(example)), self._step(_copies(example))
            for name, result in zip(self._outputs, results, strict=True):
                first, second = wanted[name].numpy(force=True), again[name].numpy(force=True)
                if not np.array_equal(first, second, equal_nan=True):
                    log.warning("The output %r is random, so the graph's cannot be compared with it.", name)
                    continue
                problem = _difference(result, first)
                if problem:
                    raise self._failure(f"{where}, the output {name!r} {problem}.")

    def _failure(self, problem: str) -> UserError:
        lines = f" Look at {', '.join(self._suspects[:5])}." if self._suspects else ""
        return UserError(
            f"The exported graph does not do what forward_step does. {problem} Tracing freezes each size that the code "
            f"turns into a Python number, and each branch on one.{lines} To write the file anyway, pass --no_check."
        )


def _copies(inputs: Tensors) -> Tensors:
    """A step may write to its inputs."""
    return {name: tensor.clone() for name, tensor in inputs.items()}


def _difference(got: Any, wanted: Any) -> str | None:
    if got.shape != wanted.shape:
        return f"has the shape {got.shape}, not {wanted.shape}"
    if wanted.dtype.kind != "f":
        # Near ties may fall either way in an argmax.
        share = np.sum(got != wanted) / (got.size or 1)
        if share > 0.01:
            return f"differs in {share:.0%} of its values"
        return None
    allowed = _TOLERANCE * np.abs(wanted[np.isfinite(wanted)]).max(initial=1e-3)
    if np.allclose(got, wanted, rtol=0, atol=allowed, equal_nan=True):
        return None
    return f"differs by up to {np.abs(np.nan_to_num(got) - np.nan_to_num(wanted)).max():.3g}"
