"""Telling the user's code from ours in a traceback."""

import os
import sysconfig
import traceback

_ARRAY_LIBRARIES = {"numpy", "torch"}
_INSTALLED = {"site-packages", "dist-packages"}


def users_frames(error: BaseException) -> list[traceback.FrameSummary]:
    """The frames of the traceback that are not those of Python, NumPy, torch or returnn-core, outermost first."""
    return [frame for frame in traceback.extract_tb(error.__traceback__) if _is_users(frame.filename)]


def _is_users(filename: str) -> bool:
    folders = set(filename.split(os.sep)[:-1])
    if filename.startswith(("<", sysconfig.get_path("stdlib"))) and not folders & _INSTALLED:
        return False
    return not folders & _ARRAY_LIBRARIES and not any(name.startswith("returnn_core") for name in folders)
