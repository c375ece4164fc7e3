"""Quotas, directories that machines share, and Pythons that were built elsewhere."""

import errno
import fcntl
import os
from pathlib import Path

from cache.helpers import age, copies, info_file, use
from returnn_core_cache import store


def test_at_a_quota_the_oldest_unused_copy_goes(new_cache, source, monkeypatch):
    cache = new_cache()

    def reserve_within_quota(_descriptor, _offset, _size):
        if len(copies(cache)) >= 3:
            raise OSError(errno.EDQUOT, os.strerror(errno.EDQUOT))

    monkeypatch.setattr(os, "posix_fallocate", reserve_within_quota)
    age(info_file(cache.get_file(source("held"))), 0.3)
    age(info_file(use(cache, source("old"))), 0.2)
    use(cache, source("recent"))
    use(cache, source("new"))
    assert copies(cache) == ["held", "new", "recent"]


def test_another_machine_leaves_a_held_copy_alone(new_cache, source, monkeypatch):
    file, cache = source(), new_cache()
    with open(cache.get_file(file), "rb") as held:
        monkeypatch.setattr(store, "_boot_id", lambda: "another machine")
        assert use(new_cache(), file) not in (file, Path(held.name))
        assert os.fstat(held.fileno()).st_nlink == 1


def test_python_need_not_know_the_names_of_the_locks(new_cache, source, monkeypatch):
    for name in ("F_OFD_GETLK", "F_OFD_SETLK"):
        monkeypatch.delattr(fcntl, name, raising=False)
    use(new_cache(strict=True), source())
    assert copies(new_cache()) == ["a.bin"]
