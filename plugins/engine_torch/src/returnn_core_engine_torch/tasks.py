"""The tasks' entry points. torch is imported only once the config has passed the checks that need none."""

import os
from collections.abc import Callable
from contextlib import ExitStack

from returnn_core import Config
from returnn_core.kit import importing_much, log
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.distributed.launch import follow_torchrun, is_leader, refuse_unjoined_ranks
from returnn_core_engine_torch.distributed.options import read_options
from returnn_core_engine_torch.process import supervisor
from returnn_core_engine_torch.process.stopping import Stopped, exiting_on_signals


def train(config: Config) -> int:
    _prepare(config)
    refuse_unjoined_ranks(config)
    for key in ("model", "learning_rate_file"):
        settings.output_path(config, key)
    if supervisor.is_wanted(config):
        return supervisor.supervise(config)
    supervisor.follow_supervisor()
    with exiting_on_signals():  # Until the loop begins, there is nothing to save.
        with importing_much():
            from returnn_core_engine_torch.training import run_training

        return _status(run_training, config)


def forward(config: Config) -> int:
    _prepare(config)
    if not is_leader(config):  # The callbacks of several ranks would write to the same files.
        log.info("Rank 0 runs the forward task alone.")
        return 0
    from returnn_core_engine_torch.forwarding import run_forward

    return _status(run_forward, config)


def evaluate(config: Config) -> int:
    _prepare(config)
    from returnn_core_engine_torch.evaluation import run_evaluation

    return _status(run_evaluation, config)


def clean_up(config: Config) -> None:
    from returnn_core_engine_torch.checkpoints.cleanup import clean_up_after_asking

    if is_leader(config):
        clean_up_after_asking(config)


def _prepare(config: Config) -> None:
    settings.refuse_unsupported(config)
    read_options(config)
    follow_torchrun()
    if allocator := config.value("PYTORCH_CUDA_ALLOC_CONF", None):
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = allocator


def _status(task: Callable[[Config, ExitStack], None], config: Config) -> int:
    try:
        with ExitStack() as resources:
            task(config, resources)
    except Stopped as stopped:
        return stopped.status
    return 0
