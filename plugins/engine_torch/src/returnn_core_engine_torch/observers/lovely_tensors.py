"""`use_lovely_tensors`: tensors print as summaries."""

from returnn_core import Config
from returnn_core.kit import log
from returnn_core_engine_torch.job.observers import ObserverKeys


def observe(config: Config) -> None:
    if not ObserverKeys.parse(config).use_lovely_tensors:
        return
    try:
        import lovely_tensors
    except ImportError as error:
        log.warning("use_lovely_tensors has no effect (%s). Run: pip install lovely-tensors", error)
    else:
        lovely_tensors.monkey_patch()
