"""The dataset classes that users import by name, and `init_dataset`."""

import weakref
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import returnn_core
from returnn_core import CachedFile, Vocabulary, open_dataset
from returnn_core.kit import COMMON_OPTIONS, Array, Corpus, FilePath, dataset_dict, require_file
from returnn_core_compat.classic.base import Dataset
from returnn_core_compat.classic.generating import StockGeneratingDataset
from returnn_core_compat.classic.options import current_ranks
from returnn_core_compat.classic.stream import InThisProcess
from returnn_core_compat.classic.view import DatasetView

STOCK_VIEWS: dict[str | None, type[DatasetView]] = {None: DatasetView}


class _Named(DatasetView):
    """The classes of this module stand for the dataset class of the same name."""

    def __init_subclass__(cls, positional: str = "", **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if cls.__module__ == __name__ and not cls.__name__.startswith("_"):
            cls._class = cls.__name__
            cls._positional = tuple(positional.split())
            STOCK_VIEWS[cls.__name__] = cls

    def _vocabulary(self, option: str) -> Vocabulary | None:
        given = self._current().spec.get(option)
        if isinstance(given, Mapping):
            return Vocabulary.create_vocab(**given)
        vocabulary: Vocabulary | None = given
        return vocabulary

    def _member(self, spec: Any, key: object) -> Dataset:
        dataset = self._current()
        name = f"{dataset.name}.{key}"
        if isinstance(spec, Mapping) and spec.get("name"):
            name = spec["name"]
        classic = init_dataset(next((member for member in dataset.members if member.name == name), spec))
        if isinstance(classic, DatasetView) and classic._borrowed:
            classic._owners_epoch = self._owners_epoch
        return classic


class _OverFiles(_Named):
    def _is_complete(self) -> bool:
        return bool(self.files)

    @property
    def files(self) -> list[Any]:
        files = self._own.get("files") or []
        if isinstance(files, list | tuple):
            return list(files)
        return [files]

    def add_file(self, filename: FilePath | CachedFile) -> None:
        """Counts from the next `init_seq_order` on."""
        if not isinstance(filename, CachedFile):
            require_file(filename)
        self._own["files"] = [*self.files, filename]
        if self._opened_with is None:
            self._open()  # Later files are opened when next needed, so that adding many stays quick.


class NextGenHDFDataset(_OverFiles, positional="input_stream_name files"):
    pass


class HDFDataset(_OverFiles, positional="files use_cache_manager"):
    def get_data_by_seq_tag(self, seq_tag: str, key: str) -> Array:
        self._stream(key)
        return self._read_one(seq_list=[seq_tag]).data[key]

    def get_times(self, seq_idx: int) -> Array | None:
        dataset: Any = self._current()
        times: Array | None = dataset.source.times(self.get_corpus_seq_idx(seq_idx))
        return times


class OggZipDataset(_Named, positional="path audio targets"):
    @cached_property
    def targets(self) -> Vocabulary | None:
        return self._vocabulary("targets")

    @cached_property
    def feature_extractor(self) -> Any:
        from returnn_core_datasets_audio import AudioFeatures

        audio = self._current().spec["audio"]
        if audio is None:
            return None
        return AudioFeatures(**audio)


class LmDataset(_Named, positional="corpus_file"):
    @cached_property
    def orth_vocab(self) -> Vocabulary | None:
        return self._vocabulary("orth_vocab")

    @property
    def orth_symbols(self) -> list[str]:
        return list(self.labels["data"])

    @cached_property
    def orth_symbols_map(self) -> dict[str, int]:
        """The id of each label. Several labels may share one."""
        dataset: Any = self._current()
        return dict(dataset.source.vocab.vocab)

    @cached_property
    def unknown_symbol(self) -> str | None:
        symbol: str | None = self._own.get("unknown_symbol", "[UNKNOWN]")
        return symbol


class TranslationDataset(_Named, positional="path file_postfix source_postfix target_postfix"):
    pass


class TranslationFactorsDataset(_Named, positional="source_factors target_factors factor_separator"):
    pass


class MegatronDataset(_Named):
    pass


class HuggingFaceDataset(_Named, positional="dataset_opts"):
    pass


class TextDictDataset(_Named):
    @cached_property
    def vocab(self) -> Vocabulary | None:
        return self._vocabulary("vocab")


class StaticDataset(_Named, positional="data"):
    pass


class AnythingDataset(_Named):
    @property
    def _data_keys(self) -> Any:
        return self._own["data_keys"]

    def _spec(self) -> dict[str, Any]:
        """A subclass may keep entries of its own in `data_keys`."""
        spec = super()._spec()
        if type(self) is not AnythingDataset and "data_keys" in spec:
            spec["data_keys"] = self._stock_data_keys
        return spec

    @cached_property
    def _stock_data_keys(self) -> dict[str, Any]:
        stock = ("shape", "dtype", "dim", "sparse")
        return {key: {name: entry[name] for name in stock if name in entry} for key, entry in self._data_keys.items()}


_DUMMY_OPTIONS = "output_dim num_seqs seq_len input_max_value input_shift input_scale"


class Task12AXDataset(_Named, StockGeneratingDataset):
    pass


class DummyDataset(_Named, StockGeneratingDataset, positional=f"input_dim {_DUMMY_OPTIONS}"):
    pass


class DummyDatasetMultipleSequenceLength(_Named, StockGeneratingDataset, positional=f"input_dim {_DUMMY_OPTIONS}"):
    pass


class DummyDatasetMultipleDataKeys(_Named, StockGeneratingDataset, positional=f"{_DUMMY_OPTIONS} data_keys"):
    pass


class TaskNumberBaseConvertDataset(
    _Named, StockGeneratingDataset, positional="input_base output_base min_input_seq_len max_input_seq_len"
):
    pass


class _OverSeveral(_Named):
    @cached_property
    def datasets(self) -> Any:
        """The members, for their description. Each is read by calls of its own."""
        specs = self._current().spec["datasets"]
        if isinstance(specs, Mapping):
            return _OnDemand(specs, self._member)
        return [self._member(spec, index) for index, spec in enumerate(specs)]


class MetaDataset(_OverSeveral, positional="datasets data_map"):
    pass


class CombinedDataset(_OverSeveral, positional="datasets data_map"):
    def get_total_num_seqs(self, *, fast: bool = False) -> int:
        return sum(init_dataset(member).get_total_num_seqs(fast=fast) for member in self._current().members)


class ConcatDataset(_OverSeveral, positional="datasets"):
    pass


class _OverOne(_Named):
    @cached_property
    def dataset(self) -> Dataset:
        return self._member(self._current().spec["dataset"], "dataset")


class ConcatSeqsDataset(_OverOne, positional="dataset seq_list_file seq_len_file"):
    pass


class MultiProcDataset(_OverOne, positional="dataset num_workers buffer_size"):
    pass


class PostprocessingDataset(_OverOne, positional="dataset"):
    pass


class MultiEpochDataset(_OverOne):
    pass


class VariableDataset(_Named):
    pass


class DistributeFilesDataset(_Named):
    def _corpus(self) -> Corpus | None:
        """With `partition_epoch=1`, that of the dataset over all files."""
        dataset: Any = self._current()
        corpus: Corpus | None = dataset.whole_corpus()
        return corpus


class SprintCacheDataset(_Named, positional="data"):
    pass


class ExternSprintDataset(_Named, positional="sprintTrainerExecPath sprintConfigStr"):
    pass


class MapDatasetWrapper(_Named, positional="map_dataset"):
    pass


class _OnDemand(Mapping[str, Dataset]):
    """A wrapper never opens the members that it does not use, and they may well be broken."""

    def __init__(self, specs: Mapping[str, Any], open_member: Any) -> None:
        self._specs = specs
        self._open_member = open_member
        self._opened: dict[str, Dataset] = {}

    def __getitem__(self, key: str) -> Dataset:
        if key not in self._opened:
            self._opened[key] = self._open_member(self._specs[key], key)
        return self._opened[key]

    def __iter__(self) -> Any:
        return iter(self._specs)

    def __len__(self) -> int:
        return len(self._specs)


def init_dataset(
    kwargs: Any,
    extra_kwargs: Mapping[str, Any] | None = None,
    default_kwargs: Mapping[str, Any] | None = None,
    *,
    parent_dataset: Dataset | None = None,
) -> Dataset:
    """A classic dataset from anything that `open_dataset` takes. `extra_kwargs` win over its options.

    A wrapper passes itself as `parent_dataset`, so that its member gets its seed offset and its shard.
    """
    spec = dataset_dict(kwargs)
    if isinstance(spec, returnn_core.Dataset):
        return _view_of(spec)
    if isinstance(spec.get("class"), Dataset) and len(spec) == 1:
        given: Dataset = spec["class"]
        return given
    dataset = _build({**(default_kwargs or {}), **spec, **(extra_kwargs or {})})
    if parent_dataset is not None:
        parent_dataset._add_member(dataset)
    return dataset


def _build(spec: dict[str, Any]) -> Dataset:
    chosen = spec.get("class")
    if isinstance(chosen, type) and issubclass(chosen, Dataset) and not is_stock(chosen):
        return _users_object(spec)
    if is_stock(chosen):
        spec["class"] = spec["class"]._class
    if _view_class(spec) is DatasetView and isinstance(chosen, str):
        spec.setdefault("name", chosen)
    dataset = _view_class(spec)(**spec)
    dataset.initialize()
    return dataset


def is_stock(cls: Any) -> bool:
    """Whether it is one of the classes above, as opposed to a user's subclass."""
    return any(cls is view for view in STOCK_VIEWS.values())


def _view_class(spec: Mapping[str, Any]) -> type[DatasetView]:
    if isinstance(spec.get("class"), str):
        return STOCK_VIEWS.get(spec["class"], DatasetView)
    return DatasetView


def _view_of(opened: returnn_core.Dataset) -> Dataset:
    users: Dataset | None = getattr(opened, "classic", None)
    if users is not None:
        return users
    return _view_class(opened.spec).of(opened)


def _users_object(spec: Mapping[str, Any]) -> Dataset:
    """Built by way of `open_dataset`, so that its options are checked and its cached files held."""
    common = {key: value for key, value in spec.items() if key in COMMON_OPTIONS}
    own = {key: value for key, value in spec.items() if key not in COMMON_OPTIONS and key != "class"}
    here = {"class": InThisProcess, "users_class": spec["class"], "arguments": own, **common}
    opened = open_dataset(here, name=spec["class"].__name__, ranks=current_ranks())
    dataset = _view_of(opened)
    weakref.finalize(dataset, opened.resources.close)
    return dataset
