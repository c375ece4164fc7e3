"""The manifest: a JSON file that ties a checkpoint's files together, and keeps scores."""

import hashlib
import json
import os
from collections.abc import Mapping
from typing import Any

import attrs

from returnn_core.kit import atomic_file
from returnn_core_training.damage import DamagedError, require_version
from returnn_core_training.scores.score_file import MAX_SCORE_FILE_BYTES

MANIFEST = ".manifest.json"
FORMAT = "returnn-core checkpoint manifest"
VERSION = 2
MAX_BYTES = 2 * MAX_SCORE_FILE_BYTES  # It may hold a whole score file, with escapes.


@attrs.frozen
class Checksum:
    size: int
    sha256: str


@attrs.frozen(kw_only=True)
class Manifest:
    """What is known about a checkpoint without opening its files."""

    epoch: int
    step: int
    files: Mapping[str, Checksum]  # By the ending of the name.
    scores: str  # In the format of the score file.
    scores_from: int = 1  # The first epoch that `scores` covers. Older manifests have those before it.
    finished: bool = False  # The epoch's evaluation and clean-up are done too.

    def write(self, path: str) -> None:
        """Writes the latest version, whole or not at all."""
        fields = {
            "format": FORMAT,
            "version": VERSION,
            "epoch": self.epoch,
            "step": self.step,
            "files": {ending: {"size": own.size, "sha256": own.sha256} for ending, own in self.files.items()},
            "scores": self.scores,
            "scores_from": self.scores_from,
            "finished": self.finished,
        }
        with atomic_file(path) as temporary, open(temporary, "w", encoding="utf-8") as file:
            print(json.dumps({**fields, "sha256": _digest(fields)}, indent=1), file=file)

    @classmethod
    def read(cls, path: str) -> "Manifest":
        """Reads any version up to the latest. Raises DamagedError if the file is cut short or altered."""
        fields = _intact_fields(path)
        require_version(fields["version"], VERSION, path)
        if fields["version"] == 1:
            return _from_version_1(fields)
        return _from_version_2(fields)

    def verify(self, path: str, ending: str) -> None:
        """Raises DamagedError unless the file at `path` is the one that was saved with this ending."""
        recorded = self.files[ending]
        if not os.path.exists(path):
            raise DamagedError(f"{path} is missing.")
        size = os.path.getsize(path)
        if size != recorded.size:
            raise DamagedError(f"{path} has {size:,} bytes, but was saved with {recorded.size:,}.")
        with open(path, "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != recorded.sha256:
                raise DamagedError(f"{path} has another checksum than it was saved with.")


def _from_version_2(fields: Mapping[str, Any]) -> Manifest:
    return attrs.evolve(_from_version_1(fields), scores_from=fields["scores_from"])


def _from_version_1(fields: Mapping[str, Any]) -> Manifest:
    """It has the scores of all epochs."""
    return Manifest(
        epoch=fields["epoch"],
        step=fields["step"],
        files={ending: Checksum(own["size"], own["sha256"]) for ending, own in fields["files"].items()},
        scores=fields["scores"],
        finished=fields["finished"],
    )


def _intact_fields(path: str) -> dict[str, Any]:
    size = os.path.getsize(path)
    if size > MAX_BYTES:
        raise DamagedError(f"{path} has {size:,} bytes, more than the limit of {MAX_BYTES:,} for a manifest.")
    with open(path, "rb") as file:
        content = file.read()
    try:
        fields: dict[str, Any] = json.loads(content)
        recorded = fields.pop("sha256")
        is_intact = recorded == _digest(fields) and fields["format"] == FORMAT
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        is_intact = False
    if not is_intact:
        raise DamagedError(f"{path} is cut short or altered.")
    return fields


def _digest(fields: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
