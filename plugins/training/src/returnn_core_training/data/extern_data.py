"""`extern_data`: what a step declares, held against a dataset."""

from typing import Any

import attrs

from returnn_core import Dataset, Stream, Tensor, TensorDict, UserError
from returnn_core.kit import error_context, forward_compatible_kwargs, log, suggest, try_each
from returnn_core_training.job import Job, readers

TAG_KEY = "seq_tag"  # This entry holds the sequences' tags. No dataset has to supply it.
POSITION_KEY = "seq_idx"  # This one holds their positions in the epoch, unless the dataset has such a key.


@attrs.frozen
class Declaration:
    """`extern_data` for one dataset and task."""

    declared: dict[str, Tensor]  # All entries, as tensors without values.
    used: dict[str, Tensor]  # Those that the task's step gets.
    wants_positions: bool = False  # Whether the engine has to fill `seq_idx`.

    @property
    def data_keys(self) -> list[str]:
        """The keys to read from the dataset."""
        keys = [key for key in self.used if key != TAG_KEY]
        if self.wants_positions:
            keys.remove(POSITION_KEY)
        return keys


def declare(job: Job, dataset: Dataset) -> Declaration:
    """What the job's step gets of `dataset`. Raises a UserError that names each entry that does not fit it."""
    declaration = unchecked_declaration(job, dataset)

    def check(key: str) -> None:
        with error_context(f"extern_data does not fit the dataset {dataset.name!r}"):
            _check_stream(key, declaration.used[key], dataset)

    try_each(check, declaration.data_keys)
    return declaration


def unchecked_declaration(job: Job, dataset: Dataset) -> Declaration:
    entries = job.data.extern_data
    if entries is None:
        entries = TensorDict()
    elif not isinstance(entries, TensorDict):
        entries = readers.as_templates(entries(streams=dataset.streams, **forward_compatible_kwargs()), "extern_data")
    used = {key: entry for key, entry in entries.data.items() if entry.available_for_inference or job.task != "forward"}
    return Declaration(entries.data, used, POSITION_KEY in used and POSITION_KEY not in dataset.streams)


def _check_stream(key: str, template: Tensor, dataset: Dataset) -> None:
    if key not in dataset.streams:
        raise UserError(f"It has no key {key!r}. {suggest(key, dataset.streams)}")
    if not template.dims or not template.dims[0].is_batch_dim():
        raise UserError(f"The entry {key!r} has the dims {list(template.dims)}. Put batch_dim first.")
    stream = dataset.streams[key]
    declared = template.batch_shape[1:]
    actual = (None, *stream.shape) if stream.has_time else stream.shape
    pairs = zip(declared, actual, strict=False)
    if len(declared) != len(actual) or any(None not in pair and pair[0] != pair[1] for pair in pairs):
        raise UserError(
            f"The entry {key!r} declares the shape {declared} per sequence, but the data has {actual}. "
            f"Write it as {_entry_for(stream, actual)}."
        )
    if template.sparse and stream.sparse and template.dim and stream.dim and template.dim < stream.dim:
        log.warning(
            "extern_data gives %r %d classes, but the dataset %r has %d. Raise its 'dim' if the others occur.",
            key,
            template.dim,
            dataset.name,
            stream.dim,
        )


def _entry_for(stream: Stream, shape: tuple[int | None, ...]) -> dict[str, Any]:
    """The shortest entry that describes the stream."""
    if stream.sparse and shape == (None,):
        return {"dim": stream.dim, "sparse": True}
    if stream.sparse:
        return {"shape": shape, "dim": stream.dim, "sparse": True}
    if shape == (None, stream.dim):
        return {"dim": stream.dim}
    return {"shape": shape}
