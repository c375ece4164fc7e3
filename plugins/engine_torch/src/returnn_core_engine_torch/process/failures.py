"""What a failure inside a step says: the batch, and the local variables of the user's code in short form."""

import contextlib
import os
import re
import reprlib
import traceback
from typing import Any

import numpy as np
import torch

from returnn_core import Tensor, UserError
from returnn_core.kit import Batch, examples

_MOST_SEQS_SHOWN = 50
_OWN_FOLDER = os.path.dirname(os.path.dirname(__file__))


def describe_batch(batch: Batch) -> str:
    lines = [f"The batch has {len(batch.tags)} sequences: {examples(batch.tags, _MOST_SEQS_SHOWN)}"]
    for key, array in batch.data.items():
        lengths = f", lengths {examples(batch.lengths[key].tolist(), _MOST_SEQS_SHOWN)}" if key in batch.lengths else ""
        lines.append(f"  {key}: shape {array.shape}, {array.dtype}{lengths}")
    return "\n".join(lines)


def explain(error: Exception, place: str, batch: Batch) -> None:
    """Adds to `error` what helps to find its cause."""
    if isinstance(error, UserError):
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]
        line = f" ({frames[-1].filename}, line {frames[-1].lineno})" if frames else ""
        error.args = (f"{place}{line}: {error}\n{describe_batch(batch)}",)
    else:
        error.add_note(
            f"\n{_frames_with_variables(error)}\n{place} failed with {error!r:.500}\n{describe_batch(batch)}"
        )


def _is_users(filename: str) -> bool:
    folders = filename.split(os.sep)[:-1]
    ours = filename.startswith(_OWN_FOLDER) or "returnn_core" in folders or "returnn_core_frontend" in folders
    return not ours and not filename.startswith(("<", os.path.dirname(torch.__file__), contextlib.__file__))


def _frames_with_variables(error: Exception) -> str:
    from traceback_with_variables import Format, format_exc

    files = {frame.filename for frame in traceback.extract_tb(error.__traceback__)}
    style = Format(
        max_value_str_len=400,
        custom_var_printers=[(lambda *_: True, _ShortForm().repr)],
        brief_files_except=[re.escape(file) for file in files if _is_users(file)] or ["$^"],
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
