"""The keys for the length of a training and the process around it."""

import attrs

from returnn_core_training.job import readers
from returnn_core_training.job.section import Section, key


@attrs.frozen(kw_only=True)
class GeneralKeys(Section):
    """How long a training runs, from which seed, and who restarts it."""

    num_epochs: int = key(readers.count(1), 5, "The last epoch, counted from 1", tasks=["train"])
    random_seed: int = key(
        readers.count(),
        42,
        "Seeds the model's generator before `get_model` and at each epoch, and [those of NumPy and Python]"
        "(resuming.md#seeds) once. It does not change the data order.",
        if_none=0,
    )
    use_train_proc_manager: bool = key(
        readers.switch,
        False,
        "Runs the training as a child process, and restarts it if it ends before the last epoch and had saved "
        "something new",
    )
