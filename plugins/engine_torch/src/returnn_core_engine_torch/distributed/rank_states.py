"""What a save holds of each rank, and who gets which of it on resuming. A single process can resume it too.

The leader's state is the ordinary content of the files. Those of the others are an entry of the optimizer file.
"""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import attrs
import torch

from returnn_core import Dataset
from returnn_core.kit import Cursor, log
from returnn_core_engine_torch.checkpoints.manifest import require_version
from returnn_core_engine_torch.checkpoints.origin import EXTRAS, EXTRAS_VERSION, Origin
from returnn_core_engine_torch.distributed.team import Snapshot, Team
from returnn_core_engine_torch.scores.tally import Tally

# "extras", "step" and "progress"; and "weights" and "optimizer", which are None where they equal the leader's.
RankState: TypeAlias = dict[str, Any]

_RANKS = "ranks"


def rank_state(own: Snapshot, *, weights: Any = None, optimizer: Any = None) -> RankState:
    common = {"extras": own.optimizer[EXTRAS], "step": own.step, "progress": own.progress}
    return {**common, "weights": weights, "optimizer": optimizer}


def with_rank_states(leaders: Snapshot, team: Team, others: list[RankState]) -> Snapshot:
    ranks = {"reduce_type": team.reduce_type, "has_shards": team.has_shards, "others": others}
    return leaders._replace(optimizer={**leaders.optimizer, EXTRAS: {**leaders.optimizer[EXTRAS], _RANKS: ranks}})


def take_rank_states(origin: Origin) -> dict[str, Any] | None:
    """Takes them out of the leader's origin, so that this can go to all ranks."""
    if (extras := (origin.optimizer or {}).get(EXTRAS)) is None:
        return None
    require_version(extras["version"], EXTRAS_VERSION, f"The optimizer state of {origin.path}")
    saved: dict[str, Any] | None = extras.pop(_RANKS, None)
    if saved and not origin.is_intact_save:
        if any(state["optimizer"] is not None for state in saved["others"]):
            log.warning("All ranks start from %s, as the other ranks' saved weights may not belong to it.", origin.path)
        common = {"weights": None, "optimizer": None, "step": origin.global_step}
        saved["others"] = [state | common for state in saved["others"]]
    return saved


def make_own(origin: Origin, saved: Mapping[str, Any] | None, team: Team, dataset: Dataset) -> None:
    """Turns the leader's origin into this rank's. Only the leader has `saved`."""
    if origin.optimizer is None or origin.optimizer.get(EXTRAS) is None:
        return
    state = team.hand_out(_states(origin, saved, team, dataset) if team.is_leader else [])
    own_optimizer = {} if state["optimizer"] is None else {"optimizer": state["optimizer"]}
    origin.optimizer = {**origin.optimizer, **own_optimizer, EXTRAS: state["extras"]}
    origin.progress = origin.progress and {**origin.progress, **state["progress"]}
    origin.own_weights, origin.global_step = state["weights"], state["step"]


def _states(origin: Origin, saved: Mapping[str, Any] | None, team: Team, dataset: Dataset) -> list[RankState]:
    progress = dict(origin.progress) if origin.progress else None
    snapshot = Snapshot({}, dict(origin.optimizer or {}), origin.global_step, progress)
    saved = saved or {"reduce_type": None, "has_shards": False, "others": []}
    old = [rank_state(snapshot), *saved["others"]]
    before = _arrangement(len(old), saved["reduce_type"], saved["has_shards"])
    if before == (now := _arrangement(team.size, team.reduce_type, team.has_shards)):
        return old
    changes: list[str] = []
    weights = _mean_weights(origin, old, changes)
    positions = _positions(old, team, saved["has_shards"], changes) if origin.progress else [None] * team.size
    trained_epochs = origin.finished_epochs + bool(origin.progress and origin.progress["trained"])
    is_amid_pass = trained_epochs % (dataset.epochs_per_pass or 1)
    if (saved["has_shards"] or team.has_shards) and is_amid_pass and not _keeps_borders(dataset):
        changes.append(
            f"The present pass over the data is divided anew, so within its {dataset.epochs_per_pass} epochs "
            "some sequences may come twice and others not at all."
        )
    changes.append("The training goes on, but its batches and updates differ from those of an unbroken run.")
    log.warning("%s was saved by %s, and is resumed by %s. %s", origin.path, before, now, " ".join(changes))
    step = max(state["step"] for state in old)
    return [
        {
            "extras": {**old[0]["extras"], "random": old[rank]["extras"]["random"] if rank < len(old) else None},
            "step": step,
            "progress": positions[rank],
            "weights": weights,
            "optimizer": None,
        }
        for rank in range(team.size)
    ]


def _keeps_borders(dataset: Dataset) -> bool:
    """Whether its epochs are known to hold the same for any number of ranks, as those cut from a corpus do."""
    if dataset.options.partition_epoch > 1:
        return dataset.corpus is not None and not dataset.members
    return dataset.epochs_per_pass == 1 or (bool(dataset.members) and all(map(_keeps_borders, dataset.members)))


def _arrangement(size: int, reduce_type: str | None, has_shards: bool) -> str:
    if size == 1:
        return "one process"
    return f"{size} ranks with the reduce_type {reduce_type!r} and {'shards' if has_shards else 'a seed offset each'}"


def _mean_weights(origin: Origin, old: Sequence[RankState], changes: list[str]) -> dict[str, torch.Tensor] | None:
    """Only ranks that train apart save an optimizer of their own."""
    if not (others := [state["weights"] for state in old if state["optimizer"] is not None]):
        return None
    changes.append("All start from the mean of the saved ranks' weights, with the optimizer state of rank 0.")
    return {
        name: _mean([value, *(weights[name] for weights in others)], len(old))
        for name, value in (origin.weights or {}).items()
        if isinstance(value, torch.Tensor) and value.is_floating_point()
    }


def _positions(old: Sequence[RankState], team: Team, had_shards: bool, changes: list[str]) -> list[Any]:
    saved = [{**old[0]["progress"], **state["progress"]} for state in old]
    furthest = max(saved, key=lambda progress: progress["step"])
    cursors = [saved[rank if rank < len(saved) else 0]["cursor"] for rank in range(team.size)]
    current = furthest["current"]
    if furthest["trained"]:
        changes.append(f"Epoch {furthest['epoch']} is trained, and only its evaluation is left.")
    elif had_shards or team.has_shards:
        cursors, current = [attrs.asdict(Cursor())] * team.size, {**current, "complete_frac": 0.0}
        changes.append(
            f"The data of epoch {furthest['epoch']} is divided anew and read from its start: no sequence is missed, "
            f"and the {sum(progress['cursor']['position'] for progress in saved)} that were read before come again."
        )
    elif team.size > len(saved):
        changes.append(f"Ranks from {len(saved)} on join the epoch at rank 0's position, in orders of their own.")
    elif team.size < len(saved):
        changes.append(
            f"Ranks from {team.size} on do not finish their orders of the epoch; the others go on in theirs."
        )
    total = attrs.asdict(Tally.joined([Tally(**progress["tally"]) for progress in saved]))
    common = {**furthest, "current": current, "conditions": {}, "unshared_updates": 0}
    common["accumulation"] = _mean_accumulation([progress["accumulation"] for progress in saved])
    return [
        {**common, "cursor": cursor, "tally": {**total, "sums": {} if rank else total["sums"]}}
        for rank, cursor in enumerate(cursors)
    ]


def _mean_accumulation(saved: Sequence[Mapping[str, Any]]) -> dict[str, Any]:
    """If every rank starts with the mean of the waiting gradients, the next update has the same share of them."""
    gradients = [accumulation["gradients"] for accumulation in saved]
    names = dict.fromkeys(name for own in gradients for name in own)
    means = {name: _mean([own[name] for own in gradients if name in own], len(saved)) for name in names}
    return {"batches": max(accumulation["batches"] for accumulation in saved), "gradients": means}


def _mean(tensors: Sequence[torch.Tensor], count: int) -> torch.Tensor:
    return (sum((tensor.double() for tensor in tensors[1:]), tensors[0].double()) / count).to(tensors[0].dtype)
