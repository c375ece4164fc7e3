"""The batch of a rank that has no data left."""

from returnn_core.kit import Batch


class Filler(Batch):
    """The copy of another rank's batch, for a rank that has to take part in a step. Nothing of it counts."""
