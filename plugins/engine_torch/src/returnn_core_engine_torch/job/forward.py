"""The keys of the forward task."""

from collections.abc import Callable
from typing import Any

import attrs

from returnn_core import TensorDict
from returnn_core_training.job import Section, key, readers


@attrs.frozen(kw_only=True)
class ForwardKeys(Section):
    """What computes outputs, and what receives them."""

    tasks = ("forward", "export")

    forward_step: Callable[..., Any] = key(
        readers.callback("model", "extern_data"),
        None,
        "Marks the outputs of a batch; see [callbacks](engine.md#callbacks)",
        required="a function forward_step(*, model, extern_data, **kwargs)",
    )
    forward_callback: Any = key(
        readers.anything,
        None,
        "Receives each sequence's outputs",
        required="a ForwardCallback, which receives the results",
        tasks=["forward"],
    )
    model_outputs: TensorDict | None = key(readers.templates, None, "[What a step gives](engine.md#extern_data)")
    forward_auto_split_batch_on_oom: bool = key(readers.switch, False, "Halves a batch that does not fit into memory")
    forward_resume_dir: str | None = key(
        readers.text, None, "Keeps outputs there until the task has finished, so that it [resumes](forward.md#resuming)"
    )
    forward_on_all_ranks: bool = key(
        readers.switch, True, "With False, rank 0 forwards alone; see [several ranks](forward.md#several-ranks)"
    )
    forward_init_hook: bool = key(
        readers.switch, False, "Of the MiniReturnn dialect. As it may write files, `check --step` then runs no step."
    )
