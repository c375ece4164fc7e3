"""The texts of a dataset that is named on the command line."""

from collections.abc import Iterator, Sequence
from typing import Any

from returnn_core import open_dataset
from returnn_core.kit import dataset_dict, named_dataset, start_config, text_processor
from returnn_core_datasets_text.tagged_texts import TEXT_KEYS, iter_texts


def is_dataset(argument: str) -> bool:
    """Whether this is a dataset dict or an audio archive, rather than a file of texts."""
    return argument.lstrip().startswith("{") or argument.endswith(".zip")


def texts_of(
    argument: str, name: str | None, key: str | None, overrides: Sequence[tuple[str, str]]
) -> Iterator[tuple[str, str]]:
    """The tags and texts of one pass over a dataset. With `name`, `argument` is a config that has this dataset."""
    spec: Any = argument
    defaults: dict[str, Any] = {}
    if name:
        spec, defaults = named_dataset(start_config([argument], overrides), name)
    else:
        start_config([], overrides)
        if argument.endswith(".zip"):
            spec = {"class": "OggZipDataset", "path": argument, "audio": None, "targets": None}
    yield from read_dataset(spec, name, key, defaults)


def read_dataset(
    spec: Any, name: str | None, key: str | None, defaults: dict[str, Any] | None = None
) -> Iterator[tuple[str, str]]:
    """Without `key`, the texts are those that a model learns from, so `targets_post_process` applies."""
    spec = dataset_dict(spec)

    process = text_processor(None)
    if isinstance(spec, dict) and "targets" in spec and key in (None, *TEXT_KEYS):
        # The text needs neither the audio nor the vocabulary, which may not exist yet.
        post_process = spec.pop("targets_post_process", None)
        if key is None:
            process = text_processor(post_process)
        spec |= {"audio": None, "targets": None}
    with open_dataset(spec, name=name, defaults=defaults or {}) as dataset:
        epochs = range(1, (dataset.epochs_per_pass or 1) + 1)
        for tag, text in iter_texts(dataset, key, epochs):
            yield tag, process(text)
