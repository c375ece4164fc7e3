"""What an engine says about its files."""

import copy
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from returnn_core import UserError
from returnn_core.kit import require_file
from returnn_core_training.checkpoints.manifest import MANIFEST, Manifest
from returnn_core_training.damage import DamagedError


class Copier:
    """Copies a save's content for a write in the background. A subclass may reuse the memory of its last copy."""

    def __call__(self, content: Any) -> Any:
        return copy.deepcopy(content)

    def reserve(self, arrays: Any) -> None:
        """Gets the memory ready for copies of these arrays. Runs beside the training, so it must not read values."""


class FileFormat(ABC):
    """How an engine turns nested dicts of its arrays into files and back. Give it two endings, `write` and `read`."""

    model_ending: str  # Such as ".pt".
    optimizer_ending: str  # Such as ".opt.pt".

    @abstractmethod
    def write(self, content: Mapping[str, Any], file: Any) -> None:
        """Writes `content` to a binary file that has `write` and `flush`."""

    @abstractmethod
    def read(self, path: str) -> Any:
        """Returns what `write` was given, without executing anything. Tuples may come back as lists."""

    def new_copier(self) -> Copier:
        """What copies the content of one training's saves."""
        return Copier()

    def writer_version(self) -> str:
        """What the files name as their writer."""
        return "returnn-core"

    def is_foreign(self, path: str) -> bool:
        """Whether another program has written the file, so that a manifest beside it says nothing about it."""
        return False

    def verify_alone(self, path: str) -> None:
        """Raises DamagedError if a file that has no manifest is known to be unsound."""
        if not os.path.exists(path):
            raise DamagedError(f"{path} is missing.")

    def model_path(self, name: str) -> str:
        """The existing file that `name` means, with or without the model's ending."""
        if os.path.isfile(name) or name.endswith(self.model_ending):
            return require_file(name)
        return require_file(name + self.model_ending)

    def manifest(self, stem: str) -> Manifest | None:
        """The manifest of the files whose names are `stem` and an ending, if they have one."""
        with suppress(FileNotFoundError):  # A running training may prune it.
            if os.path.exists(stem + MANIFEST) and not self.is_foreign(stem + self.model_ending):
                return Manifest.read(stem + MANIFEST)
        return None

    def verify(self, stem: str, ending: str) -> None:
        """Raises DamagedError unless the file is sound: by its manifest, or else by `verify_alone`."""
        path = stem + ending
        try:
            manifest = self.manifest(stem)
            if manifest is not None and ending in manifest.files and not self.is_foreign(path):
                manifest.verify(path, ending)
            else:
                self.verify_alone(path)
        except OSError as error:  # This may pass, so it is no reason to set the file aside.
            raise UserError(f"Cannot read {error.filename or path}: {error.strerror}. Make it readable.") from None

    def read_verified(self, path: str) -> Any:
        """The content of a model's file, once it has been verified."""
        real_path = os.path.realpath(path) if os.path.islink(path) else path  # The manifest lies beside the target.
        stem = real_path.removesuffix(self.model_ending)
        try:
            self.verify(stem, real_path.removeprefix(stem))
        except DamagedError as error:
            raise DamagedError(
                f"{error} Restore it or use another checkpoint. If you changed it on purpose, delete its manifest."
            ) from None
        return self.read(path)
