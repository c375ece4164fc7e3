"""How far a training has come, and the form in which a save within an epoch stores that."""

from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core.kit import Cursor
from returnn_core_training.job import Job
from returnn_core_training.observers import Pass
from returnn_core_training.scores import Tally


@attrs.define(kw_only=True)
class Position:
    """A place in a training epoch, with the sums up to it. The loop advances it, and a save stores it."""

    epoch: int
    step: int  # The global step: batches done in all epochs.
    current: Pass
    tally: Tally
    cursor: Cursor = attrs.field(factory=Cursor)
    has_begun: bool = False  # The config's `epoch_start` has run.
    trained: bool = False  # Only evaluation is left.
    unshared_updates: int = 0  # Since the epoch began, or ranks that train apart last averaged their parameters.
    conditions: dict[str, str] = attrs.field(factory=dict)  # What the batches depend on, to notice a change.

    @classmethod
    def at_beginning(cls, job: Job, epoch: int, step: int) -> "Position":
        """Before the first batch of `epoch`, which is the global step `step`."""
        current = Pass(dataset_name="train", training=True, epoch=epoch)
        return cls(epoch=epoch, step=step, current=current, tally=Tally(job.scores.calculate_exp_loss))

    @property
    def first_step(self) -> int:
        """The global step at which the epoch began."""
        return self.step - self.current.steps

    def skip_to(self, step: int) -> None:
        """For a rank that has sat out the steps that others took."""
        skipped = max(step - self.step, 0)
        self.step += skipped
        self.current.steps += skipped


def write_position(position: Position) -> dict[str, Any]:
    """A copy in built-in types, for a save within an epoch. A dataset may have given NumPy numbers."""
    current, tally, cursor = position.current, position.tally, position.cursor
    return {
        "epoch": position.epoch,
        "step": position.step,
        "current": {
            "dataset_name": current.dataset_name,
            "training": current.training,
            "epoch": current.epoch,
            "steps": current.steps,
            "complete_frac": None if current.complete_frac is None else float(current.complete_frac),
            "seconds": current.seconds,
            "waiting_seconds": current.waiting_seconds,
            "frames": dict(current.frames),
            "padded_frames": dict(current.padded_frames),
            "scores": dict(current.scores),
        },
        "tally": {"with_exp": tally.with_exp, "sums": dict(tally.sums), "exp_names": list(tally.exp_names)},
        "cursor": {"position": int(cursor.position), "chunk": int(cursor.chunk), "batches": int(cursor.batches)},
        "has_begun": position.has_begun,
        "trained": position.trained,
        "unshared_updates": position.unshared_updates,
        "conditions": dict(position.conditions),
    }


def read_position(stored: Mapping[str, Any]) -> Position:
    """From any version of a save within an epoch."""
    current, tally, cursor = stored["current"], stored["tally"], stored["cursor"]
    return Position(
        epoch=stored["epoch"],
        step=stored["step"],
        current=Pass(
            dataset_name=current["dataset_name"],
            training=current["training"],
            epoch=current["epoch"],
            steps=current["steps"],
            complete_frac=current["complete_frac"],
            seconds=current["seconds"],
            waiting_seconds=current["waiting_seconds"],
            frames=dict(current["frames"]),
            padded_frames=dict(current["padded_frames"]),
            scores=dict(current["scores"]),
        ),
        tally=Tally(
            with_exp=tally["with_exp"],
            sums={name: (total, count) for name, (total, count) in tally["sums"].items()},
            exp_names=list(tally["exp_names"]),
        ),
        cursor=Cursor(position=cursor["position"], chunk=cursor["chunk"], batches=cursor["batches"]),
        has_begun=stored.get("has_begun", True),  # Version 1 saved no sooner.
        trained=stored["trained"],
        unshared_updates=stored["unshared_updates"],
        conditions=dict(stored["conditions"]),
    )
