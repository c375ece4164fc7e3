"""`forward_step` as a function from plain tensors to plain tensors, which is what an export needs."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch

from returnn_core import Dim, Tensor, TensorDict, UserError
from returnn_core.kit import examples, run_context_ctx
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.steps.tensor_ops import dtype_name

Tensors = dict[str, torch.Tensor]


def size_name(key: str, axis: int) -> str:
    return f"{key}:size{axis}"


class FlatStep:
    """Inputs and outputs are named by their keys, and the lengths along a dynamic axis by `size_name`."""

    def __init__(self, runner: Runner) -> None:
        job = runner.job
        if not isinstance(job.data.extern_data, TensorDict):
            raise ValueError("An export needs extern_data as a dict.")
        self._runner = runner
        self._step = job.forward.forward_step
        self._expected = job.forward.model_outputs
        declared = job.data.extern_data.data
        self._inputs = {k: t for k, t in declared.items() if t.available_for_inference and t.dtype != "string"}
        self.input_axes: dict[str, tuple[Dim, ...]] = {}
        self.output_axes: dict[str, tuple[Dim, ...]] = {}  # Known after a call.
        for key, template in self._inputs.items():
            self.input_axes[key] = template.dims
            for axis, dim in enumerate(template.dims):
                if dim.is_dynamic():
                    self.input_axes[size_name(key, axis)] = template.dims[:1] if axis else ()

    def default_inputs(self) -> list[str]:
        """Each key, and each dynamic dim once. The batch size needs no input of its own."""
        names, sized = [], set[Dim]()
        for key, template in self._inputs.items():
            names.append(key)
            for axis, dim in enumerate(template.dims):
                if axis and dim.is_dynamic() and dim not in sized:
                    sized.add(dim)
                    names.append(size_name(key, axis))
        return names

    def example(self, names: Sequence[str], batch_size: int, length: int) -> Tensors:
        """Random inputs. The lengths descend, as packed sequences need, and differ from dim to dim."""
        generator, inputs = torch.Generator().manual_seed(length), {}
        longest: dict[Dim, int] = {}
        for key, template in self._inputs.items():
            shape = [batch_size]
            inputs[size_name(key, 0)] = torch.tensor(batch_size, dtype=torch.int32)
            for axis, dim in enumerate(template.dims[1:], 1):
                shape.append(dim.dimension or longest.setdefault(dim, length + len(longest)))
                lengths = torch.linspace(shape[-1], shape[-1] * 0.75, batch_size)
                inputs[size_name(key, axis)] = lengths.ceil().int()
            dtype = getattr(torch, template.dtype)
            values = torch.rand(shape, generator=generator) * ((template.dim or 2) if template.sparse else 2)
            inputs[key] = (values - 1 if dtype.is_floating_point else values.floor()).to(self._runner.device, dtype)
        return {name: inputs[name] for name in names}

    def __call__(self, inputs: Mapping[str, torch.Tensor]) -> Tensors:
        expected = None
        expected_entries: dict[str, Tensor] = {}
        if self._expected is not None:
            expected = self._expected.copy_template()
            expected_entries = expected.data
        for template in [*self._inputs.values(), *expected_entries.values()]:
            for dim in template.dims:
                dim.reset_sizes()
        runner = self._runner
        context = runner.context("forward_step", *runner.model_arguments, expected_outputs=expected)
        with torch.no_grad(), run_context_ctx(context), runner.precision.default_dtype():
            runner.call_step(self._step, self._bind(inputs))
        unmarked = [name for name in expected_entries if name not in context.outputs]
        if unmarked:
            raise UserError(f"forward_step did not mark {examples(unmarked)}. Mark all that model_outputs lists.")
        if not context.outputs.data:
            raise UserError("forward_step marked no output. Call get_run_ctx().mark_as_output(tensor, name).")
        return self._flatten(context.outputs)

    def _bind(self, inputs: Mapping[str, torch.Tensor]) -> TensorDict:
        given = {key: template for key, template in self._inputs.items() if key in inputs}
        sizes: dict[Dim, Any] = {}
        for key, template in self._inputs.items():
            for axis, dim in enumerate(template.dims):
                if size_name(key, axis) in inputs:
                    sizes.setdefault(dim, inputs[size_name(key, axis)])
        extern_data = TensorDict()
        for key, template in given.items():
            raw = inputs[key]
            for axis, dim in enumerate(template.dims):
                if dim.is_dynamic():
                    over = template.dims[:1] if axis else ()
                    if dim not in sizes:  # No input has the lengths, so there is no padding.
                        sizes[dim] = torch.ones(raw.shape[: len(over)], dtype=torch.int32) * raw.shape[axis]
                    dim.dyn_size_ext = Tensor(size_name(key, axis), over, "int32", raw_tensor=sizes[dim].int())
            extern_data.data[key] = template.copy_template(dtype=dtype_name(raw))
            extern_data[key].raw_tensor = raw
        return extern_data

    def _flatten(self, outputs: TensorDict) -> Tensors:
        flat = {}
        for key in (self._expected or outputs).data:
            tensor = outputs[key]
            if not isinstance(tensor.raw_tensor, torch.Tensor):
                raise UserError(f"The output {key!r} is not a torch tensor, and so cannot be exported. Leave it out.")
            flat[key], self.output_axes[key] = tensor.raw_tensor, tensor.dims
            for axis, dim in enumerate(tensor.dims):
                sizes = dim.dyn_size_ext
                if sizes is not None and sizes.raw_tensor is not None:
                    name = size_name(key, axis)
                    flat[name], self.output_axes[name] = torch.as_tensor(sizes.raw_tensor), sizes.dims
        return flat
