"""The task "check"."""

from returnn_core_engine_torch.check.model import check_model
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.job import TorchJob
from returnn_core_training.check import CheckTask

CHECK = CheckTask(TorchJob, TORCH_FILES, check_model)
