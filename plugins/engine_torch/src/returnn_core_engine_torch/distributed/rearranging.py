"""Resuming with another number of ranks, another `reduce_type` or another way to divide the data."""

from collections.abc import Sequence

import attrs
import torch

from returnn_core.kit import log
from returnn_core_engine_torch.checkpoints.resume_entry import Accumulation, RankState, SavedRanks
from returnn_core_engine_torch.distributed.team import Team
from returnn_core_training.resume import Position, StartState
from returnn_core_training.scores import Tally


def fit_to_team(start: StartState, leaders: RankState, saved: SavedRanks, team: Team) -> list[RankState]:
    """A state for each rank of `team`: the saved ones if it is arranged as they were, and else new ones."""
    old = [leaders, *saved.others]
    before = _arrangement(len(old), saved.reduce_type, saved.has_shards)
    now = _arrangement(team.size, team.reduce_type, team.has_shards)
    if before == now:
        return old

    changes: list[str] = []  # Sentences for the warning.
    weights = _mean_weights(start, old, changes)
    positions: Sequence[Position | None] = [None] * team.size
    accumulation = None
    if start.position is not None:
        saved_positions = [state.position or start.position for state in old]
        positions = _positions(saved_positions, team.size)
        accumulation = _mean_accumulation([state.accumulation or start.accumulation for state in old])
    changes += _what_the_data_does(start, saved, team)
    changes.append("The training goes on, but its batches and updates differ from those of an unbroken run.")
    log.warning("%s was saved by %s, and is resumed by %s. %s", start.path, before, now, " ".join(changes))

    step = max(state.step for state in old)
    states = []
    for rank, position in enumerate(positions):
        random = old[rank].extras.random if rank < len(old) else None
        extras = attrs.evolve(leaders.extras, random=random)
        states.append(
            RankState(extras=extras, step=step, position=position, accumulation=accumulation, weights=weights)
        )
    return states


def _arrangement(size: int, reduce_type: str | None, has_shards: bool) -> str:
    if size == 1:
        return "one process"
    division = "shards" if has_shards else "a seed offset each"
    return f"{size} ranks with the reduce_type {reduce_type!r} and {division}"


def _what_the_data_does(start: StartState, saved: SavedRanks, team: Team) -> list[str]:
    """In words, what `ShardedData.restore` makes of the change."""
    old_size = len(saved.others) + 1
    was_divided = old_size == 1 or saved.has_shards
    is_divided = team.size == 1 or team.has_shards
    if was_divided and is_divided:
        return ["Each sequence of the present pass over the data still comes exactly once."]
    if start.position is None or start.position.trained:
        return []
    epoch = start.position.epoch
    if not was_divided and not is_divided:
        if team.size > old_size:
            return [f"Ranks from {old_size} on join epoch {epoch} at rank 0's position, in orders of their own."]
        if team.size < old_size:
            return [f"Ranks from {team.size} on do not finish their orders of epoch {epoch}."]
        return []
    if old_size == 1:
        return [f"Rank 0 finishes epoch {epoch}, and the others begin it in orders of their own."]
    if team.size == 1:
        return [f"It finishes rank 0's order of epoch {epoch}."]
    return [f"Epoch {epoch} is read from its start: no sequence is missed, and those that were trained come again."]


def _mean_weights(start: StartState, old: Sequence[RankState], changes: list[str]) -> dict[str, torch.Tensor] | None:
    """Only ranks that train apart save an optimizer of their own."""
    others = [state.weights for state in old if state.optimizer is not None and state.weights is not None]
    if not others:
        return None
    changes.append("All start from the mean of the saved ranks' weights, with the optimizer state of rank 0.")
    return {
        name: _mean([value, *(weights[name] for weights in others)], len(old))
        for name, value in (start.weights or {}).items()
        if isinstance(value, torch.Tensor) and value.is_floating_point()
    }


def _positions(saved: Sequence[Position], size: int) -> list[Position]:
    """Their cursors come from the state of the data, when the epoch is opened."""
    furthest = max(saved, key=lambda position: position.step)
    # The leader takes over all sums, so that each counts once.
    total = Tally.joined([position.tally for position in saved])
    tallies = [total] + [attrs.evolve(total, sums={})] * (size - 1)
    return [attrs.evolve(furthest, tally=tally, conditions={}, unshared_updates=0) for tally in tallies]


def _mean_accumulation(saved: Sequence[Accumulation]) -> Accumulation:
    """If every rank starts with the mean of the waiting gradients, the next update has the same share of them."""
    gradients = [accumulation["gradients"] for accumulation in saved]
    names = dict.fromkeys(name for own in gradients for name in own)
    means = {name: _mean([own[name] for own in gradients if name in own], len(saved)) for name in names}
    return {"batches": max(accumulation["batches"] for accumulation in saved), "gradients": means}


def _mean(tensors: Sequence[torch.Tensor], count: int) -> torch.Tensor:
    total = sum((tensor.double() for tensor in tensors[1:]), tensors[0].double())
    return (total / count).to(tensors[0].dtype)
