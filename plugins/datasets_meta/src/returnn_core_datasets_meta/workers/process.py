"""One worker process, as its parent sees it."""

import itertools
import os
import signal
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_datasets_meta.workers.messages import GROUP_SIGNALS, Call, Channel, InputRequest, Kept, Reply

# Not multiprocessing's spawn, which runs the parent's main module again and forbids daemons to have children.
# Not loky, with which a call costs three times the CPU, and cannot ask its parent for input.
_BOOTSTRAP = (
    "import sys; descriptor, *sys.path[:] = sys.argv[1:]; del sys.argv[1:]; "
    "from returnn_core_datasets_meta.workers.child import main; main(int(descriptor))"
)
_EXIT_SECONDS = 5.0


class WorkerError(RuntimeError):
    """A worker has died, or code in it has raised an exception."""


class Remote:
    """An object that a worker keeps for as long as this handle lives."""

    def __init__(self, worker: "Worker", number: int) -> None:
        self.worker, self.number = worker, number

    def call(self, function: Callable[..., Any], *arguments: Any, answer: Callable[[], Any] | None = None) -> Any:
        """`function(the object, *arguments)`, run in the worker. `answer` serves its requests for input."""
        return self.worker.call(function, Kept(self.number), *arguments, answer=answer)

    def create(self, function: Callable[..., Any], *arguments: Any) -> "Remote":
        return self.worker.create(function, Kept(self.number), *arguments)


class Worker:
    """Runs one call at a time, for any thread. Functions go by name, so they have to be importable."""

    def __init__(self, name: str, quiet: Callable[[str], bool]) -> None:
        """`quiet` says whether to drop a line of the worker's log."""
        self.name, self._quiet = name, quiet
        self._socket, theirs = socket.socketpair()
        self._socket.setblocking(True)  # Whatever default timeout the config has set.
        theirs.setblocking(True)
        self._channel, self._lock, self._owner = Channel(self._socket), threading.Lock(), os.getpid()
        self._numbers, self._closed = itertools.count(), False
        self._forget: list[int] = []
        started: Future[subprocess.Popen[bytes]] = Future()
        self._watcher = threading.Thread(target=self._watch, args=[theirs, started], name="worker-watcher", daemon=True)
        self._watcher.start()
        self._process = started.result()

    def call(
        self,
        function: Callable[..., Any],
        *arguments: Any,
        answer: Callable[[], Any] | None = None,
        keep_as: int | None = None,
    ) -> Any:
        if os.getpid() != self._owner:
            raise UserError("A dataset with workers cannot be used after a fork. Open it again in the new process.")
        with self._lock:
            forget = [self._forget.pop() for _ in range(len(self._forget))]
            reply = self._exchange(Call(function, arguments, keep_as, forget), answer)
        for level, text in reply.log:
            if not self._quiet(text):
                log.log(level, "%s", text)
        if reply.failure is None:
            return reply.result
        if reply.failure.user_error:
            raise reply.failure.user_error(reply.failure.text)
        raise WorkerError(f"{self.name} failed:\n{reply.failure.text.rstrip()}")

    def create(self, function: Callable[..., Any], *arguments: Any) -> Remote:
        remote = Remote(self, next(self._numbers))
        weakref.finalize(remote, self._forget.append, remote.number)
        self.call(function, *arguments, keep_as=remote.number)
        return remote

    def ask_to_end(self) -> None:
        self._closed = True
        if os.getpid() == self._owner:
            with suppress(OSError):
                self._socket.shutdown(socket.SHUT_WR)

    def end(self, patience: float) -> None:
        """Wait, then kill: workers ignore SIGTERM."""
        if os.getpid() == self._owner:
            self._watcher.join(patience)
            self._process.kill()
            self._watcher.join(_EXIT_SECONDS)
            self._socket.close()

    def _exchange(self, call: Call, answer: Callable[[], Any] | None) -> Reply:
        try:
            self._channel.send(call)
            while isinstance(message := self._channel.receive(), InputRequest):
                self._channel.send(answer() if answer else None)
        except OSError:
            raise self._why_gone() from None
        except BaseException:
            self._process.kill()  # The next call would take this call's reply for its own.
            raise
        reply: Reply = message
        return reply

    def _why_gone(self) -> Exception:
        if self._closed:
            return UserError("The dataset is closed. Read its epochs before closing it.")
        self._watcher.join(_EXIT_SECONDS)
        status = self._process.returncode
        if status is None or status >= 0:
            return WorkerError(f"{self.name} ended unasked, with status {status}. Its last output may say why.")
        if -status == signal.SIGKILL:
            return WorkerError(f"{self.name} was killed by SIGKILL. The machine may be out of memory.")
        name = f"signal {-status}"
        with suppress(ValueError):
            name = signal.Signals(-status).name
        return WorkerError(f"{self.name} was killed by {name}. Its last output may say why.")

    def _watch(self, theirs: socket.socket, started: "Future[subprocess.Popen[bytes]]") -> None:
        """Linux kills the worker when the thread that started it ends, so this one lives as long as the worker."""
        signal.pthread_sigmask(signal.SIG_BLOCK, GROUP_SIGNALS)  # The worker inherits this until it can ignore them.
        command = [sys.executable, "-u", "-c", _BOOTSTRAP, str(theirs.fileno()), *map(str, sys.path)]
        try:
            with theirs:
                process = subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()])
        except Exception as error:
            started.set_exception(WorkerError(f"{self.name} could not be started: {error}"))
            return
        started.set_result(process)
        process.wait()
        with suppress(OSError):
            self._socket.shutdown(
                socket.SHUT_RDWR
            )  # Wakes the caller even if a fork of the worker holds the other end.
