"""`extern_data`: what the step declares, checked against the datasets and filled for each batch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from returnn_core import Config, Dataset, Dim, Stream, Tensor, TensorDict, UserError, batch_dim
from returnn_core.kit import Batch, error_context, forward_compatible_kwargs, log, suggest
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.steps.tensor_ops import dtype_name

_TAG = "seq_tag"


def templates(entries: Any, key: str) -> TensorDict:
    """The tensors that a config key such as `model_outputs` describes."""
    result = TensorDict()
    entries = entries if isinstance(entries, TensorDict) else settings.mapping(entries, key)
    with error_context(key):
        result.update(entries, auto_convert=True)
    return result


class ExternData:
    def __init__(self, config: Config, datasets: Mapping[str, Dataset], *, inference: bool) -> None:
        entries = settings.required(config, "extern_data", "a dict such as {'data': {'dim': 40}}")
        if callable(entries):
            streams = next(iter(datasets.values())).streams
            entries = settings.checked_callback(entries, "extern_data")(streams=streams, **forward_compatible_kwargs())
        declared = templates(entries, "extern_data").data
        self._templates = {
            key: entry for key, entry in declared.items() if entry.available_for_inference or not inference
        }
        self.keys = [key for key in self._templates if key != _TAG]
        self._templates.setdefault(_TAG, Tensor(_TAG, [batch_dim], "string"))
        self._varying = list({dim: None for entry in declared.values() for dim in entry.dims if not dim.is_static()})
        for dataset in datasets.values():
            with error_context(f"extern_data does not fit the dataset {dataset.name!r}"):
                for key in self.keys:
                    _check_stream(key, self._templates[key], dataset)

    def bind(self, batch: Batch, arrays: Mapping[str, Any]) -> TensorDict:
        """The step's argument. The dims lose the sizes of the last batch and get those of this one."""
        size = Tensor.wrap(torch.from_numpy(np.array(len(batch.tags), np.int32)), ())
        result, sized = TensorDict(), set[Dim]()
        for key, template in self._templates.items():
            raw = np.array(batch.tags) if key == _TAG else arrays[key]
            shape, dims = raw.shape, template.dims
            if len(shape) != len(dims) or any(d.dimension not in (None, n) for d, n in zip(dims, shape, strict=True)):
                raise UserError(f"extern_data declares {template}, but the data has the shape {tuple(shape)}.")
            for axis, dim in enumerate(dims):
                if dim.dimension is None and dim not in sized:
                    sized.add(dim)
                    dim.dyn_size_ext = _sizes(batch, key, axis, dims[0]) if axis else size
            tensor = result.data[key] = template.copy_template(dtype=dtype_name(raw))
            tensor.raw_tensor = raw
        for dim in self._varying:
            if dim not in sized:
                dim.reset_sizes()
        return result


def declare(config: Config, datasets: Mapping[str, Dataset], *, inference: bool) -> dict[str, ExternData]:
    """By dataset name. A dict holds for all datasets, while a function describes each by itself."""
    if callable(config.typed_value("extern_data")):
        return {name: ExternData(config, {name: dataset}, inference=inference) for name, dataset in datasets.items()}
    return dict.fromkeys(datasets, ExternData(config, datasets, inference=inference))


def _sizes(batch: Batch, key: str, axis: int, batch_axis: Dim) -> Tensor:
    lengths = batch.lengths[key] if axis == 1 else np.full(len(batch.tags), batch.data[key].shape[axis])
    return Tensor.wrap(torch.from_numpy(lengths.astype(np.int32)), (batch_axis,))


def _check_stream(key: str, template: Tensor, dataset: Dataset) -> None:
    if key not in dataset.streams:
        raise UserError(f"It has no key {key!r}. {suggest(key, dataset.streams)}")
    if not template.dims or not template.dims[0].is_batch_dim():
        raise UserError(f"The entry {key!r} has the dims {list(template.dims)}. Put batch_dim first.")
    stream = dataset.streams[key]
    declared, actual = template.batch_shape[1:], (None, *stream.shape) if stream.has_time else stream.shape
    pairs = zip(declared, actual, strict=False)
    if len(declared) != len(actual) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise UserError(
            f"The entry {key!r} declares the shape {declared} per sequence, but the data has {actual}. "
            f"Write it as {_entry_for(stream, actual)}."
        )
    if template.sparse and stream.sparse and template.dim and stream.dim and template.dim < stream.dim:
        log.warning(
            "extern_data gives %r %d classes, but the dataset %r has %d. Raise its 'dim' if the others occur.",
            *(key, template.dim, dataset.name, stream.dim),
        )


def _entry_for(stream: Stream, shape: tuple[int | None, ...]) -> dict[str, Any]:
    entry: dict[str, Any] = {} if shape == ((None,) if stream.sparse else (None, stream.dim)) else {"shape": shape}
    if stream.sparse or not entry:
        entry["dim"] = stream.dim
    return entry | ({"sparse": True} if stream.sparse else {})
