"""The tasks' entry points. torch is imported only once the job is parsed."""

import importlib
import os
from contextlib import ExitStack

from returnn_core import Config, Result
from returnn_core.kit import importing_much
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.distributed.launch import follow_torchrun, is_leader, refuse_unjoined_ranks
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.job.distributed import is_distributed
from returnn_core_training.observers import ask_for_resubmission
from returnn_core_training.process import Stopped, freezing_imports
from returnn_core_training.tasks import clean_up_after_asking, run_task, run_training_task


def train(config: Config) -> Result:
    job = _prepare(config, "train")
    refuse_unjoined_ranks(job.distributed)
    is_alone = not job.distributed.torch_distributed  # torchrun restarts ranks by itself.
    return run_training_task(_import_and_train, job, TORCH_FILES, may_supervise=is_alone)


def forward(config: Config) -> Result:
    job = _prepare(config, "forward")
    from returnn_core_engine_torch.forwarding import run_forward

    with freezing_imports(config):
        return run_task(run_forward, job)


def evaluate(config: Config) -> Result:
    job = _prepare(config, "eval")
    from returnn_core_engine_torch.evaluation import run_evaluation

    with freezing_imports(config):
        return run_task(run_evaluation, job)


def initialize_model(config: Config) -> Result:
    job = _prepare(config, "initialize_model")
    if not is_leader(bool(job.distributed.torch_distributed)):
        return Result()
    from returnn_core_engine_torch.initializing import run_initialization

    return run_task(run_initialization, job)


def clean_up(config: Config) -> None:
    if is_leader(is_distributed(config)):
        clean_up_after_asking(config, TORCH_FILES)


def _prepare(config: Config, task: str) -> TorchJob:
    job = TorchJob.parse(config, task)
    follow_torchrun()
    if job.device.PYTORCH_CUDA_ALLOC_CONF:
        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = job.device.PYTORCH_CUDA_ALLOC_CONF
    return job


def _import_and_train(job: TorchJob, resources: ExitStack) -> Result:
    with importing_much():
        importlib.import_module("torch._dynamo")  # Every optimizer would, but too late to have it frozen.
        from returnn_core_engine_torch.training import run_training
    try:
        with freezing_imports(job.config), resources:
            return run_training(job, resources)
    except Stopped as stopped:  # All is saved and closed by now.
        if stopped.status:  # The end of a profile has none.
            ask_for_resubmission(job, _launchers_process_group())
        raise


def _launchers_process_group() -> int:
    """That of the command which started the training. torchrun gives each rank a session of its own."""
    if "TORCHELASTIC_RUN_ID" not in os.environ:
        return os.getpgrp()
    import psutil

    return os.getpgid(psutil.Process(os.getsid(0)).ppid())
