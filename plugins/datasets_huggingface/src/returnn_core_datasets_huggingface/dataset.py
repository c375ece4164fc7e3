"""HuggingFaceDataset: each row of a Hugging Face dataset is a sequence."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from returnn_core.kit import Corpus, DatasetOptions, Indices, SourceDataset
from returnn_core_datasets_huggingface.source import TableOptions, TableSource


class HuggingFaceDataset(SourceDataset):
    """Reads a folder from `save_to_disk`, Arrow files, or what the library `datasets` loads.

    docs/huggingface.md describes the options.
    """

    source: TableSource

    def __init__(
        self,
        options: DatasetOptions,
        dataset_opts: Any,
        *,
        data_format: Mapping[str, Any],
        use_file_cache: bool = False,
        map_func: Callable[[Any], Any] | None = None,
        rename_columns: Mapping[str, str] | None = None,
        cast_columns: Mapping[str, Any] | None = None,
        seq_tag_column: str | None = "id",
        sorting_seq_len_column: str | None = None,
        sorting_seq_len_column_data: str | None = None,
    ) -> None:
        source = TableSource(
            TableOptions(
                dataset_opts=dataset_opts,
                data_format=data_format,
                use_file_cache=use_file_cache,
                map_func=map_func,
                rename_columns=rename_columns,
                cast_columns=cast_columns,
                seq_tag_column=seq_tag_column,
                sorting_seq_len_column=sorting_seq_len_column,
                sorting_seq_len_column_data=sorting_seq_len_column_data,
            )
        )
        if options.seq_ordering == "sorted" and "seq_ordering" not in options.given and not _sorts(source, options):
            options = attrs.evolve(options, seq_ordering="default")  # It was the engine's default for dev, not a wish.
        super().__init__(options, source)
        self.corpus = _FirstRowCorpus(len(source), source.tags, source.sort_lengths)

    def reorder(self, seq_ordering: str) -> bool:
        return _sorts(self.source, self.options) and super().reorder(seq_ordering)


def _sorts(source: TableSource, options: DatasetOptions) -> bool:
    return source.can_sort or bool(options.seq_order_seq_lens_file)


class _FirstRowCorpus(Corpus):
    """As in RETURNN, a tag that is stored twice means its first row."""

    def lookup(self, tags: Sequence[str]) -> Indices:
        found = super().lookup(tags)
        if not self.repeats:
            return found
        return np.where(found < 0, found, self.tag_ids()[found])

    def find(self, tags: Sequence[str]) -> Indices:
        found = self.lookup(tags)
        if (found < 0).any():
            return super().find(tags)  # Raises, and names the missing tags.
        return found
