"""The keys for writing and pruning checkpoints."""

from collections.abc import Iterable

import attrs

from returnn_core import Config
from returnn_core.kit import check_options, whole_number
from returnn_core_training.job import readers
from returnn_core_training.job.section import Section, key


@attrs.frozen
class Retention:
    """The options of `cleanup_old_models`: which checkpoints stay."""

    keep_last_n: int = 2
    keep_best_n: int = 4
    keep: Iterable[int] | None = None  # Epochs. None stands for RETURNN's milestones.

    def __attrs_post_init__(self) -> None:
        whole_number(self.keep_last_n, "keep_last_n of cleanup_old_models", 1)
        whole_number(self.keep_best_n, "keep_best_n of cleanup_old_models", 0)
        for epoch in self.keep or ():
            whole_number(epoch, "An epoch in 'keep' of cleanup_old_models", -1)


def _retention(config: Config, name: str) -> Retention | None:
    if not config.is_true(name):
        return None
    if isinstance(config.typed_value(name), int):
        return Retention()
    options = readers.mapping(config, name)
    check_options(Retention, options, name)
    keep = options.get("keep")
    if isinstance(keep, Iterable):
        options["keep"] = list(keep)
    elif keep is not None:
        options["keep"] = [keep]
    return Retention(**options)


@attrs.frozen(kw_only=True)
class SavingKeys(Section):
    """Where and how often a training saves, and what it removes."""

    model: str | None = key(readers.output_path, None, "The prefix of the checkpoints. Without it nothing is saved.")
    save_interval: int = key(
        readers.count(1), 1, "Epochs between checkpoints. The last epoch always gets one.", tasks=["train"]
    )
    save_interval_steps: int = key(
        readers.count(0), 0, "Steps between saves within an epoch. 0 turns it off.", tasks=["train"]
    )
    save_interval_minutes: float = key(
        readers.amount, 30, "Minutes between saves within an epoch. 0 turns it off.", if_none=0, tasks=["train"]
    )
    save_in_background: bool = key(
        readers.switch,
        True,
        "The model waits for a copy of its state, and [a thread writes it](checkpoints.md#saves-in-the-background)",
        tasks=["train"],
    )
    cleanup_old_models: Retention | None = key(
        _retention,
        None,
        "True, or the rules for [pruning](checkpoints.md#pruning)",
        tasks=["train", "cleanup_old_models"],
    )
    apply_cleanup_old_models_to_optim_states: bool = key(
        readers.switch, False, "Optimizer files stay as long as their models do"
    )
    dry_run: bool = key(readers.switch, False, "Writes no checkpoint and no score file")
