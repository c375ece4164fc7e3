"""The global random generators of Python, NumPy and torch, which users' callbacks may seed or draw from."""

import random
import sys
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

import numpy as np

_ONE_AT_A_TIME = threading.RLock()


def seed_generators(seed: int) -> None:
    random.seed(seed)
    np.random.seed(seed)
    if "torch" in sys.modules:
        sys.modules["torch"].default_generator.manual_seed(seed)


@contextmanager
def own_generators(seed: int) -> Iterator[None]:
    """In the block, the global generators start from `seed`. Afterwards they go on as if it had not run.

    Only the main thread can do that: in another, restoring would undo the draws of a training step. There, blocks
    merely wait for each other.
    """
    if threading.current_thread() is not threading.main_thread():
        with _ONE_AT_A_TIME:
            yield
        return
    with ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state(legacy=False))
        if "torch" in sys.modules:
            torch = sys.modules["torch"]
            devices = [torch.cuda.current_device()] if torch.cuda.is_initialized() else []
            restore.enter_context(torch.random.fork_rng(devices))
        seed_generators(seed)
        yield
