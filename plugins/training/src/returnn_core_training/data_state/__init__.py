"""What a save knows of its data: a fingerprint of it, and which sequences each rank has done."""

from returnn_core_training.data_state.differences import differences
from returnn_core_training.data_state.fingerprints import fingerprint
from returnn_core_training.data_state.sharded import ShardedData, state_of_version_1

__all__ = ["ShardedData", "differences", "fingerprint", "state_of_version_1"]
