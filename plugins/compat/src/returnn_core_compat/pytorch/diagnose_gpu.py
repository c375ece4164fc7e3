"""`returnn.torch.util.diagnose_gpu`."""

import faulthandler
import gc
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from returnn_core_compat.util.formatting import human_bytes_size


def garbage_collect() -> None:
    """Runs Python's collector. Once CUDA has started, it also empties its cache and prints what stays in use."""
    import torch

    gc.collect()
    if not torch.cuda.is_initialized():
        return
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    allocated = human_bytes_size(torch.cuda.memory_allocated())
    reserved = human_bytes_size(torch.cuda.memory_reserved())
    print(f"CUDA memory after garbage collection: {allocated} allocated, {reserved} reserved")


@contextmanager
def timeout(info: str, *, seconds: float = 30) -> Iterator[None]:
    """Ends the process with all stacks printed if the block takes longer, even where a driver call holds the GIL."""
    print(f"{info}: waiting up to {seconds} s", file=sys.stderr)
    faulthandler.dump_traceback_later(seconds, exit=True, file=2)
    try:
        yield
    finally:
        faulthandler.cancel_dump_traceback_later()
