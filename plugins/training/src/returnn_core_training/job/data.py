"""The keys that name datasets, and say what a step gets of them."""

import os
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core import Config, TensorDict, UserError
from returnn_core.kit import check_callback, named_dataset
from returnn_core_training.job import readers
from returnn_core_training.job.section import Parser, Section, key

_MAIN_SETS = ("train", "dev", "eval")


@attrs.frozen
class NamedDataset:
    """A dataset of the config that is not open yet: the arguments of `open_dataset`."""

    name: str
    spec: Any
    defaults: Mapping[str, Any]


def _dataset(config: Config, name: str) -> NamedDataset | None:
    spec = config.typed_value(name)
    if spec in ("", False):
        return None
    _, defaults = named_dataset(config, name)
    return NamedDataset(name, spec, defaults)


def _further_datasets(config: Config, name: str) -> tuple[NamedDataset, ...]:
    names = readers.mapping(config, name)
    if "train" in names:
        raise UserError("eval_datasets has the name 'train', which the train scores use. Call it 'devtrain'.")
    return tuple(NamedDataset(own, *named_dataset(config, own)) for own in names)


def _dataset_or_name(config: Config, name: str) -> NamedDataset | str:
    spec = config.typed_value(name) or "eval"
    if isinstance(spec, str) and spec in _MAIN_SETS and config.typed_value(spec):
        return spec
    # Other text describes a dataset: by a class, an expression or a file.
    if isinstance(spec, str) and spec.isidentifier() and not spec.endswith("Dataset") and not os.path.exists(spec):
        spec, _ = named_dataset(config, spec, f"Set {name} to a dataset, its name or a file.")
    return NamedDataset(name, spec, {})


def _extern_data(config: Config, name: str) -> TensorDict | Callable[..., Any]:
    if callable(config.typed_value(name)):
        return check_callback(config.typed_value(name), name, ["streams"])
    return readers.templates(config, name)


@attrs.frozen(kw_only=True)
class DataKeys(Section):
    """The datasets, and what a step gets of them."""

    train: NamedDataset | None = key(_dataset, None, "The dataset to train on", default_doc="required to train")
    dev: NamedDataset | None = key(_dataset, None, 'An evaluation set. Its `seq_ordering` defaults to `"sorted"`.')
    eval: NamedDataset | None = key(_dataset, None, "Another such set")
    eval_datasets: tuple[NamedDataset, ...] = key(
        _further_datasets, (), "A dict of further evaluation sets by name", tasks=["train", "eval"]
    )
    batching: str | None = key(readers.text, None, "The default `seq_ordering` of a `train` dict")
    forward_data: NamedDataset | str = key(
        _dataset_or_name,
        "eval",
        'A dataset, or its name in the config or in `eval_datasets`, such as `"dev"`',
        tasks=["forward"],
    )
    extern_data: TensorDict | Callable[..., Any] | None = key(
        _extern_data, None, "[What a step gets](engine.md#extern_data)", default_doc="required"
    )
    sort_dataset: bool = key(
        readers.switch, True, "Forward the longest sequences first, if the dataset can sort", if_none=False
    )
    allow_skipping_seqs_in_forward: bool = key(readers.switch, False, "Lets the forward task run with a length filter")

    @property
    def evaluation_sets(self) -> list[NamedDataset]:
        """`dev`, `eval` and the entries of `eval_datasets`, in that order. An entry replaces a key of its name."""
        given = [self.dev, self.eval, *self.eval_datasets]
        by_name = {dataset.name: dataset for dataset in given if dataset is not None}
        return list(by_name.values())

    @property
    def forward_set(self) -> NamedDataset | None:
        """The dataset that `forward_data` holds or names."""
        if isinstance(self.forward_data, str):
            return {"train": self.train, "dev": self.dev, "eval": self.eval}[self.forward_data]
        return self.forward_data

    def validate(self, parser: Parser) -> None:
        if parser.task in ("train", "eval", "forward"):
            parser.require("extern_data", "a dict such as {'data': {'dim': 40}}")
        if parser.task == "train" and self.train is None:
            parser.fault(f"The config needs the key 'train': the dataset to train on.{parser.typos_of('train')}")
        if parser.task == "eval" and not self.evaluation_sets and "eval_datasets" not in parser.faulty_keys:
            typos = parser.typos_of("dev", "eval", "eval_datasets")
            parser.fault(f"The config has nothing to evaluate. Set dev, eval or eval_datasets.{typos}")
        if parser.task == "forward" and self.forward_set is None:
            typos = parser.typos_of("forward_data", str(self.forward_data))
            parser.fault(
                f"The forward task reads the dataset {self.forward_data!r}, which the config lacks. "
                f"Set forward_data to a dataset, or to 'train', 'dev' or 'eval'.{typos}"
            )
