"""`returnn-core export-onnx`: `forward_step` and a checkpoint as one ONNX file."""

import argparse
import importlib.util
import os
from collections.abc import Collection, Sequence
from contextlib import ExitStack
from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import (
    atomic_file,
    command_parser,
    examples,
    install_hint,
    log,
    parse_with_overrides,
    start_config,
    start_log,
)
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.commands.flat_step import FlatStep, size_name
from returnn_core_engine_torch.commands.onnx_exporter import Exporter
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.runner import Runner
from returnn_core_training.resume import find_inference_start

_LENGTHS = (40, 400, 16000)  # Models on raw audio fail on the shorter ones.
_OPSETS = range(9, 21)  # Those of torch's tracing exporter.
# These speed up or watch a run, and have no place in a graph.
_TURNED_OFF = ("torch_amp", "torch_compile", "torch_distributed", "use_tensorboard", "watch_memory")


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "export-onnx",
        "Export a config's forward_step with a checkpoint, and check the result with onnxruntime on other sizes.\n"
        "Any number of `++key value` pairs may follow; they win over the config.",
        "returnn.config models/epoch.100.pt model.onnx --input_names data,data:size1",
    )
    add = parser.add_argument
    add("config", metavar="CONFIG")
    add("checkpoint", metavar="CHECKPOINT")
    add("out", metavar="OUT")
    add("--device", default="cpu", help="where to trace (default: cpu)")
    add("--verbosity", type=int, default=3, metavar="N", help="of the log, from 0 to 5")
    add("--input_names", metavar="A,B", help="the inputs to have, in order; or new names for all of them")
    add("--output_names", metavar="A,B", help="likewise for the outputs")
    add("--opset", type=int, choices=_OPSETS, default=17, metavar="N", help="the ONNX operator set (default: 17)")
    add("--length", type=int, metavar="N", help=f"of the traced batch (default: the first of {_LENGTHS} that works)")
    add("--no_check", action="store_true", help="write the file without comparing onnxruntime with torch")
    options, overrides = parse_with_overrides(parser, arguments)
    if options.length is not None and options.length < 1:
        parser.error("--length has to be 1 or more")
    if not all(map(importlib.util.find_spec, ["onnx"] if options.no_check else ["onnx", "onnxruntime"])):
        raise UserError(f"export-onnx needs {install_hint('engine_torch', 'onnx')}")
    sources = map(os.path.realpath, (options.config, options.checkpoint, f"{options.checkpoint}.pt"))
    if options.out.endswith(".pt") or os.path.realpath(options.out) in sources:
        raise UserError(f"OUT is {options.out}, which names an input. The order is CONFIG CHECKPOINT OUT.")

    start_log(verbosity=options.verbosity)
    # The task comes first, as it decides whose dialect counts: a MiniReturnn train_step may stand beside the export's.
    config = start_config([options.config], [*overrides, ("task", "forward")])
    inputs = config.typed_value("extern_data")
    if inputs is None or callable(inputs):
        raise UserError(
            f"{options.config} does not describe its inputs, and an export has no dataset to tell them. "
            "Write extern_data as a dict, and forward_step(*, model, extern_data, **kwargs)."
        )
    device = dict(overrides).get("device", options.device)
    config.update({"load": options.checkpoint, "device": device} | dict.fromkeys(_TURNED_OFF))
    job = TorchJob.parse(config, "export")
    with ExitStack() as resources:
        content = _export(Runner(job, {}, find_inference_start(job, TORCH_FILES), resources), options)
    try:
        os.makedirs(os.path.dirname(options.out) or ".", exist_ok=True)
        with atomic_file(options.out) as temporary:
            Path(temporary).write_bytes(content)
    except OSError as error:
        raise UserError(f"Cannot write {options.out}: {error.strerror}. Choose another place.") from None
    log.info("Wrote %s.", options.out)


def _export(runner: Runner, options: argparse.Namespace) -> bytes:
    from returnn_core_engine_torch.commands.onnx_graph import OnnxGraph

    runner.model.eval()
    step = FlatStep(runner)
    inputs = _chosen(options.input_names, "--input_names", step.default_inputs(), step.input_axes)
    try:
        length = _working_length(step, list(inputs), [options.length] if options.length else _LENGTHS)
    except KeyError as error:
        left_out = [key for key in step.input_axes if (key,) == error.args and key not in inputs]
        if not left_out:
            raise
        raise UserError(f"forward_step reads {left_out[0]!r}, which --input_names leaves out. Add it there.") from None
    defaults = [name for name in step.output_axes if not name.endswith(size_name("", 0))]
    outputs = _chosen(options.output_names, "--output_names", defaults, step.output_axes)
    if len({*inputs.values(), *outputs.values()}) < len(inputs) + len(outputs):
        raise UserError(f"Some of {[*inputs.values(), *outputs.values()]} are equal. ONNX needs each name only once.")
    log.info("Inputs: %s. Outputs: %s.", ", ".join(inputs.values()), ", ".join(outputs.values()))

    traced, longer, single = (step.example(list(inputs), *size) for size in _sizes(length))
    graph = OnnxGraph(step, inputs, outputs)
    exporter = Exporter(runner.job.config.typed_value("export"), options.opset)
    graph.trace(runner.model, traced, longer, exporter, require_inputs=bool(options.input_names))
    if not options.no_check:
        graph.check([longer, single])
    return graph.content


def _sizes(length: int) -> list[tuple[int, int]]:
    """Batch sizes and lengths: those to trace with, then those to check with."""
    return [(2, length), (3, length + length // 2 + 1), (1, length + 3)]


def _chosen(flag_value: str | None, flag: str, defaults: Sequence[str], known: Collection[str]) -> dict[str, str]:
    names = [name.strip() for name in flag_value.split(",") if name.strip()] if flag_value else list(defaults)
    unknown = [name for name in names if name not in known]
    if not unknown:
        return {name: name for name in names}
    # A known name in another one's place is more likely a slip than a wish to swap them.
    if len(names) != len(defaults) or any(
        new in known and new != old for old, new in zip(defaults, names, strict=True)
    ):
        raise UserError(
            f"{flag} has the unknown {examples(unknown)}. Choose from {list(defaults)}, or give a new name for each. "
            "An output has lengths only if forward_step sets its dim's dyn_size_ext."
        )
    return dict(zip(defaults, names, strict=True))


def _working_length(step: FlatStep, inputs: Sequence[str], lengths: Sequence[int]) -> int:
    for length in lengths[:-1]:
        try:
            step(step.example(inputs, *_sizes(length)[0]))
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            log.info("forward_step fails on inputs of length %d (%s). Trying longer ones.", length, error)
        else:
            return length
    step(step.example(inputs, *_sizes(lengths[-1])[0]))
    return lengths[-1]
