"""The task "check". torch is imported only once there is a model to check."""

from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.job import TorchJob
from returnn_core_training.check import CheckTask, Examination, ModelReport


def _check_model(examination: Examination[TorchJob]) -> ModelReport | None:
    from returnn_core_engine_torch.check.model import check_model

    return check_model(examination)


CHECK = CheckTask(TorchJob, TORCH_FILES, _check_model)
