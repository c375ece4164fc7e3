"""The torch engine's job: the sections that all engines have, and its own. Nothing here imports torch."""

import attrs

from returnn_core import Config
from returnn_core.kit import Batching, check_callback
from returnn_core_engine_torch.job.batching_function import BatchingFunction
from returnn_core_engine_torch.job.device import DeviceKeys
from returnn_core_engine_torch.job.distributed import DistributedKeys
from returnn_core_engine_torch.job.forward import ForwardKeys
from returnn_core_engine_torch.job.model import ModelKeys
from returnn_core_engine_torch.job.observers import ObserverKeys
from returnn_core_engine_torch.job.steps import StepKeys
from returnn_core_engine_torch.job.unsupported import UnsupportedKeys
from returnn_core_engine_torch.job.updates import UpdateKeys
from returnn_core_engine_torch.job.weights import WeightKeys
from returnn_core_training.job import Job


@attrs.frozen(kw_only=True)
class TorchJob(Job):
    """Besides the tasks of `returnn-core run`, it can be parsed for "export"."""

    unsupported: UnsupportedKeys
    model: ModelKeys
    weights: WeightKeys
    steps: StepKeys
    updates: UpdateKeys
    forward: ForwardKeys
    device: DeviceKeys
    distributed: DistributedKeys
    observers: ObserverKeys

    @property
    def has_other_weights(self) -> bool:
        return bool(self.model.preload_from_files)

    @classmethod
    def read_batching(cls, config: Config, *, train: bool) -> Batching:
        function = config.typed_value("torch_batching")
        if not callable(function):
            return Batching.from_config(config, train=train)
        check_callback(function, "torch_batching", ["train"], positional=["dataset"])
        return Batching.from_config(config, train=train, grouping=BatchingFunction(function, train))
