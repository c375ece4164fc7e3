"""The audio files in a folder, and the names by which a table may mean them."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from returnn_core import UserError
from returnn_core.kit import FilePath, log

AUDIO_ENDINGS = (".aif", ".aiff", ".au", ".caf", ".flac", ".mp3", ".oga", ".ogg", ".opus", ".sph", ".w64", ".wav")


def find_audio_files(folder: FilePath) -> list[str]:
    """The audio files at any depth, going by their endings: sorted, relative to `folder`, with forward slashes."""
    if not os.path.isdir(folder):
        raise UserError(f"{folder} is not a folder. Name the folder that holds the audio files.")
    files = sorted(file.relative_to(folder).as_posix() for file in _files_below(folder) if _is_audio(file))
    if not files:
        raise UserError(f"{folder} holds no audio files. Use the endings {', '.join(AUDIO_ENDINGS)}.")
    return files


class AudioFolder:
    """Finds a file by its relative path or its base name, with or without the ending."""

    def __init__(self, path: str, files: Sequence[str]) -> None:
        self.path = path
        self.files = files
        self._by_path: dict[str, list[str]] = defaultdict(list)
        self._by_base_name: dict[str, list[str]] = defaultdict(list)
        for file in files:
            for name in {file, os.path.splitext(file)[0]}:
                self._by_path[comparable(name)].append(file)
                self._by_base_name[comparable(os.path.basename(name))].append(file)

    def matches(self, name: str) -> list[str]:
        name = comparable(name)
        if not name:
            return []
        found = self._by_path.get(name) or self._by_base_name.get(name)
        if found:
            return found
        from_working_directory = comparable(os.path.relpath(name, self.path))
        return self._by_path.get(from_working_directory, [])


def comparable(name: str) -> str:
    """One spelling for what Windows and macOS spell in their own ways."""
    return unicodedata.normalize("NFC", name.replace("\\", "/").removeprefix("./"))


def _is_audio(file: Path) -> bool:
    return file.suffix.lower() in AUDIO_ENDINGS and not file.name.startswith("._")  # Left behind by macOS.


def _files_below(top: FilePath) -> Iterator[Path]:
    """Follows links to folders, unless they lead back to one that the path has come through."""
    for folder, inner, names in os.walk(top, onerror=_warn_of_unreadable, followlinks=True):
        passed = {Path(top, way).resolve() for way in Path(folder, "-").relative_to(top).parents}
        inner[:] = [name for name in inner if Path(folder, name).resolve() not in passed]
        yield from (Path(folder, name) for name in names)


def _warn_of_unreadable(error: OSError) -> None:
    log.warning("Cannot list %s, so its audio files are left out: %s.", error.filename, error.strerror)
