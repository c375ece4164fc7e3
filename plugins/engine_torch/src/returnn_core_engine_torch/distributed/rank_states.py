"""Who gets which part of a save on resuming. Any number of ranks can resume any save, and so can a single process."""

from collections.abc import Mapping, Sequence
from typing import Any

import attrs

from returnn_core import Dataset
from returnn_core.kit import Cursor, Ranks, log
from returnn_core_engine_torch.checkpoints.resume_entry import ENTRY, Extras, RankState, SavedRanks, read_entry
from returnn_core_engine_torch.distributed.rearranging import fit_to_team
from returnn_core_engine_torch.distributed.team import Team
from returnn_core_training.data_state import state_of_version_1
from returnn_core_training.resume import StartState


@attrs.frozen
class RankStart:
    """Where this rank starts."""

    state: StartState  # With the leader's weights, and this rank's optimizer state and position.
    extras: Extras | None = None  # RETURNN's files have none.
    own_weights: Mapping[str, Any] | None = None  # The entries in which this rank differs from the leader.
    data_states: Sequence[Mapping[str, Any]] = ()  # Of all ranks that have saved, for `ShardedData`.


def scatter_start(found: StartState | None, team: Team, dataset: Dataset) -> RankStart:
    """Gives each rank its part of what the leader has `found`. The other ranks pass None."""
    common = StartState()
    states: Sequence[RankState | None] = []
    data_states: Sequence[Mapping[str, Any]] = []
    if found is not None:
        common, states, data_states = _split(found, team, dataset)
    common, data_states = team.broadcast((common, data_states))
    own = team.scatter(states)
    if own is None:
        return RankStart(common)

    state = attrs.evolve(common, global_step=own.step, position=own.position)
    if own.accumulation is not None:
        state = attrs.evolve(state, accumulation=own.accumulation)
    if own.optimizer is not None:
        state = attrs.evolve(state, optimizer={**(common.optimizer or {}), "optimizer": own.optimizer})
    return RankStart(state, own.extras, own.weights, data_states)


def _split(
    found: StartState, team: Team, dataset: Dataset
) -> tuple[StartState, Sequence[RankState | None], Sequence[Mapping[str, Any]]]:
    """What all ranks get, what each gets, and the saved states of the data."""
    if found.optimizer is None or found.optimizer.get(ENTRY) is None:
        return found, [None] * team.size, []
    extras, saved = read_entry(found.optimizer[ENTRY], f"The optimizer state of {found.path}")
    if not found.is_intact_save:
        saved = _without_weights(saved, found)
    leaders = RankState(extras=extras, step=found.global_step, position=found.position)
    common = attrs.evolve(found, optimizer={key: value for key, value in found.optimizer.items() if key != ENTRY})
    data_states = _data_states(found, [leaders, *saved.others], saved.has_shards, team, dataset)
    return common, fit_to_team(common, leaders, saved, team), data_states


def _data_states(
    found: StartState, old: Sequence[RankState], has_shards: bool, team: Team, dataset: Dataset
) -> list[Mapping[str, Any]]:
    stored = [state.extras.data for state in old if state.extras.data is not None]
    # A checkpoint that was copied to the name of the epoch before would otherwise leave nothing of the next.
    if stored and (found.position is not None or stored[0]["epoch"] == found.finished_epochs):
        return stored

    # Version 1 has only cursors, and does not tell who has made the shards.
    by_dataset = dataset.divides_by_rank and (team.size == 1 or team.data_ranks.seed_by_rank)
    seed_by_rank = len(old) > 1 and (by_dataset or not has_shards)
    states: list[Mapping[str, Any]] = []
    for rank, state in enumerate(old):
        ranks = Ranks(rank, len(old), seed_by_rank)
        epoch, cursor = found.finished_epochs, Cursor()
        if state.position is not None:
            epoch, cursor = state.position.epoch, state.position.cursor
        states.append(state_of_version_1(ranks, epoch, cursor, has_shards=has_shards))
    return states


def _without_weights(saved: SavedRanks, found: StartState) -> SavedRanks:
    """The model's file may have been replaced, while the other ranks' weights are in the optimizer's."""
    if any(state.optimizer is not None for state in saved.others):
        log.warning("All ranks start from %s, as the other ranks' saved weights may not belong to it.", found.path)
    others = [attrs.evolve(state, weights=None, optimizer=None, step=found.global_step) for state in saved.others]
    return attrs.evolve(saved, others=others)
