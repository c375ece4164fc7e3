"""`open_dataset`: from any of the ways to describe a dataset to an open one."""

import functools
import os
import re
from collections.abc import Mapping
from contextlib import ExitStack
from inspect import signature
from typing import Any

from returnn_core._checking import also_checking
from returnn_core._config.config import get_global_config
from returnn_core._data.dataset import Dataset
from returnn_core._data.options import COMMON_OPTIONS, DatasetOptions, Ranks, Settings
from returnn_core._data.source_dataset import SourceDataset
from returnn_core._data.unread_options import WatchedOptions, refuse_unread_options
from returnn_core._errors import UserError, check_options, error_context, suggest
from returnn_core._files.tag_files import read_tag_list
from returnn_core._plugins.registry import get_registry

# Any dataset dict may spell these out at their neutral value. Other values need a class that takes the option.
_NEUTRAL = {"window": 1, "shuffle_frames_of_nseqs": 0}
# A source that took these would cut its data, and the core would cut it again.
_CUTS = ("partition_epoch", "repeat_epoch", "_num_shards", "_shard_index")


def open_dataset(
    spec: Any, *, name: str | None = None, defaults: Mapping[str, Any] | None = None, ranks: Ranks | None = None,
    settings: Settings | None = None,
) -> Dataset:  # fmt: skip
    """Open a dataset from a dict with `"class"`, a string, a source, or a function that returns one of these.

    `defaults` are common options that hold where the dict does not set them. An open dataset is returned as it is.
    The global config is read now and never later, or not at all if a wrapper passes its own `options.settings`.
    """
    given = dataset_dict(spec)
    if isinstance(given, Dataset):
        return given
    return open_dict(given, name, defaults or {}, ranks or Ranks(), settings or Settings.current(), watch=True)


Dataset._open = open_dataset


def open_dict(
    spec: dict[str, Any], name: str | None, defaults: Mapping[str, Any], ranks: Ranks, settings: Settings, watch: bool
) -> Dataset:
    """With `watch`, a common option that the class ignores is refused."""
    class_name = getattr(spec.get("class"), "__name__", spec.get("class"))
    name = spec.get("name") or name or (class_name if isinstance(class_name, str) else "dataset")
    defaults = {"name": name, "skip_bad_seqs": settings.skip_bad_seqs, **defaults}
    reopen = functools.partial(open_dataset, spec, defaults=defaults, name=name, ranks=ranks, settings=settings)
    with ExitStack() as held, error_context(f"Dataset {name!r}"):
        for rewrite in get_registry().rewriters("dataset_rewriters"):
            spec = rewrite(spec, held)
        given = {key: value for key, value in spec.items() if key in COMMON_OPTIONS and value is not None}
        options = DatasetOptions(**{**defaults, **given}, ranks=ranks, settings=settings, given=given)
        dataset = _build(spec, options, watch)
        # The dataset's own resources close first, while the files that rewriters hold for it are still there.
        held.enter_context(dataset.resources.pop_all())
        dataset.resources.enter_context(held.pop_all())
    dataset.reopen, dataset.spec = reopen, spec
    return dataset


def dataset_dict(spec: Any) -> dict[str, Any] | Dataset:
    """Any description of a dataset as a new dict, unless it is an open dataset already."""
    if isinstance(spec, Dataset):
        return spec
    if isinstance(spec, Mapping):
        return dict(spec)
    if isinstance(spec, str):
        return dataset_dict(_from_text(spec.strip()))
    if isinstance(spec, os.PathLike):
        return {"class": "HDFDataset", "files": [spec]}
    if callable(spec):
        return dataset_dict(spec())
    if spec is None or isinstance(spec, list | tuple | int | float):
        raise UserError(f"Expected a dataset, got {spec!r:.80}. Write it as {{'class': ..., ...}}.")
    return {"class": spec}


def _from_text(text: str) -> Any:
    if text.startswith(("{", "config:")):
        source = text.removeprefix("config:")
    elif match := re.fullmatch(r"(\w+Dataset|[A-Z]\w*(?=:))(?::(?!/)(.*))?", text, re.S):
        source = f"dict({match[2] or ''}) | {{'class': {match[1]!r}}}"
    else:
        return {"class": "HDFDataset", "files": [path.strip() for path in text.split(",")]}
    try:
        # This text is part of the config or the command line, and so is the user's own code.
        return eval(source, get_global_config(return_empty_if_none=True).typed_dict)
    except (SyntaxError, NameError) as error:
        raise UserError(f"Cannot read the dataset {text!r}: {error}. Correct the Python expression.") from None


def _build(spec: Mapping[str, Any], options: DatasetOptions, watch: bool) -> Dataset:
    if "class" not in spec:
        names = get_registry().names("datasets")
        raise UserError(f"The dict has no 'class'. {suggest('', names)}")
    chosen = spec["class"]
    factory = get_registry().load("datasets", chosen) if isinstance(chosen, str) else chosen
    own = {key: value for key, value in spec.items() if key not in COMMON_OPTIONS and key != "class"}
    if not callable(factory):
        check_options(lambda: None, own, "A dataset object", also=COMMON_OPTIONS)
        return _construct(SourceDataset, options, source=_checked_source(factory))

    what = chosen if isinstance(chosen, str) else getattr(chosen, "__name__", repr(chosen))
    taken = signature(factory).parameters
    own = {key: value for key, value in own.items() if key in taken or key not in _NEUTRAL or value != _NEUTRAL[key]}
    named = {key: value for key, value in spec.items() if key in COMMON_OPTIONS and key in taken}
    own |= named
    if isinstance(factory, type) and issubclass(factory, Dataset):
        check_options(functools.partial(factory, options), own, what, also=COMMON_OPTIONS)
        if watch:
            options = WatchedOptions.of(options)
            options.claim(*named)
        return _construct(factory, options, **own)
    for name in options.changed(*named):
        if name in _CUTS:
            raise UserError(f"{what} takes {name!r}, which the core applies to every source. Rename that argument.")
    check_options(factory, own, what, also=COMMON_OPTIONS)
    with also_checking(lambda: options.seq_list_filter_file and read_tag_list(options.seq_list_filter_file)):
        source = factory(**own)
    return _construct(SourceDataset, options, source=_checked_source(source))


def _construct(cls: type[Dataset], options: DatasetOptions, /, **own: Any) -> Dataset:
    """`cls(options, **own)`, closing whatever the constructor had opened if it fails halfway."""
    dataset = cls.__new__(cls)
    try:
        cls.__init__(dataset, options, **own)
        refuse_unread_options(dataset, options)
    except BaseException:
        getattr(dataset, "resources", ExitStack()).close()
        raise
    return dataset


def _checked_source(source: Any) -> Any:
    if missing := [member for member in ("streams", "__len__", "read") if not hasattr(source, member)]:
        raise UserError(f"{type(source).__name__} is not a dataset source. Give it {' and '.join(missing)}.")
    return source
