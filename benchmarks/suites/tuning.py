"""What each tuning in the core's `_data/tuning.py` gains. One that gains nothing here should go."""

from benchmarks.definitions import SPEED, Case, Corpus, Row, Side, ours
from benchmarks.processes import module

WITHOUT = "without the tuning"

CORPORA: dict[str, Corpus] = {}


def _with_and_without(workload: str, tuning: str) -> dict[str, Side]:
    return ours(workload) | {WITHOUT: Side("ours", module("tunings"), {"workload": workload, "without": tuning})}


CASES = {
    "tuning-threads": Case(_with_and_without("hdf_epoch", "paced_map"), ["text"], {"batch_size": 1000, "max_seqs": 32}),
    "tuning-allocator": Case(_with_and_without("audio_epoch", "reuse_freed_memory"), ["audio"], {"kind": "mel"}, 1),
    "tuning-cycles": Case(_with_and_without("sub_epochs", "loosen"), ["million-parts"]),
}

ROWS = [
    Row("Threads only where they pay: text HDF in small batches, CPU", "tuning-threads", "cpu", "s", [WITHOUT]),
    Row("Reusing freed memory: Vorbis to log-mel, one core, CPU", "tuning-allocator", "cpu_speed", SPEED, [WITHOUT]),
    Row("Freeing closed datasets at once: growth over 50 sub-epochs", "tuning-cycles", "memory_ratio", "×", [WITHOUT]),
]
