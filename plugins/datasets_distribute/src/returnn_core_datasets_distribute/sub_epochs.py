"""The life of sub-epochs: opened ahead in the background, kept while wanted or being read, then closed."""

import atexit
import os
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Epoch, IndexedEpoch, log
from returnn_core_datasets_distribute.holding import NotNowError

# Opens the sub-dataset of an epoch and plans it. The event is given when that is done ahead, and asks to give up.
Opener = Callable[[int, threading.Event | None], Epoch]

_STOP_SECONDS = 2.0  # A thread that is stuck on a file server is left behind, and tidies up when it returns.
_REPORT_SECONDS = 30.0
_WARM_UP_SEQS = 64


class _SubEpoch:
    def __init__(self, number: int, opener: Opener) -> None:
        self.number, self._opener = number, opener
        self.thread: threading.Thread | None = None
        self._retired = threading.Event()
        self._opening, self._counting = threading.Lock(), threading.RLock()
        self._users = 0
        self._epoch: Epoch | None = None
        self._error: BaseException | None = None

    @property
    def is_put_off(self) -> bool:
        """Nobody is opening it, and nobody has."""
        return not self._users and self._epoch is None and self._error is None

    def open_ahead(self, after: "_SubEpoch") -> None:
        self.enter()
        self.thread = threading.Thread(target=self._work, args=[after], name="sub-epoch-opener", daemon=True)
        _working.add(self)
        self.thread.start()

    def _work(self, earlier: "_SubEpoch") -> None:
        try:
            # The nearer epoch gets the cache's room first. If that was too little, this one would only evict its files.
            while earlier.thread and earlier.thread.is_alive() and not self._retired.is_set():
                earlier.thread.join(0.05)
            wanted = not self._retired.is_set() and (earlier._retired.is_set() or not earlier.is_put_off)
            if wanted:
                with suppress(NotNowError):
                    self._epoch = self._opener(self.number, self._retired)
                    self._warm_up(self._epoch)
        except BaseException as error:
            self._error = error
        finally:
            self.leave()
            _working.discard(self)

    def _warm_up(self, epoch: Epoch) -> None:
        """Readers load a file's index at its first read. Only data of known lengths is tried, as that is cheap."""
        with suppress(Exception):  # The real read meets the same fault, and knows whether to skip it.
            if isinstance(epoch, IndexedEpoch) and epoch.lengths().keys() == epoch.dataset.streams.keys():
                for position in range(min(len(epoch), _WARM_UP_SEQS)):
                    if not self._retired.is_set():
                        epoch.read(np.array([position]))

    def opened(self) -> Epoch:
        with self._opening:
            while self.thread and self.thread.is_alive():
                self.thread.join(_REPORT_SECONDS)
                if self.thread.is_alive():
                    log.info("Still waiting for the files of epoch %d.", self.number)
            error, self._error = self._error, None  # Asking once more tries once more.
            if error:
                raise error
            if self._epoch is None:
                self._epoch = self._opener(self.number, None)
            return self._epoch

    def enter(self) -> None:
        with self._counting:
            self._users += 1

    def leave(self) -> None:
        with self._counting:
            self._users -= 1
            if self._users or self._epoch is None or not self._retired.is_set():
                return
            epoch, self._epoch = self._epoch, None
        epoch.dataset.close()

    def retire(self) -> None:
        """Close it now, or when its last user leaves."""
        self.enter()
        self._retired.set()
        self.leave()


def _retire(sub_epochs: Iterable[_SubEpoch]) -> None:
    retiring = list(sub_epochs)
    for sub_epoch in retiring:
        sub_epoch.retire()
    deadline = time.monotonic() + _STOP_SECONDS
    for sub_epoch in retiring:
        if sub_epoch.thread:
            sub_epoch.thread.join(max(deadline - time.monotonic(), 0))


# At exit the interpreter would freeze these threads wherever they are, with half a copy or a library's lock in hand.
_working: set[_SubEpoch] = set()
atexit.register(_retire, _working)


class SubEpochs:
    def __init__(self, opener: Opener, ahead: int) -> None:
        self._opener, self._ahead = opener, ahead
        self._kept: dict[int, _SubEpoch] = {}
        self._lock = threading.Lock()
        self._pid, self._closed = os.getpid(), False

    def move_to(self, number: int) -> Epoch:
        """Make `number` the current epoch: release the others, open it, and start on those after it."""
        wanted = range(number, number + self._ahead + 1)
        _retire(self._take_out(but=wanted))
        with self.use(number) as epoch, self._lock:
            for later in wanted[1:]:
                if later - 1 in self._kept and self._get(later).is_put_off:
                    self._kept[later].open_ahead(after=self._kept[later - 1])
            return epoch

    @contextmanager
    def use(self, number: int) -> Iterator[Epoch]:
        """The sub-dataset's epoch, open throughout the block. One that was released is opened again."""
        self._forget_after_fork()
        with self._lock:
            if self._closed:
                raise UserError("The dataset is closed. Read its epochs before closing it.")
            sub_epoch = self._get(number)
            sub_epoch.enter()
        try:
            yield sub_epoch.opened()
        finally:
            sub_epoch.leave()

    def close(self) -> None:
        self._closed = True
        _retire(self._take_out(but=range(0)))

    def _get(self, number: int) -> _SubEpoch:
        if number not in self._kept:
            self._kept[number] = _SubEpoch(number, self._opener)
        return self._kept[number]

    def _take_out(self, but: range) -> list[_SubEpoch]:
        self._forget_after_fork()
        with self._lock:
            return [self._kept.pop(number) for number in list(self._kept) if number not in but]

    def _forget_after_fork(self) -> None:
        """The threads, and what they opened, are the parent's."""
        if self._pid != os.getpid():
            self._kept, self._lock, self._pid = {}, threading.Lock(), os.getpid()
