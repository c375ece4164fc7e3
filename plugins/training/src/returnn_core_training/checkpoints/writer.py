"""The order in which a training's writes reach the disk."""

from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor


class Writer:
    """Runs writes one after the other: at once, or on a thread after `start_thread`.

    A write that fails cancels all later ones, so none of them needs to check that the earlier ones are on the disk.
    """

    def __init__(self) -> None:
        self._thread: ThreadPoolExecutor | None = None
        self._pending: deque[Future[None]] = deque()
        self._has_failed = False

    def start_thread(self) -> None:
        self._thread = ThreadPoolExecutor(1, "checkpoint-writer")

    def submit(self, write: Callable[[], object]) -> None:
        if self._thread is None:
            write()
            return
        self.raise_failure()
        self._pending.append(self._thread.submit(self._run, write))

    def raise_failure(self) -> None:
        """Raises the error of a write that has failed by now, once. Does not wait."""
        while self._pending and self._pending[0].done():
            self._pending.popleft().result()

    def wait(self) -> None:
        """Returns when all is on the disk, or raises the error of the write that has failed."""
        while self._pending:
            self._pending.popleft().result()

    def close(self) -> None:
        """Waits, and ends the thread."""
        if self._thread is not None:
            self._thread.shutdown()
            self._thread = None
        self.wait()

    def _run(self, write: Callable[[], object]) -> None:
        if self._has_failed:
            return
        try:
            write()
        except BaseException:
            self._has_failed = True
            raise
