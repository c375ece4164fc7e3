import os
import time
from pathlib import Path

from returnn_core import CachedFile


def use(cache, source):
    """Get a file, check it and release it."""
    with cache.hold(CachedFile(str(source))) as path:
        assert Path(path).read_bytes() == Path(source).read_bytes()
    return Path(path)


def copies(cache):
    return sorted(path.name for path in Path(cache.cache_directory).glob("*/*/data/*"))


def entries(cache):
    return [path for path in Path(cache.cache_directory).glob("*/*") if path.is_dir()]


def info_file(copy):
    return Path(copy).parent.parent / "info.json"


def age(path, days):
    os.utime(path, (time.time() - days * 86400,) * 2)


def scan_stamp(cache):
    return next(Path(cache.cache_directory).glob("*/last-scan"))


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.005)


def before_each_block(monkeypatch, action):
    """Calls `action(number)` whenever a copy is about to move a block."""
    real, calls = os.sendfile, []

    def sendfile(*arguments):
        calls.append(None)
        action(len(calls))
        return real(*arguments)

    monkeypatch.setattr(os, "sendfile", sendfile)
    return calls
