"""What a loader has to know of Lightning to lose no batch. Lightning has no hook for it, so the call stack tells.

Lightning keeps the first epoch's `len` for all epochs, and would cut longer ones short. So it gets no `len`. Without
one it fetches a batch ahead, and it fetches the first before it says which epoch it wants.
"""

import sys
import traceback
from typing import Any

_PACKAGES = ("lightning", "lightning_fabric", "pytorch_lightning")


def is_asked_by_lightning() -> bool:
    """Whether Lightning has called the function that calls this."""
    module = sys._getframe(2).f_globals.get("__name__", "")
    return module.partition(".")[0] in _PACKAGES


class Prefetcher:
    """The part of Lightning's trainer that fetches a batch ahead, if that is what asks for a batch at this moment."""

    def __init__(self) -> None:
        self.waiting: list[Any] = []  # The batches that have left the loader, but have not had their step.
        self.early_fetcher: Any = None  # Set while the trainer has yet to name the epoch.
        fetcher = None
        for frame, _ in traceback.walk_stack(sys._getframe(1)):
            if frame.f_code.co_qualname == "_PrefetchDataFetcher.__iter__":
                fetcher = frame.f_locals["self"]
                self.waiting = fetcher.batches  # The list itself, which outlasts the end of `fit`.
            elif frame.f_code.co_qualname == "_FitLoop.setup_data":
                self.early_fetcher = fetcher
