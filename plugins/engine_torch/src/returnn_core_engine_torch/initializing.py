"""The task `initialize_model`: saves the weights with which a new training would begin."""

import os
from contextlib import ExitStack

import attrs

from returnn_core import Result, UserError
from returnn_core.kit import atomic_file, log
from returnn_core_engine_torch.checkpoints.file_format import MODEL, TORCH_FILES
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.runner import Runner
from returnn_core_training.observers import Observers
from returnn_core_training.resume import StartState, find_inference_start


def run_initialization(job: TorchJob, resources: ExitStack) -> Result:
    if job.saving.model is None:
        raise UserError("The task initialize_model needs the key 'model': the name of the file to write.")
    path = job.saving.model.removesuffix(MODEL) + MODEL
    if os.path.lexists(path):
        raise UserError(f"{path} exists, and may hold trained weights. Remove it, or set 'model' to another name.")

    runner = Runner(job, {}, _start(job), resources, observers=Observers())
    facts = {"epoch": 0, "step": 0, "returnn_version": TORCH_FILES.writer_version()}
    try:
        os.makedirs(os.path.dirname(path) or ".", exist_ok=True)
        with atomic_file(path) as temporary, open(temporary, "wb") as file:
            TORCH_FILES.write({"model": runner.model.state_dict(), **facts}, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as the latter.
        raise UserError(f"Cannot write {path}: {error}. Make room, or choose another place.") from None
    log.info("Saved %s", path)
    return Result(model=runner.users_model)


def _start(job: TorchJob) -> StartState:
    """Only a named file counts, and not what an earlier training has left under `model`."""
    source = job.start.import_model_train_epoch1 or job.start.load
    if source is None:
        return StartState()
    loading = attrs.evolve(job, start=attrs.evolve(job.start, load=source))
    return attrs.evolve(find_inference_start(loading, TORCH_FILES), model_epoch=0)
