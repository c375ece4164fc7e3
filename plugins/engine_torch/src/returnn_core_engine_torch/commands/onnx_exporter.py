"""The call that writes the graph: `torch.onnx.export`, or the config's function `export` in its place."""

import inspect
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch

from returnn_core import UserError
from returnn_core.kit import log

_KEYWORDS = ("f", "verbose", "input_names", "output_names", "dynamic_axes")


class Exporter:
    def __init__(self, configs_export: Any, opset: int) -> None:
        # The newer exporter cannot follow lengths that are values of a tensor.
        self._torchs = partial(torch.onnx.export, opset_version=opset, dynamo=False)
        self._function: Callable[..., Any] = self._torchs
        if not callable(configs_export):
            return
        if _takes_torchs_arguments(configs_export):
            log.info("The config's `export` is called in place of torch.onnx.export.")
            self._function = configs_export
        else:
            log.warning("The config's `export` is not used, as it does not take the arguments of torch.onnx.export.")

    def export(
        self,
        module: torch.nn.Module,
        inputs: Mapping[str, torch.Tensor],
        output_names: list[str],
        dynamic_axes: Mapping[str, Mapping[int, str]],
    ) -> bytes:
        """The content of the ONNX file. `module` takes `inputs` as its one argument."""
        # The config's function calls torch's in turn, and so gets our defaults.
        with tempfile.TemporaryDirectory() as folder, mock.patch("torch.onnx.export", self._torchs):
            file = Path(folder, "model.onnx")
            self._function(
                module,
                (inputs, {}),  # torch takes a last dict for keyword arguments.
                f=str(file),
                verbose=False,
                input_names=list(inputs),
                output_names=output_names,
                dynamic_axes=dynamic_axes,
            )
            if not file.is_file():
                raise UserError("The config's `export` has not written the file `f`. Pass that to torch.onnx.export.")
            if len(list(file.parent.iterdir())) > 1:
                raise UserError("The export has several files, as ONNX needs beyond 2 GB. Only one can be written.")
            return file.read_bytes()


def _takes_torchs_arguments(function: Callable[..., Any]) -> bool:
    """Many configs have an `export` with other arguments, for a job of their own."""
    try:
        inspect.signature(function).bind("module", "args", **dict.fromkeys(_KEYWORDS))
    except TypeError:
        return False
    return True
