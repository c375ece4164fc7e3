"""`returnn-core check`: the faults of the job, a survey of its data, and what the engine's task "check" adds."""

from returnn_core_training.check.engine import (
    BatchPlan,
    CheckTask,
    Examination,
    FittingLimit,
    LargestBatch,
    ModelReport,
    StepReport,
)
from returnn_core_training.check.findings import Findings

__all__ = [
    "BatchPlan",
    "CheckTask",
    "Examination",
    "Findings",
    "FittingLimit",
    "LargestBatch",
    "ModelReport",
    "StepReport",
]
