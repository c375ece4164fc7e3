"""The other processes of test_processes.py."""

import os
import random
import signal
from pathlib import Path

from returnn_core import CachedFile
from returnn_core_cache import FileCache


def _signal_in_mid_copy(number, after_blocks):
    real, blocks = os.sendfile, []

    def sendfile(target, source, offset, _count):
        blocks.append(None)
        if len(blocks) == after_blocks:
            os.kill(os.getpid(), number)
        return real(target, source, offset, 4096)

    os.sendfile = sendfile
    return lambda: number and len(blocks) < after_blocks


def get_and_wait(options, file, pipe, signal_number=0):
    _signal_in_mid_copy(signal_number, 2)
    pipe.send(FileCache(**options).get_file(file))
    pipe.recv()


def get_fork_and_die(options, file, pipe):
    FileCache(**options).get_file(file)
    if os.fork():
        os.kill(os.getpid(), signal.SIGKILL)
    pipe.send("forked")
    pipe.recv()
    os._exit(0)


def read_many(options, files, seed, start, pipe, signal_number):
    """Sends how many of its reads came from a copy. A wrong byte or an evicted file ends it with an error."""
    signal_is_due = _signal_in_mid_copy(signal_number, 5)
    cache, generator, cached, rounds = FileCache(**options), random.Random(seed), 0, 0
    start.wait()
    while rounds < 40 or signal_is_due():
        file, other = generator.sample(files, 2)
        with cache.hold(CachedFile(file)) as path:
            assert Path(path).read_bytes() == Path(file).read_bytes()
            with cache.hold(CachedFile(other)):
                cache.cleanup()
            assert Path(path).read_bytes() == Path(file).read_bytes()
        cached, rounds = cached + (path != file), rounds + 1
    pipe.send(cached)
