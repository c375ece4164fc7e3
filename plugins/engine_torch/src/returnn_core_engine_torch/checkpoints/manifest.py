"""The manifest: a JSON file that makes a checkpoint's files one unit, and keeps the scores up to it."""

import hashlib
import json
import os
from typing import Any

import attrs

from returnn_core import UserError
from returnn_core.kit import atomic_file

FORMAT, VERSION = "returnn-core checkpoint manifest", 1


class DamagedError(UserError):
    """A checkpoint's file is missing, cut short or altered."""


@attrs.frozen(kw_only=True)
class Manifest:
    epoch: int
    step: int
    files: dict[str, dict[str, Any]]  # By the ending of the name: {"size": ..., "sha256": ...}.
    scores: str  # In the format of the score file.
    finished: bool = False  # The epoch's evaluation and clean-up are done too.

    def write(self, path: str) -> None:
        fields = {"format": FORMAT, "version": VERSION, **attrs.asdict(self)}
        with atomic_file(path) as temporary, open(temporary, "w", encoding="utf-8") as file:
            print(json.dumps({**fields, "sha256": _checksum(fields)}, indent=1), file=file)

    @classmethod
    def read(cls, path: str) -> "Manifest":
        with open(path, "rb") as file:
            content = file.read()
        try:
            fields = json.loads(content)
            intact = fields.pop("sha256") == _checksum(fields) and fields["format"] == FORMAT
        except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
            intact = False
        if not intact:
            raise DamagedError(f"{path} is cut short or altered.")
        require_version(fields["version"], VERSION, path)
        return cls(**{name: fields[name] for name in attrs.fields_dict(cls)})

    def verify(self, path: str, ending: str) -> None:
        recorded = self.files[ending]
        if not os.path.exists(path):
            raise DamagedError(f"{path} is missing.")
        if (size := os.path.getsize(path)) != recorded["size"]:
            raise DamagedError(f"{path} has {size:,} bytes, but was saved with {recorded['size']:,}.")
        with open(path, "rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != recorded["sha256"]:
                raise DamagedError(f"{path} has another checksum than it was saved with.")


def require_version(version: int, supported: int, path: str) -> None:
    if version > supported:
        raise UserError(f"{path} has the format version {version}, from a later release. Upgrade returnn-core.")


def _checksum(fields: dict[str, Any]) -> str:
    return hashlib.sha256(json.dumps(fields, sort_keys=True).encode()).hexdigest()
