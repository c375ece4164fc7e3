"""How far a training epoch has come: all that a save within it needs besides the model and the optimizer."""

from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core.kit import Cursor
from returnn_core_engine_torch.observers.interface import Pass
from returnn_core_engine_torch.scores.tally import Tally


@attrs.define(kw_only=True)
class Progress:
    epoch: int
    step: int  # The global step: batches done in all epochs.
    current: Pass
    tally: Tally
    cursor: Cursor = attrs.field(factory=Cursor)
    trained: bool = False  # Only evaluation is left.
    unshared_updates: int = 0  # Since the epoch began, or ranks that train apart last averaged their parameters.
    conditions: dict[str, str] = attrs.field(factory=dict)  # What the batches depend on, to notice a change.

    @property
    def first_step(self) -> int:
        return self.step - self.current.steps

    def skip_to(self, step: int) -> None:
        """For a rank that has sat out the steps that others took."""
        skipped = max(step - self.step, 0)
        self.step, self.current.steps = self.step + skipped, self.current.steps + skipped

    def state(self) -> dict[str, Any]:
        state = attrs.asdict(self)
        if self.current.complete_frac is not None:  # A dataset may give NumPy numbers.
            state["current"]["complete_frac"] = float(self.current.complete_frac)
        state["cursor"] = {key: int(value) for key, value in state["cursor"].items()}
        return state

    @classmethod
    def from_state(cls, state: Mapping[str, Any]) -> "Progress":
        parts: dict[str, Any] = {"current": Pass(**state["current"]), "tally": Tally(**state["tally"])}
        parts["cursor"] = Cursor(**state["cursor"])
        return cls(**{name: parts.get(name, state[name]) for name in attrs.fields_dict(cls)})
