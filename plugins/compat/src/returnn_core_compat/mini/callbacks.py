"""The engine's callbacks, in terms of the dialect's. The rewriter binds the user's function as the first argument."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import Stream, TensorDict, UserError, get_global_config
from returnn_core.kit import current_run_context, log
from returnn_core_compat.mini.context import begin_pass, get_run_ctx
from returnn_core_compat.mini.keys import IGNORED_KEYS

_Function = Callable[..., Any]


def announce(ignored_keys: Sequence[str], then: _Function | None, /, **arguments: Any) -> None:
    log.info("This config is in the MiniReturnn dialect, and runs by that fork's rules.")
    for key in ignored_keys:
        remedy = f"Use {IGNORED_KEYS[key]}." if IGNORED_KEYS[key] else "Remove it."
        log.warning("The config key %r has no effect, as the fork ignores it. %s", key, remedy)
    if then:
        then(**arguments)


def declare_every_key(*, streams: Mapping[str, Stream], **_: Any) -> dict[str, dict[str, Any]]:
    declared: dict[str, dict[str, Any]] = {"seq_idx": {"shape": (), "dtype": "int64"}}
    for key, stream in streams.items():
        time = (None,) if stream.has_time else ()
        declared[key] = {"shape": (*time, *stream.shape), "dtype": stream.dtype}
    return declared


def no_forward_set() -> None:
    """Stands in for the dataset, so that commands which read none can still load the config."""
    raise UserError("In the MiniReturnn dialect, the forward task reads the dataset in the key 'forward'. Set it.")


def get_model(own: _Function, /, *, epoch: int, step: int, **_: Any) -> Any:
    # The engine names the epoch of the weights, which is 0 for imported ones. The fork names the one to be trained.
    resumes = step != 0 and get_global_config().value("task", "train") == "train"
    if resumes or epoch == 0:
        epoch += 1
    run_ctx = begin_pass("load")
    run_ctx.epoch = epoch
    run_ctx.engine._model = own(epoch=epoch, step=step)
    return run_ctx.engine._model


def epoch_start(then: _Function | None, /, **arguments: Any) -> None:
    begin_pass("train_step")
    if then:
        then(**arguments)


def step(own: _Function, /, *, model: Any, extern_data: TensorDict, **_: Any) -> None:
    context = current_run_context()
    run_ctx = get_run_ctx()
    run_ctx.init_step(context.step)
    try:
        own(model=model, data=_plain_data(extern_data, context.device), run_ctx=run_ctx)
    finally:
        run_ctx.losses = {}  # They would keep the step's graph alive.


def _plain_data(extern_data: TensorDict, device: str) -> dict[str, Any]:
    import torch

    data: dict[str, Any] = {}
    for key, tensor in extern_data.data.items():
        raw = tensor.raw_tensor
        if isinstance(raw, np.ndarray) or key == "seq_idx":
            data[key] = raw.tolist()  # The fork has these as lists: text, such as the tags, and the positions.
            continue
        data[key] = raw
        data[f"{key}:size0"] = torch.full((), len(raw), dtype=torch.int64, device=device)
        for axis, dim in enumerate(tensor.dims[1:], 1):
            if dim.is_static():
                sizes = torch.full((len(raw),), raw.shape[axis], dtype=torch.int64, device=device)
            else:
                sizes = dim.dyn_size.long().to(device, non_blocking=device.startswith("cuda"))
            data[f"{key}:size{axis}"] = sizes
    return data


class ForwardHooks:
    """The forward callback. The dialect's step writes its results by itself."""

    def __init__(self, init_hook: _Function | None, finish_hook: _Function | None) -> None:
        self._init_hook = init_hook
        self._finish_hook = finish_hook

    def init(self, **_: Any) -> None:
        run_ctx = begin_pass("forward_step")
        if self._init_hook:
            self._init_hook(run_ctx)

    def process_seq(self, **_: Any) -> None:
        pass

    def finish(self) -> None:
        if self._finish_hook:
            self._finish_hook(get_run_ctx())


def one_group(*, model: Any, **_: Any) -> list[dict[str, Any]]:
    """Every parameter is decayed. The order is that of the fork's optimizer files."""
    return [{"params": list(model.parameters())}]
