"""What receives the results of the forward task."""

from typing import Any

from returnn_core import TensorDict


class ForwardCallback:
    """The config key `forward_callback` holds such an object, or a class or function that returns one."""

    def init(self, *, model: Any) -> None:
        """Runs before the first batch."""

    def process_seq(self, *, seq_tag: str, outputs: TensorDict) -> None:
        """Gets one sequence's outputs as NumPy arrays, without the batch axis and without padding."""

    def finish(self) -> None:
        """Runs after the last sequence, and only if all went well."""
