"""One training at a time for each set of output files. The kernel frees the lock however its holder dies.

The lock file names its holder, is gone after a run, and is not held by processes that the user's code forks.
"""

import fcntl
import os
import re
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, suppress

from returnn_core import UserError
from returnn_core.kit import log

_held: set[int] = set()


def _close_inherited() -> None:
    """A forked child must not keep the lock alive."""
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_close_inherited)


def checkpoint_lock(prefix: str) -> AbstractContextManager[None]:
    """Locks the whole directory of the checkpoints, whatever their names. Raises a UserError if another run has it."""
    folder = os.path.dirname(prefix) or os.getcwd()
    return _holding(os.path.join(folder, ".returnn-core.lock"), f"the checkpoints in {folder}")


def output_lock(output: str) -> AbstractContextManager[None]:
    """Locks one file, which need not exist yet. Raises a UserError if another run has it."""
    folder, name = os.path.split(output)
    return _holding(os.path.join(folder, f".{name}.lock"), output)


@contextmanager
def _holding(path: str, output: str) -> Iterator[None]:
    """Holds the lock file `path`, whose directory is created."""
    path = os.path.abspath(path)
    folder = os.path.dirname(path)
    try:
        os.makedirs(folder, exist_ok=True)
        descriptor = _acquire(path, output)
    except OSError as error:
        raise UserError(f"Cannot write to {folder}: {error.strerror}. Choose another place for {output}.") from None
    _held.add(descriptor)
    try:
        with suppress(OSError):  # A full disk is reported where it matters.
            _warn_of_other_host(_holder(descriptor), output)
            os.ftruncate(descriptor, 0)
            os.pwrite(descriptor, f"process {os.getpid()} on {socket.gethostname()}, since {time.ctime()}".encode(), 0)
        yield
    finally:
        if descriptor in _held:
            with suppress(OSError):
                os.unlink(path)
            _held.remove(descriptor)
            os.close(descriptor)


def _holder(descriptor: int) -> str:
    return os.pread(descriptor, 400, 0).decode(errors="replace")


def _warn_of_other_host(holder: str, output: str) -> None:
    """With Lustre's `localflock` or NFS's `nolock`, a lock is granted although another machine holds it."""
    named = re.match(r"process \d+ on (.*), since ", holder)
    if named and named[1] != socket.gethostname():
        log.warning(
            "The last run to write %s has not removed its lock: %s. That is harmless if it was killed. "
            "If it still runs, this file system's locks hold on one machine only: stop one of the two runs.",
            output,
            holder,
        )


def _acquire(path: str, output: str) -> int:
    while True:
        descriptor = os.open(path, os.O_RDWR | os.O_CREAT, 0o666)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            holder = _holder(descriptor) or "a process that is just starting"
            os.close(descriptor)
            raise UserError(
                f"Another run is writing {output}: {holder}. Wait for it, stop it, or choose another place."
            ) from None
        except OSError as error:
            log.warning("Cannot lock %s (%s), so a second run on these files would go unnoticed.", path, error.strerror)
            return descriptor
        with suppress(FileNotFoundError):  # The last holder may have removed the file between our open and our lock.
            if os.path.samestat(os.fstat(descriptor), os.stat(path)):
                return descriptor
        os.close(descriptor)
