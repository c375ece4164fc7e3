"""Turning parameters into buffers, which no optimizer sees."""

from collections.abc import Collection, Iterable

import torch

from returnn_core import UserError
from returnn_core.kit import suggest


def convert_parameters_to_buffers(
    module: torch.nn.Module, parameter_names: Iterable[str], *, deep: bool = True, persistent: bool
) -> None:
    """Makes buffers with the same values of these parameters. With `deep`, a name may be a dotted path.

    A `persistent` buffer is part of the state dict, and so of checkpoints.
    """
    names = list(parameter_names)
    known = dict(module.named_parameters(recurse=deep, remove_duplicate=False))
    for name in names:
        if name not in known:
            raise UserError(f"{type(module).__name__} has no parameter {name!r}. {suggest(name, known)}")
    for name in names:
        path, _, own_name = name.rpartition(".")
        _store_as_buffer(module.get_submodule(path), own_name, known[name].detach(), persistent)


def freeze(model: torch.nn.Module, keys: Collection[str]) -> None:
    """These entries of the state dict are then neither trained nor saved, under any of their names."""
    if not keys:
        return
    frozen = {id(value) for key, value in model.state_dict(keep_vars=True).items() if key in keys}
    for module in model.modules():
        for name, value in [*module._parameters.items(), *module._buffers.items()]:
            if value is not None and id(value) in frozen:
                _store_as_buffer(module, name, value.requires_grad_(False), persistent=False)


def _store_as_buffer(owner: torch.nn.Module, name: str, value: torch.Tensor, persistent: bool) -> None:
    owner._parameters.pop(name, None)
    owner._buffers[name] = value
    if not persistent:
        owner._non_persistent_buffers_set.add(name)
