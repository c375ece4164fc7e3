"""What configs, scripts and simple dataset plugins use. `returnn_core.kit` has the rest for plugin authors."""

from returnn_core._config.config import Config, get_global_config
from returnn_core._data.dataset import Dataset
from returnn_core._data.opening import open_dataset
from returnn_core._data.source import EpochContext, Seq, Source, Stream
from returnn_core._errors import BadSequenceError, UserError
from returnn_core._files.cached import CachedFile
from returnn_core._running import Result, run
from returnn_core._tensor.dim import Dim, batch_dim, single_step_dim
from returnn_core._tensor.tensor import Tensor
from returnn_core._tensor.tensor_dict import TensorDict
from returnn_core._vocab.vocabulary import Vocabulary
from returnn_core.hookspecs import hookimpl

__all__ = [
    "BadSequenceError",
    "CachedFile",
    "Config",
    "Dataset",
    "Dim",
    "EpochContext",
    "Result",
    "Seq",
    "Source",
    "Stream",
    "Tensor",
    "TensorDict",
    "UserError",
    "Vocabulary",
    "batch_dim",
    "get_global_config",
    "hookimpl",
    "open_dataset",
    "run",
    "single_step_dim",
]
