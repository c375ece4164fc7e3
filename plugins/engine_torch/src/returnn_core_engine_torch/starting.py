"""Taking over the files of a training, which only the leader of its ranks does."""

from contextlib import ExitStack

from returnn_core import Config
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.origin import Origin, is_trained, training_origin
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.process.lock import checkpoint_lock, output_lock
from returnn_core_engine_torch.scores.history import History
from returnn_core_engine_torch.scores.score_file import parse_epochs


def take_over_files(config: Config, store: Store | None, history: History, resources: ExitStack) -> Origin | None:
    """Locks and repairs them, and fills `history`. Returns where to start, or None if all epochs are trained."""
    if not config.is_true("dry_run"):
        if store is not None:
            resources.enter_context(checkpoint_lock(store.prefix))
        if history.path:
            resources.enter_context(output_lock(history.path))
        if store is not None:
            store.recover()
    last_epoch = settings.count(config, "num_epochs", 5)
    if store is not None and config.value("start_epoch", "auto") == "auto" and is_trained(store, last_epoch):
        return None
    origin = training_origin(config, store, last_epoch)
    saved_scores = parse_epochs(origin.manifest.scores, f"The manifest of {origin.path}") if origin.manifest else None
    history.restore(saved_scores, origin.finished_epochs)
    return origin
