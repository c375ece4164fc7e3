"""AudioFilesDataset: loose audio files, with or without a table of transcripts."""

import os
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from returnn_core import CachedFile, UserError, Vocabulary
from returnn_core.kit import FilePath, Indices, PackedStrings, require_file
from returnn_core_datasets_audio import (
    Clip,
    RecordingSource,
    Row,
    Transcript,
    expand_paths,
    find_audio_files,
    read_transcripts,
)
from returnn_core_datasets_corpora.caching import source_of, unmark
from returnn_core_datasets_corpora.parts import pack


class AudioFilesDataset(RecordingSource):
    """A sequence for each audio file. docs/corpora.md describes the options."""

    def __init__(
        self,
        path: FilePath | Sequence[FilePath] | Mapping[str, FilePath],
        audio: Mapping[str, Any] | None,
        targets: Mapping[str, Any] | Vocabulary | None,
        *,
        targets_post_process: Any = None,
        root: FilePath | None = None,
        transcripts: FilePath | None = None,
        file_column: str | int | None = None,
        text_column: str | int | None = None,
        tag_column: str | int | None = None,
        encoding: str | None = None,
    ) -> None:
        super().__init__(audio, targets, targets_post_process=targets_post_process)
        if isinstance(path, Mapping):
            folder, files = os.fspath(root or "."), {name: require_file(file) for name, file in path.items()}
        else:
            folder, files = _name_files(expand_paths(path), root)
        layout: dict[str, Any] = {
            "file_column": file_column,
            "text_column": text_column,
            "tag_column": tag_column,
            "encoding": encoding,
        }
        if transcripts is not None:
            rows = read_transcripts(transcripts, folder, list(files), **layout)
        else:
            for option, value in (layout | {"targets": targets}).items():
                if value is not None:
                    raise UserError(f"{option} needs texts. Name their table in transcripts, or set {option}=None.")
            rows = [Transcript(os.path.splitext(name)[0], "", name) for name in files]
        self._tags = pack((row.tag for row in rows), folder)
        self._texts = pack((row.text for row in rows), folder)
        self._files = pack((files[row.file] for row in rows), folder)

    @staticmethod
    def path_for_cache(items: list[Any], spec: Mapping[str, Any]) -> Any:
        """Copies go by the names that their sources would have."""
        items = [unmark(item) if _is_marked_folder(item) else item for item in items]
        marked = {_absolute(source_of(item)): item for item in items if isinstance(item, CachedFile)}
        if not marked:
            return items
        sources = []
        for item in items:
            if isinstance(item, CachedFile):
                sources.append(source_of(item))
            else:
                sources += expand_paths(item)
        _, files = _name_files(sources, spec.get("root"))
        return {name: marked.get(file, file) for name, file in files.items()}

    def tags(self) -> PackedStrings:
        return self._tags

    def rows(self, indices: Indices) -> Iterator[Row]:
        for index in indices.tolist():
            yield Row(self._tags[index], self._texts[index], Clip(self._files[index]))


def _is_marked_folder(item: Any) -> bool:
    return isinstance(item, CachedFile) and os.path.isdir(source_of(item))


def _name_files(sources: list[str], root: FilePath | None) -> tuple[str, dict[str, str]]:
    """The root, and each file by its path from there. The default root is the deepest folder that holds them all."""
    files = []
    folders = []
    for source in sources:
        if os.path.isdir(source):
            folders.append(os.path.abspath(source))
            files += [os.path.join(folders[-1], name) for name in find_audio_files(source)]
        else:
            if "://" not in source:
                require_file(source)
            files.append(_absolute(source))
            folders.append(os.path.dirname(_as_path(source)))
    top = _as_path(os.fspath(root)) if root else os.path.commonpath(folders)
    return top, {os.path.relpath(_as_path(file), top): file for file in files}


def _absolute(source: str) -> str:
    return source if "://" in source else os.path.abspath(source)


def _as_path(source: str) -> str:
    """An absolute path. That of a URL starts with its host."""
    if "://" in source:
        return "/" + source.partition("://")[2].partition("?")[0].lstrip("/")
    return os.path.abspath(source)
