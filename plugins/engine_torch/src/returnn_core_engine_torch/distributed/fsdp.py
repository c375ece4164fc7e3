"""`reduce_type = "fsdp"`: each rank holds a part of the parameters, their gradients and the optimizer's state."""

import fnmatch
from collections import Counter
from collections.abc import Callable
from typing import Any

import attrs
import torch
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from returnn_core import UserError
from returnn_core.kit import examples, log
from returnn_core_engine_torch.checkpoints.resume_entry import RankState
from returnn_core_engine_torch.data.transfer import Transfer
from returnn_core_engine_torch.distributed.fsdp_usage import Usage
from returnn_core_engine_torch.distributed.lockstep import LockstepTeam, StepModule
from returnn_core_engine_torch.distributed.several import map_state
from returnn_core_engine_torch.distributed.team import Batches
from returnn_core_engine_torch.weights.model import users_module
from returnn_core_training.process import stop_for


class FsdpTeam(LockstepTeam):
    holds_whole_model = False

    def attach_model(self, model: torch.nn.Module) -> None:
        """The model is still on the CPU. Each unit goes to the device as it is divided."""
        super().attach_model(model)
        if self._device.type == "cpu" and not hasattr(torch.cpu.Stream, "record_event"):
            raise UserError(f"With torch {torch.__version__}, 'fsdp' needs a GPU. Update torch, or use 'grad'.")
        scalars = [name for name, param in model.named_parameters() if not param.ndim]
        if scalars:
            raise UserError(
                f"'fsdp' cannot divide the scalar parameters {examples(scalars)}. Give them the shape (1,)."
            )
        arguments = {"mesh": init_device_mesh(self._device.type, (self.size,)), **self._options.options}
        units = _units(model, self._options.shard_modules)
        self._unit_names = list(units)
        for unit in reversed(units.values()):  # Inner ones first.
            fully_shard(unit, **arguments)
        self._root: Any = StepModule(model)
        fully_shard(self._root, **arguments)
        send_zeros_for_unused = getattr(self._root, "set_reduce_scatter_unused_params", None)
        if send_zeros_for_unused:
            send_zeros_for_unused(True)
        else:
            log.warning("With 'fsdp' and this torch, all ranks have to use the same parameters in a step.")
        self._usage = Usage(self._group, self._root, units)
        log.info("Gathered only while they run: %s.", examples(units, 10) or "no modules; name some in shard_modules")

    def evaluation_batches(self, batches: Batches, transfer: Transfer) -> Batches:
        while True:
            item = next(batches, None)
            rows = self._group.all_gather_numbers([item is not None, self.stop.signal or 0], "evaluate a batch")
            has_batch, signals = zip(*rows, strict=True)
            stop_for(int(max(signals)))
            if not any(has_batch):
                return
            yield self._with_fillers(item, has_batch, transfer)

    def evaluate(self, forward: Callable[[], None]) -> None:
        self._call(forward)
        self._reshard()

    def gather_states(self, own: RankState) -> list[RankState]:
        def whole(tensor: torch.Tensor) -> torch.Tensor | None:
            if not isinstance(tensor, DTensor):
                return tensor
            gathered = tensor.full_tensor()
            if self.is_leader:
                return gathered.cpu()
            return None

        with self._group.doing("waits to gather the parts of the model"):
            gathered = map_state(whole, own)
        if not self.is_leader:  # Each backward pass averages, so the leader's gradients hold for all.
            gathered = attrs.evolve(gathered, accumulation=None)
        return super().gather_states(gathered)

    def local_shard(self, whole: torch.Tensor, like: torch.Tensor | None) -> torch.Tensor:
        if not isinstance(like, DTensor) or whole.shape != like.shape:
            return whole
        return distribute_tensor(whole.to(self._device), like.device_mesh, like.placements)

    def _share_gradients(
        self, forward: Callable[[], torch.Tensor], backward: Callable[[torch.Tensor], None], completes_update: bool
    ) -> None:
        try:
            with self._usage.real_gradients(counts=bool(self._weight)):
                backward(self._call(forward))
        except RuntimeError as error:
            if self._unit_names and "DTensor" in str(error):
                error.add_note(
                    f"With 'fsdp', the parameters of {examples(self._unit_names)} are whole only while their module "
                    "is called. If the step uses them otherwise, give torch_distributed shard_modules without these."
                )
            raise

    def _call(self, forward: Callable[[], Any]) -> Any:
        with self._usage.same_calls():
            return self._root(forward)

    def _reshard(self) -> None:
        """Without a backward pass, units may stay gathered."""
        for module in self._root.modules():
            if isinstance(module, FSDPModule):
                module.reshard()


def _units(model: torch.nn.Module, asked: tuple[Any, ...] | None) -> dict[str, torch.nn.Module]:
    """The modules whose parameters are gathered just for their call. All others are gathered for the whole step."""
    if asked is None:
        return _listed_layers(model)
    units: dict[str, torch.nn.Module] = {}
    for wanted in asked:
        names = [name for name, module in model.named_modules() if name and _matches(wanted, name, module)]
        if not names:
            raise UserError(
                f"shard_modules has {wanted!r}, which matches no module. "
                f"Use a class, or a pattern for names such as {examples([name for name, _ in model.named_children()])}."
            )
        units.update((name, model.get_submodule(name)) for name in names)
    unfit = [name for name, module in units.items() if not _can_be_unit(model, module)]
    if unfit:
        raise UserError(
            f"shard_modules matches {examples(unfit)}. Name only torch modules that have a forward method and share "
            "no parameter with others."
        )
    return dict(sorted(units.items(), key=lambda unit: unit[0].count(".")))


def _matches(wanted: Any, name: str, module: torch.nn.Module) -> bool:
    if isinstance(wanted, type):
        return isinstance(users_module(module), wanted)
    patterns, parts = str(wanted).split("."), name.split(".")
    return len(patterns) == len(parts) and all(map(fnmatch.fnmatchcase, parts, patterns))


def _listed_layers(model: torch.nn.Module) -> dict[str, torch.nn.Module]:
    """The members of the outermost ModuleLists, which is where models keep their repeated layers."""
    units: dict[str, torch.nn.Module] = {}
    for name, module in model.named_modules():
        is_listed = bool(name) and isinstance(model.get_submodule(name.rpartition(".")[0]), torch.nn.ModuleList)
        if is_listed and not any(name.startswith(f"{outer}.") for outer in units) and _can_be_unit(model, module):
            units[name] = module
    return units


def _can_be_unit(model: torch.nn.Module, module: torch.nn.Module) -> bool:
    """Calls of an rf module, and of a container's members, pass by the hooks that gather the parameters."""
    inside, anywhere = (
        Counter(id(param) for _, param in owner.named_parameters(remove_duplicate=False)) for owner in (module, model)
    )
    is_called = users_module(module) is module and type(module).forward is not torch.nn.Module.forward
    return is_called and bool(inside) and all(anywhere[param] == count for param, count in inside.items())
