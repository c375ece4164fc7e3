"""TranslationDataset and TranslationFactorsDataset: a folder of parallel text."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import DatasetOptions, FilePath, Indices, Ordering, SourceDataset, cf, read_text, suggest
from returnn_core_datasets_text.lines import Lines, open_lines
from returnn_core_datasets_text.parallel_text import ParallelText, Side

_FILE_STEMS = {"data": "source", "classes": "target"}


class TranslationFactorsDataset(SourceDataset):
    """The files `source.<file_postfix>` and `target.<file_postfix>` in the folder `path`, as `data` and `classes`.

    A word may have further factors after `factor_separator`. `source_factors` and `target_factors` name their keys.
    """

    def __init__(
        self,
        options: DatasetOptions,
        path: FilePath,
        file_postfix: str,
        source_postfix: str = "",
        target_postfix: str = "",
        source_only: bool = False,
        search_without_reference: bool = False,
        unknown_label: str | Mapping[str, str | None] | None = None,
        seq_list_file: FilePath | None = None,
        use_cache_manager: bool = False,
        source_factors: str | Sequence[str] | None = None,
        target_factors: str | Sequence[str] | None = None,
        factor_separator: str | None = "|",
    ) -> None:
        source_keys = ["data", *_names(source_factors)]
        target_keys = ["classes", *_names(target_factors)]
        keys = source_keys + target_keys
        if len(set(keys)) < len(keys):
            raise UserError(f"The data keys would be {keys}. Give each factor a name of its own.")
        if (source_factors or target_factors) and not factor_separator:
            raise UserError(f"factor_separator is {factor_separator!r}. Name the text between two factors.")
        folder = _Folder(path, use_cache_manager, _unknown_labels(unknown_label, keys))

        source_lines = folder.lines(f"source.{file_postfix}")
        sides = [Side(source_lines, folder.vocabularies(source_keys), source_postfix, factor_separator)]
        # The labels of each key. Those of the target are there without its text too, to spell out a search's output.
        self.vocabularies = dict(sides[0].vocabularies)
        if not source_only:
            target_vocabularies = folder.vocabularies(target_keys)
            self.vocabularies |= target_vocabularies
            if not search_without_reference:
                target_lines = folder.lines(f"target.{file_postfix}")
                sides.append(Side(target_lines, target_vocabularies, target_postfix, factor_separator))
        super().__init__(options, ParallelText(sides))

        self._fixed_order = None
        if seq_list_file:
            options.refuse(
                "seq_ordering",
                "seq_list_filter_file",
                "unique_seq_tags",
                "seq_order_seq_lens_file",
                "epoch_wise_filter",
                remedy="seq_list_file fixes the order here, so remove one of the two.",
            )
            self._fixed_order = _read_order(seq_list_file, len(source_lines))

    def plan(self, number: int) -> Any:
        if self._fixed_order is None:
            return super().plan(number)
        return self.select(number, Ordering(self.options, self.corpus).cut(self._fixed_order, number))

    def reorder(self, seq_ordering: str) -> bool:
        return self._fixed_order is None and super().reorder(seq_ordering)


class TranslationDataset(TranslationFactorsDataset):
    """A TranslationFactorsDataset of plain words. The postfixes are appended to each line as text."""

    def __init__(
        self,
        options: DatasetOptions,
        path: FilePath,
        file_postfix: str,
        source_postfix: str = "",
        target_postfix: str = "",
        source_only: bool = False,
        search_without_reference: bool = False,
        unknown_label: str | Mapping[str, str | None] | None = None,
        seq_list_file: FilePath | None = None,
        use_cache_manager: bool = False,
    ) -> None:
        super().__init__(
            options,
            path,
            file_postfix,
            source_postfix,
            target_postfix,
            source_only,
            search_without_reference,
            unknown_label,
            seq_list_file,
            use_cache_manager,
            factor_separator=None,
        )


class _Folder:
    def __init__(self, path: FilePath, use_cache_manager: bool, unknown_labels: Mapping[str, str | None]) -> None:
        if not isinstance(path, str | os.PathLike) or not os.path.isdir(path):
            raise UserError(f"path is {path!r}. Name the folder that holds the texts and the vocabularies.")
        self._path = path
        self._use_cache_manager = use_cache_manager
        self._unknown_labels = unknown_labels

    def lines(self, name: str) -> Lines:
        return open_lines(self._file(name), skip_empty=False)

    def vocabularies(self, keys: list[str]) -> dict[str, Vocabulary]:
        vocabularies = {}
        for key in keys:
            file = self._file(f"{_FILE_STEMS.get(key, key)}.vocab.pkl")
            vocabularies[key] = Vocabulary(file, unknown_label=self._unknown_labels.get(key))
        return vocabularies

    def _file(self, name: str) -> FilePath:
        path = os.path.join(self._path, name)
        if not os.path.exists(path) and os.path.exists(f"{path}.gz"):
            path += ".gz"
        if self._use_cache_manager:
            return cf(path)
        return path


def _names(factors: str | Sequence[str] | None) -> list[str]:
    if isinstance(factors, str):
        return [factors]
    return list(factors or ())


def _unknown_labels(given: str | Mapping[str, str | None] | None, keys: list[str]) -> Mapping[str, str | None]:
    if not isinstance(given, Mapping):
        return dict.fromkeys(keys, given)
    for key in given:
        if key not in keys:
            raise UserError(f"unknown_label names {key!r}, which is no data key. {suggest(key, keys)}")
    return given


def _read_order(path: FilePath, size: int) -> Indices:
    order = []
    for number, line in enumerate(read_text(path).split("\n"), 1):
        entry = line.strip()
        if not entry:
            continue
        if not entry.isdecimal() or len(entry) > 18 or int(entry) >= size:
            raise UserError(f"{path}, line {number}: found {entry[:60]!r}. Write a line number from 0 to {size - 1}.")
        order.append(int(entry))
    if not order:
        raise UserError(f"{path} is empty. Write one line number on each line, counting from 0.")
    return np.array(order, np.int64)
