"""Our entry in an optimizer file, which RETURNN passes over: what else an exact resume needs, for each rank.

The leader's weights and optimizer state are the ordinary content of the files. Those of the other ranks are in here,
where they differ.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypedDict

import attrs

from returnn_core_training.checkpoints import require_version
from returnn_core_training.resume import Position, read_position, write_position

ENTRY = "returnn_core"
_VERSION = 2


class Accumulation(TypedDict):
    """The gradients that wait for an update, in the form in which they are stored."""

    batches: int
    gradients: dict[str, Any]  # By parameter name.


@attrs.frozen(kw_only=True)
class Extras:
    """The state that changes in a training, and is neither the model's nor the optimizer's."""

    grad_scaler: Mapping[str, Any] | None
    invalid_updates_in_a_row: int
    random: Mapping[str, Any] | None
    data: Mapping[str, Any] | None = None  # What the rank has read of its shards.
    users: Mapping[str, Any] = attrs.field(factory=dict)  # Of observers and `saved_state`, by name.


@attrs.frozen(kw_only=True)
class RankState:
    """One rank's part of a save. Where the last three are None, the leader's hold for it."""

    extras: Extras
    step: int
    position: Position | None  # Only within an epoch, and so is the next.
    accumulation: Accumulation | None = None
    weights: Mapping[str, Any] | None = None
    optimizer: Mapping[str, Any] | None = None  # A state dict.


@attrs.frozen(kw_only=True)
class SavedRanks:
    """How the ranks were arranged, and the states of all but the leader. The defaults are those of one process."""

    reduce_type: str | None = None
    has_shards: bool = False
    others: Sequence[RankState] = ()


def write_entry(extras: Extras, ranks: SavedRanks) -> dict[str, Any]:
    """The entry in the latest version."""
    entry = _write_extras(extras)
    if ranks.reduce_type is not None:
        entry["ranks"] = {
            "reduce_type": ranks.reduce_type,
            "has_shards": ranks.has_shards,
            "others": [_write_rank(state) for state in ranks.others],
        }
    return entry


def read_entry(entry: Mapping[str, Any], name: str) -> tuple[Extras, SavedRanks]:
    """The leader's extras, and the other ranks. Messages call the file `name`."""
    require_version(entry["version"], _VERSION, name)
    if "ranks" not in entry:
        return _read_extras(entry), SavedRanks()
    stored = entry["ranks"]
    others = [_read_rank(state) for state in stored["others"]]
    ranks = SavedRanks(reduce_type=stored["reduce_type"], has_shards=stored["has_shards"], others=others)
    return _read_extras(entry), ranks


def _write_extras(extras: Extras) -> dict[str, Any]:
    return {
        "version": _VERSION,
        "grad_scaler": extras.grad_scaler,
        "invalid_updates_in_a_row": extras.invalid_updates_in_a_row,
        "random": extras.random,
        "data": extras.data,
        "users": extras.users,
    }


def _read_extras(stored: Mapping[str, Any]) -> Extras:
    extras = Extras(
        grad_scaler=stored["grad_scaler"],
        invalid_updates_in_a_row=stored["invalid_updates_in_a_row"],
        random=stored["random"],
    )
    if stored["version"] == 1:
        return extras
    return attrs.evolve(extras, data=stored["data"], users=stored["users"])


def _write_rank(state: RankState) -> dict[str, Any]:
    progress = None
    if state.position is not None:
        progress = write_position(state.position)
        if state.accumulation is not None:
            progress["accumulation"] = state.accumulation
    return {
        "extras": _write_extras(state.extras),
        "step": state.step,
        "progress": progress,
        "weights": state.weights,
        "optimizer": state.optimizer,
    }


def _read_rank(stored: Mapping[str, Any]) -> RankState:
    position = accumulation = None
    if stored["progress"] is not None:
        position = read_position(stored["progress"])
        accumulation = stored["progress"].get("accumulation")
    return RankState(
        extras=_read_extras(stored["extras"]),
        step=stored["step"],
        position=position,
        accumulation=accumulation,
        weights=stored["weights"],
        optimizer=stored["optimizer"],
    )
