"""A thread in each rank that keeps in touch with the others, whatever the main thread is stuck in.

It ends all ranks when one fails, and carries a rank's call for a meeting. Twice a second each rank sends a sign to
the leader and gets the news back, on a process group of their own.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress
from typing import Any, NamedTuple

import torch.distributed as dist

from returnn_core import UserError
from returnn_core.kit import log

_PAUSE_SECONDS = 0.5
_GRACE_SECONDS = 1.0  # The rank that failed exits first, so that the launcher names it.
_LONGEST_CAUSE = 3000
ON_ITS_OWN = "works on its own"


class _Sign(NamedTuple):
    activity: str
    call: int
    finished: bool
    failure: str | None


class _News(NamedTuple):
    activities: list[str]
    call: int
    finished: bool
    causes: dict[int, str]  # By rank, in the order of their arrival. If there is any, the run ends.


class Watch:
    def __init__(self, group: Any) -> None:
        self.activity = ON_ITS_OWN
        self.latest_call = 0  # The number of the last meeting that a rank has called for.
        self._group, self._rank, self._size = group, dist.get_rank(), dist.get_world_size()
        self._hosts: list[Any] = [None] * self._size
        dist.all_gather_object(self._hosts, socket.gethostname(), group)
        self._own_call, self._finished = 0, False
        self._failure: str | None = None
        self._activities, self._ending = [ON_ITS_OWN] * self._size, threading.Event()
        self._failures: dict[int, str] = {}
        self._losses: dict[int, str] = {}
        self._thread = threading.Thread(target=self._keep_in_touch, name="rank-watch", daemon=True)
        self._thread.start()

    def call_for(self, meeting: int) -> None:
        self._own_call = meeting

    def describe(self) -> str:
        ranks: dict[str, list[str]] = {}
        for rank, activity in enumerate(self._activities):
            ranks.setdefault(self.activity if rank == self._rank else activity, []).append(str(rank))
        return " ".join(f"Rank {', '.join(numbers)}: {activity}." for activity, numbers in ranks.items())

    def finish(self) -> None:
        """Returns when all ranks have finished."""
        self._finished = True
        self._ending.set()
        self._thread.join()

    def fail(self, error: BaseException) -> None:
        """Tells the others. Returns only if `error` is a cause, and no mere consequence of another rank's end."""
        text = str(error) if isinstance(error, UserError) else f"{type(error).__name__}: {error}"
        self._failure = f"{self._name(self._rank)} failed: {text[:_LONGEST_CAUSE]}"
        self._ending.set()
        self._thread.join()

    def _keep_in_touch(self) -> None:
        while True:
            self._ending.wait(_PAUSE_SECONDS)
            sign = _Sign(self.activity, self._own_call, self._finished, self._failure)
            news = self._ask_leader(sign) if self._rank else self._spread_news(sign)
            self._activities, self.latest_call = news.activities, news.call
            if news.causes:
                self._end(news.causes)
            if news.causes or news.finished:
                return

    def _ask_leader(self, sign: _Sign) -> _News:
        try:
            self._send(sign, 0)
            news: _News = self._receive(0)
        except RuntimeError:
            return _News(self._activities, 0, False, {0: self._lost(0)})
        return news

    def _spread_news(self, own: _Sign) -> _News:
        # Trouble is announced one round later, by when ranks that fail in the same step have all said so.
        is_known, signs = bool(self._losses or self._failures), {0: own}
        for rank in set(range(1, self._size)) - self._losses.keys():
            try:
                signs[rank] = self._receive(rank)
            except RuntimeError:
                self._losses[rank] = self._lost(rank)
        self._failures.update({rank: sign.failure for rank, sign in signs.items() if sign.failure})
        news = _News(
            [signs[rank].activity if rank in signs else "is gone" for rank in range(self._size)],
            max(sign.call for sign in signs.values()),
            not self._losses and all(sign.finished for sign in signs.values()),
            (self._losses or self._failures) if is_known else {},  # A lost rank makes the others' collectives fail.
        )
        for rank in signs.keys() - {0}:
            with suppress(RuntimeError):  # The next round finds it.
                self._send(news, rank)
        return news

    def _end(self, causes: dict[int, str]) -> None:
        if self._rank in causes and self._failure:
            first = next(iter(causes))
            if first != self._rank:
                log.error("%s", causes[first])
            return
        log.error("%s\nRank %d ends too. The last save is intact.", "\n".join(causes.values()), self._rank)
        with suppress(OSError, ValueError):
            sys.stdout.flush()
        time.sleep(_GRACE_SECONDS)
        os._exit(1)  # The main thread may be in a collective that never returns.

    def _lost(self, rank: int) -> str:
        return (
            f"{self._name(rank)} is gone without a word: it was killed, has crashed, or cannot be reached. "
            "Look into its log, and into that of its machine for a lack of memory."
        )

    def _name(self, rank: int) -> str:
        return f"Rank {rank} on {self._hosts[rank]}"

    def _send(self, value: Any, rank: int) -> None:
        dist.send_object_list([value], rank, self._group)

    def _receive(self, rank: int) -> Any:
        box = [None]
        dist.recv_object_list(box, rank, self._group)
        return box[0]
