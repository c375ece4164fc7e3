"""The keys that say where a run starts."""

import attrs

from returnn_core import Config
from returnn_core_training.job import readers
from returnn_core_training.job.section import Section, key


def _start_epoch(config: Config, name: str) -> int | None:
    if config.value(name, "auto") == "auto":
        return None
    return int(readers.count(1)(config, name))


def _load_epoch(config: Config, name: str) -> int | None:
    if config.int(name, None) in (0, -1):  # RETURNN's spellings of "unset".
        return None
    return int(readers.count(1)(config, name))


@attrs.frozen(kw_only=True)
class StartKeys(Section):
    """Where the weights of a run come from, if not from its newest checkpoint."""

    load: str | None = key(readers.text, None, "A checkpoint to [start from](resuming.md#where-a-run-starts)")
    load_epoch: int | None = key(
        _load_epoch, None, "The epoch under `model` to load, or the epoch that the file of `load` stands for"
    )
    import_model_train_epoch1: str | None = key(readers.text, None, "The weights with which a new training begins")
    import_keeps_step: bool = key(
        readers.switch, True, "False starts the global step at 0 after `import_model_train_epoch1`", if_none=False
    )
    forward_at_saved_step: bool = key(
        readers.switch, False, "In the forward task, `step` is the checkpoint's, and not one less", tasks=["forward"]
    )
    start_epoch: int | None = key(
        _start_epoch,
        None,
        "The first epoch to train, whatever was saved later. Other tasks take the epoch before it.",
        default_doc='`"auto"`',
    )
    resume_without_optimizer: bool = key(
        readers.switch, False, "Training goes on from a model whose optimizer file is missing, with a new optimizer"
    )
    allow_random_model_init: bool = key(
        readers.switch, False, "Without a checkpoint, the forward task is not refused and `eval` gives no warning"
    )
