"""Which files a run starts from."""

import os

import attrs

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_training.checkpoints import Checkpoint, CheckpointStore, DamagedError, FileFormat, best_checkpoint
from returnn_core_training.job import Job, StartKeys
from returnn_core_training.resume.contents import epoch_in_name, read_checkpoint, read_model
from returnn_core_training.resume.fresh_start import refuse_fresh_start
from returnn_core_training.resume.start import StartState


def store_of(job: Job, file_format: FileFormat) -> CheckpointStore | None:
    if job.saving.model is None:
        return None
    return CheckpointStore(job.saving.model, file_format)


def find_training_start(job: Job, file_format: FileFormat, *, repairs: bool) -> StartState:
    """The first that applies: `start_epoch`, the training's own checkpoints, weights that the config names, or nothing.

    With `repairs`, damaged checkpoints that are passed over are set aside.
    """
    keys = job.start
    store = store_of(job, file_format)
    if keys.start_epoch is not None:
        _warn_of_overwriting(store, keys.start_epoch)
        if keys.start_epoch > 1:
            return _before_start_epoch(keys, store, keys.start_epoch)
        return _named_weights(job, file_format) or _imported(keys, file_format)

    resumed = store and _from_newest(job, store, repairs)
    if resumed:
        if keys.load_epoch not in (None, resumed.finished_epochs) and not keys.load:
            log.warning(
                "load_epoch has no effect, as the training resumes from %s. To go back to epoch %d, set start_epoch "
                "to the one after it.",
                resumed.path,
                keys.load_epoch,
            )
        return resumed

    start = _without_checkpoints(job, file_format)
    if not start.finished_epochs:
        refuse_fresh_start(job, store)
    return start


def find_inference_start(job: Job, file_format: FileFormat) -> StartState:
    """The weights to evaluate or forward: those that the config names, or else the newest sound ones under `model`."""
    start = _inference_weights(job, file_format)
    if job.task == "forward" and job.start.forward_at_saved_step:
        return attrs.evolve(start, model_step=start.global_step)
    return start


def _inference_weights(job: Job, file_format: FileFormat) -> StartState:
    keys = job.start
    store = store_of(job, file_format)
    start = _named_weights(job, file_format)
    if start is not None:
        if keys.start_epoch is not None:
            log.warning("start_epoch has no effect, as the config asks for the weights of %s.", start.path)
        return attrs.evolve(start, model_epoch=keys.load_epoch or start.model_epoch)
    if store is not None and keys.start_epoch is not None and keys.start_epoch > 1:
        return from_file(str(store.checkpoint(keys.start_epoch - 1)), file_format)
    if keys.start_epoch == 1:
        log.warning("start_epoch has no effect, as it is 1 and the task is %s.", job.task)

    best = best_checkpoint(store, job.scores)
    if best is not None:
        return from_file(str(best), file_format)

    models = store.models() if store else []
    for checkpoint in reversed(models):
        try:
            return from_file(str(checkpoint), file_format)
        except DamagedError as error:
            if checkpoint == models[0]:
                raise
            log.warning("%s Trying the checkpoint before it.", error)
    if keys.allow_random_model_init or job.has_other_weights:
        return StartState()
    if store is not None and job.task == "forward":
        raise UserError(
            f"'model' is {store.prefix}, but there is no checkpoint such as {store.checkpoint(1)}. Correct it, name a "
            "file in 'load', or set allow_random_model_init = True to forward with the initial weights."
        )
    log.warning("There is no checkpoint, so the model has its initial weights. Set 'load' to use trained ones.")
    return StartState()


def is_trained(store: CheckpointStore, last_epoch: int) -> bool:
    """Whether the last epoch has a sound model, and its optimizer state has been tidied away."""
    final = store.checkpoint(last_epoch)
    whole = [checkpoint for checkpoint in store.checkpoints() if checkpoint.is_whole()]
    if whole and (final in whole or whole[-1].epoch <= last_epoch):
        return False
    try:
        store.file_format.verify(final.stem, store.file_format.model_ending)
    except DamagedError:
        return False
    return True


def from_file(name: str, file_format: FileFormat) -> StartState:
    path = file_format.model_path(name)
    return read_model(file_format.read_verified(path), path)


def _named_weights(job: Job, file_format: FileFormat) -> StartState | None:
    """Those of `load`, or else those of `load_epoch` under `model`."""
    keys = job.start
    if keys.load:
        return from_file(keys.load, file_format)
    if keys.load_epoch is None:
        return None
    store = store_of(job, file_format)
    if store is None:
        raise UserError("The config needs the key 'model': the prefix of the checkpoints that load_epoch counts.")
    return from_file(str(store.checkpoint(keys.load_epoch)), file_format)


def _imported(keys: StartKeys, file_format: FileFormat) -> StartState:
    if not keys.import_model_train_epoch1:
        return StartState()
    start = attrs.evolve(from_file(keys.import_model_train_epoch1, file_format), model_epoch=0)
    if keys.import_keeps_step:
        return start
    return attrs.evolve(start, model_step=0, global_step=0)


def _without_checkpoints(job: Job, file_format: FileFormat) -> StartState:
    """A file that stands for an epoch, by its name or by `load_epoch`, is trained on from there."""
    keys = job.start
    if keys.load and keys.import_model_train_epoch1:
        log.warning("'load' has no effect, as import_model_train_epoch1 supplies the weights.")
        return _imported(keys, file_format)
    start = _named_weights(job, file_format)
    if start is None:
        return _imported(keys, file_format)
    if keys.load_epoch is not None:
        return _with_optimizer(attrs.evolve(start, model_epoch=keys.load_epoch), job, file_format)
    if epoch_in_name(str(start.path)) is not None:
        return _with_optimizer(start, job, file_format)
    return start


def _from_newest(job: Job, store: CheckpointStore, repairs: bool) -> StartState | None:
    last_epoch = job.general.num_epochs
    if job.start.resume_without_optimizer:
        lone = _lone_model(store, last_epoch)
        if lone is not None:
            start = attrs.evolve(from_file(str(lone), store.file_format), model_epoch=lone.epoch)
            return _without_optimizer(start, lone.stem, store.file_format)

    newest, unsound = store.find_resumable(last_epoch)
    if newest is None:
        return None
    for passed_over, problem in unsound.items():
        moved = ""
        if repairs:
            moved = f" Set aside: {', '.join(store.set_aside(passed_over))}."
        log.warning("%s%s Resuming from the earlier %s.", problem, moved, newest)
    latest = store.newest()
    if latest is not None and latest.epoch > last_epoch and newest < store.checkpoint(last_epoch):
        log.warning(
            "num_epochs is %d, so the training goes on from %s and replaces the scores of later epochs. To go on "
            "from %s, raise num_epochs.",
            last_epoch,
            newest,
            latest,
        )
    return read_checkpoint(newest)


def _lone_model(store: CheckpointStore, last_epoch: int) -> Checkpoint | None:
    """The newest save, if it is a model without an optimizer file."""
    saves = [found for found in store.checkpoints() if found.epoch <= last_epoch and found.has_weights()]
    if saves and not saves[-1].is_whole():
        return saves[-1]
    return None


def _warn_of_overwriting(store: CheckpointStore | None, start_epoch: int) -> None:
    newest = store.newest() if store else None
    if newest is not None and newest.epoch >= start_epoch:
        log.warning(
            "start_epoch is %d, so the checkpoints up to %s are written anew. A run without start_epoch resumes "
            "from the highest, be it old or new. To prevent that, move the old ones away.",
            start_epoch,
            newest,
        )


def _before_start_epoch(keys: StartKeys, store: CheckpointStore | None, start_epoch: int) -> StartState:
    if keys.load_epoch not in (None, start_epoch - 1) and not keys.load:
        raise UserError(
            f"start_epoch is {start_epoch}, which goes on from epoch {start_epoch - 1}, but load_epoch is "
            f"{keys.load_epoch}. Remove one of them, or set start_epoch = 1 to begin anew with those weights."
        )
    if store is None:
        raise UserError(f"start_epoch is {start_epoch}, which needs the checkpoint before it. Set 'model'.")
    checkpoint = store.checkpoint(start_epoch - 1)
    try:
        checkpoint.verify()
    except DamagedError as error:
        raise UserError(f"start_epoch is {start_epoch}, but {error} Remove start_epoch, or restore the file.") from None
    if keys.load:
        log.warning(
            "'load' has no effect, as start_epoch is %d: the training goes on from %s.", start_epoch, checkpoint
        )
    return read_checkpoint(checkpoint)


def _with_optimizer(start: StartState, job: Job, file_format: FileFormat) -> StartState:
    """Training goes on from `load`, with the optimizer state under `model` or else the one beside that file."""
    ending = file_format.optimizer_ending
    stem = os.path.realpath(str(start.path)).removesuffix(file_format.model_ending)
    places = [stem]
    store = store_of(job, file_format)
    if store is not None:
        places.insert(0, store.checkpoint(start.model_epoch).stem)

    for place in places:
        if os.path.exists(place + ending):
            file_format.verify(place, ending)
            return attrs.evolve(
                start,
                finished_epochs=start.model_epoch,
                optimizer=file_format.read(place + ending),
                manifest=file_format.manifest(stem),
            )
    if job.start.resume_without_optimizer:
        return _without_optimizer(start, stem, file_format)
    raise UserError(
        f"{start.path} stands for epoch {start.model_epoch}, by 'load' or load_epoch, so training would go on from "
        f"there, but {stem + ending} does not exist. To start at epoch 1 with these weights, use "
        "import_model_train_epoch1."
    )


def _without_optimizer(start: StartState, stem: str, file_format: FileFormat) -> StartState:
    log.warning("%s does not exist, so training goes on with a new optimizer.", stem + file_format.optimizer_ending)
    return attrs.evolve(start, finished_epochs=start.model_epoch, manifest=file_format.manifest(stem))
