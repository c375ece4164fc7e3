"""A child process that writes to a pipe, and that ends with its parent."""

import os
import select
import shlex
import shutil
import signal
import subprocess
import sys
import tempfile
import weakref
from contextlib import suppress
from pathlib import Path
from typing import Self

from returnn_core import UserError
from returnn_core.kit import log

_GUARD = Path(__file__).with_name("guard.py")
_POLL_SECONDS = 0.25
_READ_BYTES = 1 << 20
_SEE_LOG = "Look for the cause in its output and its log file."


class Child:
    """Build the command with `folder` and `pipe_end`, then `start` it, all within a `with` block.

    `timeout` is how many seconds a read may wait without getting anything.
    """

    def __init__(self, timeout: float) -> None:
        self._timeout = timeout
        self.folder = tempfile.mkdtemp(prefix="returnn-core-rasr-")  # For files that the command names.
        self._processes: list[subprocess.Popen[bytes]] = []  # The guard, then the program.
        # May be called from any thread and any number of times. It also runs when the interpreter exits.
        self.kill = weakref.finalize(self, _kill, os.getpid(), self._processes, self.folder)
        read_end, self.pipe_end = os.pipe()
        self._reader = os.fdopen(read_end, "rb", buffering=0)
        self._writer = os.fdopen(self.pipe_end, "wb", buffering=0)
        self._poll = select.poll()
        self._poll.register(self._reader, select.POLLIN)

    def start(self, command: list[str]) -> None:
        self._command = shlex.join(command)
        log.debug("Starting %s", self._command)
        guard = subprocess.Popen(
            [sys.executable, "-I", "-S", _GUARD, str(os.getpid()), self.folder],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            process_group=0,
        )
        self._processes.append(guard)
        try:
            self._program = subprocess.Popen(
                command, stdin=subprocess.DEVNULL, pass_fds=[self.pipe_end], process_group=guard.pid
            )
        except OSError as error:
            raise self.error(
                f"cannot be started: {error.strerror}. Set sprintTrainerExecPath to an executable file; "
                "PATH is not searched."
            ) from None
        self._processes.append(self._program)
        self._writer.close()

    def read(self, size: int) -> bytearray:
        """Exactly `size` bytes. The array grows with what arrives, so a wrong size takes no memory."""
        received = bytearray()
        while len(received) < size:
            block = self._reader.read(min(size - len(received), _READ_BYTES)) if self._wait_for_data() else b""
            if not block:
                raise self.error(f"{_ending(self._wait())} before it had finished. {_SEE_LOG}")
            received += block
        return received

    def finish(self) -> None:
        """Wait for the program's own end, which has to be a success."""
        status = self._wait()
        if status != 0:
            raise self.error(f"{_ending(status)} after its last segment. {_SEE_LOG}")

    def error(self, fault: str) -> UserError:
        return UserError(f"RASR {fault} The command was: {self._command}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.kill()
        self._reader.close()
        self._writer.close()

    def _wait_for_data(self) -> bool:
        """False if the program has ended, while something that it started keeps the pipe open."""
        # Counting polls, and not the clock, spares a job that was suspended.
        waited = 0.0
        while not self._poll.poll(_POLL_SECONDS * 1000):
            if self._program.poll() is not None:
                return bool(self._poll.poll(0))
            waited += _POLL_SECONDS
            if waited >= self._timeout:
                raise self._hangs()
        return True

    def _wait(self) -> int:
        try:
            return self._program.wait(self._timeout)
        except subprocess.TimeoutExpired:
            raise self._hangs() from None

    def _hangs(self) -> UserError:
        return self.error(
            f"was still running, but had sent nothing for {self._timeout:g} seconds, so it was killed. "
            "Check its log file. If it is only slow, raise the option 'timeout'."
        )


def _ending(status: int) -> str:
    if status >= 0:
        return f"ended with exit status {status}"
    return f"was killed by signal {-status} ({signal.strsignal(-status)})"


def _kill(owner: int, processes: list[subprocess.Popen[bytes]], folder: str) -> None:
    if os.getpid() != owner:  # A fork has a copy of the object, but the child is not its own.
        return
    if processes:
        with suppress(ProcessLookupError):
            os.killpg(processes[0].pid, signal.SIGKILL)
    for process in processes:
        process.kill()  # In case that it has left the group.
        process.wait()
    shutil.rmtree(folder, ignore_errors=True)
