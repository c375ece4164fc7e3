"""The state in which a run starts."""

from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core_training.checkpoints import Manifest
from returnn_core_training.resume.position import Position


@attrs.frozen(kw_only=True)
class StartState:
    """All that a run takes from a checkpoint. The defaults are those of a new training.

    It holds whole weights, so drop it once it is restored.
    """

    path: str | None = None
    weights: Mapping[str, Any] | None = None
    model_epoch: int = 1  # These two are what `get_model` gets.
    model_step: int = 0
    global_step: int = 0
    finished_epochs: int = 0  # Training goes on with the next.
    optimizer: Mapping[str, Any] | None = None  # The content of an optimizer file.
    position: Position | None = None  # Only from a save within an epoch. The loop advances a copy.
    accumulation: Any = None  # Likewise: what the engine has saved of an unfinished update.
    average: Mapping[str, Any] | None = None  # The moving averages of the trained weights.
    frozen: Mapping[str, Any] | None = None  # What the save says about the weights that it leaves out.
    manifest: Manifest | None = None
    is_intact_save: bool = False  # The weights and the optimizer state are known to be of one save.

    @property
    def is_resumed(self) -> bool:
        """Whether the weights stand for an epoch, as those of `load` do. Imported ones come before the first."""
        return self.position is not None or (self.weights is not None and self.model_epoch > 0)

    @property
    def lacks_epoch_end(self) -> bool:
        """Whether the last run ended after it had saved its epoch, but before it had evaluated and pruned."""
        return self.position is None and self.manifest is not None and not self.manifest.finished
