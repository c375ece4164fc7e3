"""Several corpus files as one list of tagged lines."""

import os
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, FilePath, Indices, PackedStrings, cf, read_tag_list, require_file, try_each
from returnn_core_datasets_text.computed_tags import ComputedTags, numbered_tags
from returnn_core_datasets_text.file_list import Numbering, Paths, listed
from returnn_core_datasets_text.lines import Lines, open_lines

# Each read from the disk hands over the interpreter lock, which costs more than a short line's bytes do.
_MAX_KEPT_BYTES = 64 << 20


class TextCorpus:
    def __init__(
        self,
        files: Paths | Callable[[], Paths],
        tag_files: Paths | None,
        tag_prefix: str,
        skip_empty_lines: bool,
        use_cache_manager: bool,
    ) -> None:
        if callable(files):
            files = files()
        paths = listed(files)

        def open_file(path: FilePath) -> Lines:
            if use_cache_manager:
                path = cf(path)
            is_small = os.path.getsize(require_file(path)) * len(paths) <= _MAX_KEPT_BYTES
            return open_lines(path, skip_empty_lines, in_memory=is_small)

        self._files = try_each(open_file, paths, "files are bad")
        self._numbering = Numbering(map(len, self._files))
        if not len(self):
            raise UserError(f"There is no text in {', '.join(map(str, paths)) or 'corpus_file'}. Check the files.")
        self.tags: PackedStrings | ComputedTags
        if tag_files:
            self.tags = PackedStrings.of(self._read_tags(listed(tag_files)))
        else:
            self.tags = ComputedTags(len(self), partial(numbered_tags, tag_prefix))

    def __len__(self) -> int:
        return len(self._numbering)

    def fingerprint(self) -> list[int]:
        return [file.fingerprint() for file in self._files]

    def byte_lengths(self) -> Array:
        return np.concatenate([file.lengths for file in self._files])

    def read(self, indices: Indices) -> list[bytes]:
        return self._numbering.gather(indices, lambda number, own: self._files[number].read(own))

    def place(self, index: int) -> str:
        """The file, the line and the tag, for messages."""
        [place] = self._numbering.gather(np.array([index]), lambda number, own: [self._files[number].place(own[0])])
        return f"{place} ({self.tags[index]!r})"

    def _read_tags(self, paths: list[FilePath]) -> Iterator[str]:
        if len(paths) == len(self._files):
            for path, file in zip(paths, self._files, strict=True):
                yield from _tags_for(path, file.name, len(file))
        elif len(paths) == 1:
            yield from _tags_for(paths[0], "corpus_file", len(self))
        else:
            raise UserError(
                f"seq_list_file names {len(paths)} lists for {len(self._files)} files. Give one list, or one each."
            )


def _tags_for(path: FilePath, corpus: str, size: int) -> list[str]:
    tags = read_tag_list(path)
    if len(tags) != size:
        raise UserError(
            f"{os.fspath(path)} lists {len(tags)} tags, but {corpus} has {size} sequences. Give one tag for each; "
            "empty lines count only with skip_empty_lines=False."
        )
    return tags
