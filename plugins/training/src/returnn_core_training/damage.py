"""What to do with a stored file that is damaged, or from a later release."""

import itertools
import os

from returnn_core import UserError


class DamagedError(UserError):
    """A checkpoint's file is missing, cut short or altered."""


def set_aside(path: str) -> str:
    """Renames a damaged file so that nothing takes it for a sound one, and returns the new name."""
    names = (f"{path}.damaged{number or ''}" for number in itertools.count())
    name = next(name for name in names if not os.path.lexists(name))
    os.rename(path, name)
    return name


def require_version(version: int, supported: int, name: str) -> None:
    """Raises a UserError about `name` if its format version is later than the latest that can be read."""
    if version > supported:
        raise UserError(f"{name} has the format version {version}, from a later release. Upgrade returnn-core.")
