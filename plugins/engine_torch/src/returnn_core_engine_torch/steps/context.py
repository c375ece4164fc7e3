"""The run context: where a step is in the run, and what it marks."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

from returnn_core import Dataset, Dim, Tensor, TensorDict, UserError
from returnn_core.kit import current_run_context, run_context_ctx, suggest
from returnn_core_engine_torch.steps.losses import Loss, objective
from returnn_core_engine_torch.steps.outputs import as_output
from returnn_core_engine_torch.steps.tensor_ops import convert_to_tensor


class RunContext:
    """New for each step. `stage` is "train_step" (evaluation too), "forward_step", or "init" outside of steps."""

    model_seed: int | None = None  # Set for `get_model`, for initialisers that have a generator of their own.
    is_filler = False  # Set for a step that a rank runs only to keep up with the others.

    def __init__(
        self,
        *,
        stage: str = "init",
        train_flag: bool = False,
        epoch: int = 1,
        step: int = 0,
        device: str = "cpu",
        expected_outputs: TensorDict | None = None,
        datasets: Mapping[str, Dataset] | None = None,
    ) -> None:
        self.stage = stage
        self.train_flag = train_flag
        self.epoch = epoch
        self.step = step
        self.device = device
        # Where new tensors go. A model is built on the CPU, so that it can be cast or sharded before it moves.
        self.default_device = "cpu" if stage == "init" else device
        self.expected_outputs = expected_outputs
        self.datasets = datasets or {}
        self._function_flags: dict[Callable[..., Any], bool] = {}
        self.losses: dict[str, Loss] = {}
        self.outputs = TensorDict()

    @contextmanager
    def train_flag_ctx(self, train_flag: bool, *, func: Any = None) -> Iterator[None]:
        """Turns dropout and batch statistics of rf modules on or off, as for a teacher model.

        With `func` (a function such as `rf.dropout`, or a list of them), the flag holds for those alone.
        """
        previous = self.train_flag, self._function_flags
        if func is None:
            self.train_flag = train_flag
        else:
            functions = func if isinstance(func, list | tuple) else [func]
            if not all(map(callable, functions)):
                raise TypeError(f"train_flag_ctx got func={func!r}. Pass a function, or a list of functions.")
            self._function_flags = self._function_flags | dict.fromkeys(functions, train_flag)
        try:
            with run_context_ctx(self):
                yield
        finally:
            self.train_flag, self._function_flags = previous

    def is_train_flag_enabled(self, *, func: Any = None) -> bool:
        """The flag that `train_flag_ctx` gave to `func`, or else the general one."""
        return self._function_flags.get(func, self.train_flag)

    def mark_as_loss(
        self,
        loss: Any,
        name: str,
        *,
        dims: Sequence[Dim] | None = None,
        scale: float = 1.0,
        as_error: bool = False,
        use_normalized_loss: bool = False,
        use_flatten_frames: bool = True,
        custom_inv_norm_factor: Tensor | None = None,
    ) -> None:
        """Report `loss` per valid element, and add its sum (its mean with `use_normalized_loss`) to the objective."""
        self._require_stage("train_step", "mark_as_loss")
        if not isinstance(name, str):
            raise UserError(f"mark_as_loss got a {type(name).__name__} as the name. Call mark_as_loss(loss, name).")
        if name in self.losses:
            raise UserError(f"The loss {name!r} is marked twice in one step. Give each loss a name of its own.")
        tensor = convert_to_tensor(loss, dims=dims, name=name)
        self.losses[name] = Loss(
            tensor, name, scale, as_error, use_normalized_loss, use_flatten_frames, custom_inv_norm_factor
        )

    def total_loss(self) -> Tensor | float:
        """The objective: the sum of the scaled losses marked so far, or 0.0 if none of them is trained on."""
        self._require_stage("train_step", "total_loss")
        if not self.losses:
            raise UserError("total_loss was called before any loss was marked. Call mark_as_loss first.")
        if not any(loss.is_trained_on for loss in self.losses.values()):
            return 0.0
        return Tensor.wrap(objective(self.losses.values()), ())

    def mark_as_output(self, tensor: Any, name: str, *, dims: Sequence[Dim] | None = None) -> None:
        """Hand `tensor` to the forward callback, with its axes in the order of `dims` or of `model_outputs`."""
        self._require_stage("forward_step", "mark_as_output")
        if name in self.outputs:
            raise UserError(f"The output {name!r} is marked twice in one step. Give each output a name of its own.")
        expected = self.expected_outputs
        if expected is not None and name not in expected:
            raise UserError(f"model_outputs has no entry {name!r}. {suggest(name, expected.data)}")
        self.outputs.data[name] = as_output(tensor, name, dims, None if expected is None else expected[name])

    def mark_as_default_output(self, tensor: Any, *, shape: Sequence[Dim] | None = None) -> None:
        """`mark_as_output` under the name "output"."""
        self.mark_as_output(tensor, "output", dims=shape)

    def _require_stage(self, stage: str, caller: str) -> None:
        if self.stage != stage:
            raise UserError(f"{caller} was called in the stage {self.stage!r}. Call it inside {stage}.")


def get_run_ctx() -> RunContext:
    """The context of the running step. Outside of a run, one in the stage "init"."""
    return current_run_context() or RunContext()
