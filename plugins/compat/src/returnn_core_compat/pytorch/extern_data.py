"""`returnn.torch.data.extern_data` and `tensor_utils`: between raw batches and TensorDicts."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from returnn_core import Tensor, TensorDict, UserError, batch_dim
from returnn_core.kit import suggest
from returnn_core_compat.members.tensors import reset_content
from returnn_core_compat.pytorch.pipeline import create_tensor


def extern_data_template_from_config_opts(extern_data_dict: Mapping[str, Any]) -> TensorDict:
    """Templates for the config's `extern_data`, and one for `seq_tag`."""
    templates = TensorDict()
    templates.update(extern_data_dict, auto_convert=True)
    if "seq_tag" not in templates:
        batch = next((dim for x in templates.data.values() for dim in x.dims if dim.is_batch_dim()), batch_dim)
        templates.data["seq_tag"] = Tensor("seq_tag", [batch], "string")
    return templates


def raw_dict_to_extern_data(
    extern_data_raw: Mapping[str, Any],
    *,
    extern_data_template: TensorDict,
    device: str | torch.device,
    float_dtype: str | torch.dtype | None = None,
    with_eval_targets: bool = True,
) -> TensorDict:
    """The templates, filled from what `collate_batch` gives. Their dims get the sizes of this batch.

    Without `with_eval_targets`, what is not available for inference stays empty.
    """
    extern_data = extern_data_template.copy_template()
    reset_content(extern_data)
    for key, tensor in extern_data.data.items():
        if not with_eval_targets and not tensor.available_for_inference:
            continue
        if key not in extern_data_raw:
            raise UserError(f"The batch has no key {key!r}. {suggest(key, extern_data_raw)}")
        raw = extern_data_raw[key]
        if isinstance(raw, torch.Tensor):
            raw = raw.to(device)
            if float_dtype is not None and raw.is_floating_point():
                raw = raw.to(getattr(torch, float_dtype) if isinstance(float_dtype, str) else float_dtype)
        tensor.raw_tensor = raw
        _set_sizes(tensor, extern_data_raw.get(f"{key}:seq_len"))
    return extern_data


def _set_sizes(tensor: Tensor, lengths: Any) -> None:
    batch = tensor.dims[0]
    if batch.is_dynamic():
        size = torch.tensor(len(tensor.raw_tensor), dtype=torch.int32)
        batch.dyn_size_ext = Tensor("batch", [], "int32", raw_tensor=size)
    if lengths is not None and tensor.dims[1].is_dynamic():
        sizes = torch.as_tensor(lengths).to("cpu", torch.int32)
        tensor.dims[1].dyn_size_ext = Tensor(f"{tensor.name}:seq_len", [batch], "int32", raw_tensor=sizes)


def tensor_dict_numpy_to_torch_(x: TensorDict) -> None:
    for tensor in x.data.values():
        tensor_numpy_to_torch_(tensor)


def tensor_numpy_to_torch_(x: Tensor) -> None:
    """In place, also for the sizes of its dims."""
    for tensor in _with_sizes(x):
        if isinstance(tensor.raw_tensor, np.ndarray):
            tensor.raw_tensor = create_tensor(tensor.raw_tensor)


def tensor_dict_torch_to_numpy_(x: TensorDict) -> None:
    for tensor in x.data.values():
        tensor_torch_to_numpy_(tensor)


def tensor_torch_to_numpy_(x: Tensor) -> None:
    """In place, also for the sizes of its dims."""
    for tensor in _with_sizes(x):
        if isinstance(tensor.raw_tensor, torch.Tensor):
            tensor.raw_tensor = tensor.raw_tensor.numpy(force=True)


def _with_sizes(x: Tensor) -> list[Tensor]:
    return [x, *(dim.dyn_size_ext for dim in x.dims if dim.dyn_size_ext is not None)]
