"""Several corpus files as one list of tagged lines."""

import os
from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from typing import TypeAlias, overload

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, Indices, PackedStrings, cf, read_tag_list, try_each
from returnn_core_datasets_text.lines import open_lines

Paths: TypeAlias = FilePath | Sequence[FilePath]


class TextCorpus:
    def __init__(
        self,
        files: Paths | Callable[[], Paths],
        tag_files: Paths | None,
        tag_prefix: str,
        skip_empty_lines: bool,
        use_cache_manager: bool,
    ) -> None:
        local = cf if use_cache_manager else lambda path: path
        paths = _listed(files() if callable(files) else files)
        self._files = try_each(lambda path: open_lines(local(path), skip_empty_lines), paths, "files are bad")
        self._firsts = np.cumsum([0, *map(len, self._files)])
        if not len(self):
            raise UserError(f"There is no text in {', '.join(map(str, paths)) or 'corpus_file'}. Check the files.")
        self.tags = self._read_tags(_listed(tag_files)) if tag_files else _NumberedTags(tag_prefix, len(self))

    def __len__(self) -> int:
        return int(self._firsts[-1])

    def byte_lengths(self) -> Array:
        return np.concatenate([file.lengths for file in self._files])

    def read(self, indices: Indices) -> list[bytes]:
        numbers = self._file_numbers(indices)
        lines = [b""] * len(indices)
        for number in np.unique(numbers).tolist():
            slots = np.flatnonzero(numbers == number)
            found = self._files[number].read(indices[slots] - self._firsts[number])
            for slot, line in zip(slots.tolist(), found, strict=True):
                lines[slot] = line
        return lines

    def place(self, index: int) -> str:
        """For messages."""
        number = int(self._file_numbers(np.array([index]))[0])
        return f"{self._files[number].place(index - int(self._firsts[number]))} ({self.tags[index]!r})"

    def _file_numbers(self, indices: Indices) -> Indices:
        return np.searchsorted(self._firsts, indices, "right") - 1

    def _read_tags(self, paths: list[FilePath]) -> Sequence[str]:
        if len(paths) not in (1, len(self._files)):
            raise UserError(
                f"seq_list_file names {len(paths)} lists for {len(self._files)} files. Give one list, or one each."
            )
        sizes = (
            [(f.name, len(f)) for f in self._files] if len(paths) == len(self._files) else [("corpus_file", len(self))]
        )
        return PackedStrings.of(chain.from_iterable(_tags_for(p, *size) for p, size in zip(paths, sizes, strict=True)))


def _listed(paths: Paths) -> list[FilePath]:
    return [paths] if isinstance(paths, str | os.PathLike) or not isinstance(paths, Sequence) else list(paths)


def _tags_for(path: FilePath, corpus: str, size: int) -> list[str]:
    tags = read_tag_list(path)
    if len(tags) != size:
        raise UserError(
            f"{os.fspath(path)} lists {len(tags)} tags, but {corpus} has {size} sequences. Give one tag for each; "
            "empty lines count only with skip_empty_lines=False."
        )
    return tags


class _NumberedTags(Sequence[str]):
    """Takes no memory, however large the corpus."""

    def __init__(self, prefix: str, count: int) -> None:
        self._prefix, self._numbers = prefix, range(count)

    def __len__(self) -> int:
        return len(self._numbers)

    @overload
    def __getitem__(self, index: int) -> str: ...
    @overload
    def __getitem__(self, index: slice) -> list[str]: ...
    def __getitem__(self, index: int | slice) -> str | list[str]:
        if isinstance(index, slice):
            return [f"{self._prefix}{number}" for number in self._numbers[index]]
        return f"{self._prefix}{self._numbers[index]}"

    def __iter__(self) -> Iterator[str]:
        return (f"{self._prefix}{number}" for number in self._numbers)
