"""The keys for a training that is longer than a Slurm job."""

import attrs

from returnn_core_training.job import readers
from returnn_core_training.job.section import Section, key


@attrs.frozen(kw_only=True)
class ResubmissionKeys(Section):
    """When a training under Slurm stops, so that its job manager submits it again."""

    tasks = ("train",)

    stop_for_resubmission_when_low_time_left: bool = key(
        readers.switch,
        False,
        "Under Slurm, [stops after an epoch](engine.md#time-limits) if the time left is too short for the next",
    )
    stop_for_resubmission_safety_factor: float = key(
        readers.amount, 1.2, "The time that has to be left, as a multiple of the last epoch's"
    )
