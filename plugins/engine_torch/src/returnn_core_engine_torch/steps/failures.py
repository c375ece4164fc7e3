"""What a failure inside a step says: the batch, and the local variables of the user's code in short form."""

import re
import reprlib
import traceback
from collections.abc import Iterable
from typing import Any

import numpy as np
import torch

from returnn_core import Tensor, UserError
from returnn_core.kit import Batch, examples
from returnn_core_training.output import counted
from returnn_core_training.process import users_frames

_MOST_SEQS_SHOWN = 50


def describe_batch(batch: Batch) -> str:
    lines = [f"The batch has {counted(len(batch.tags), 'sequence')}: {examples(batch.tags, _MOST_SEQS_SHOWN)}"]
    for key, array in batch.data.items():
        line = f"  {key}: shape {array.shape}, {array.dtype}"
        if key in batch.lengths:
            line += f", lengths {examples(batch.lengths[key].tolist(), _MOST_SEQS_SHOWN)}"
        lines.append(line)
    return "\n".join(lines)


def explain(error: Exception, place: str, batch: Batch, modules: Iterable[tuple[str, Any]] = ()) -> None:
    """Adds to `error` what helps to find its cause. `modules` are the model's, each with its path."""
    stack = _module_call_stack(error, modules)
    if isinstance(error, UserError):
        frames = users_frames(error)
        if frames:
            place += f" ({frames[-1].filename}, line {frames[-1].lineno})"
        error.args = (f"{place}: {error}{stack}\n{describe_batch(batch)}",)
        return
    note = f"\n{_frames_with_variables(error)}\n{place} failed with {error!r:.500}\n{describe_batch(batch)}"
    if error.args == (str(error),):  # Other errors make their text themselves.
        error.args = (f"{error}{stack}",)
    else:
        note += stack
    error.add_note(note)


def _module_call_stack(error: Exception, modules: Iterable[tuple[str, Any]]) -> str:
    """A line for each module that was running, outermost first. Empty if there was none."""
    paths = {id(module): path for path, module in modules}
    lines = []
    previous = None
    for frame, _ in traceback.walk_tb(error.__traceback__):
        module = frame.f_locals.get("self")
        is_torchs_wrapper = frame.f_code.co_filename == torch.nn.modules.module.__file__
        if id(module) in paths and module is not previous and not is_torchs_wrapper:
            lines.append(f"({type(module).__name__}.{frame.f_code.co_name}) {paths[id(module)] or '(root)'}")
            previous = module
    if not lines:
        return ""
    return "\n\nModule call stack:\n" + "\n".join(lines)


def _frames_with_variables(error: Exception) -> str:
    from traceback_with_variables import Format, format_exc

    files = {frame.filename for frame in users_frames(error)}
    style = Format(
        max_value_str_len=400,
        custom_var_printers=[(lambda *_: True, _ShortForm().repr)],
        brief_files_except=[re.escape(file) for file in files] or ["$^"],
    )
    return str(format_exc(error, fmt=style))


class _ShortForm(reprlib.Repr):
    """Never reads a tensor's values: after a CUDA error that would fail too."""

    def __init__(self) -> None:
        super().__init__()
        self.maxlevel, self.maxstring, self.maxother = 3, 120, 200

    def repr1(self, x: Any, level: int) -> str:
        if isinstance(x, torch.Tensor) and not (torch.nn.parameter.is_lazy(x) or x.is_nested):
            return f"tensor(shape={tuple(x.shape)}, dtype={x.dtype}, device={x.device})"
        if isinstance(x, np.ndarray):
            return f"array(shape={x.shape}, dtype={x.dtype})"
        if isinstance(x, Tensor):
            return f"{x!r} holding {self.repr1(x.raw_tensor, level)}"
        if isinstance(x, torch.nn.Module):
            return f"<{type(x).__name__} module>"
        return super().repr1(x, level)
