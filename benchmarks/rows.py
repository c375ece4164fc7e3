"""What is shown: the rows of the table, each one figure of one case, with its targets."""

import attrs

from benchmarks.cases import BARE, IN_PROCESS, LHOTSE, LHOTSE_WORKERS, RETURNN, TENTH, TWO_WORKERS

SPEED = "× real time"  # The only unit in which more is better.


@attrs.frozen
class Row:
    title: str
    case: str
    figure: str
    unit: str
    peers: dict[str, float | None] = attrs.Factory(dict)  # By how much we mean to be ahead of each.
    at_most: float | None = None  # A target for our own figure.


def _bare(default: float | None, best: float | None) -> dict[str, float | None]:
    return {RETURNN: default, IN_PROCESS: best, BARE: None}


ROWS = [
    Row("Dense HDF, shuffled and padded epoch, CPU", "dense", "cpu", "s", {RETURNN: 4.5}),
    Row("Text HDF, shuffled and padded epoch, CPU", "text", "cpu", "s", {RETURNN: 14}),
    Row("Writing dense HDF, CPU per sequence", "write-dense", "cpu_per_seq", "µs", {RETURNN: 6}),
    Row("Writing text HDF, CPU per sequence", "write-text", "cpu_per_seq", "µs", {RETURNN: 40}),
    Row("Opening and ordering 1M sequences in one file, CPU", "order-one-file", "cpu", "s", {RETURNN: 8}),
    Row("The same in 200 files", "order-many-files", "cpu", "s", {RETURNN: 5}),
    Row("Opening an OggZip of 280k entries, CPU", "open-zip", "cpu", "s", {RETURNN: 3}),
    Row("Its added memory, at the peak", "open-zip", "growth", "MB", {RETURNN: 4}),
    Row("Vorbis to samples, one core, CPU", "audio-raw", "cpu_speed", SPEED, {RETURNN: 1.1, LHOTSE: None}),
    Row("Vorbis to log-mel, one core, CPU", "audio-mel", "cpu_speed", SPEED, {RETURNN: 1.5, LHOTSE: None}),
    Row(
        "The same on two cores, wall",
        "audio-mel-two-cores",
        "wall_speed",
        SPEED,
        {TWO_WORKERS: 1.7, LHOTSE_WORKERS: None},
    ),
    Row("Meta over OggZip and HDF, padded epoch, wall", "audio-meta", "wall", "s", {TWO_WORKERS: 1.3}),
    Row("Training step of a trivial model, wall", "step", "step", "ms", _bare(7, 2.2)),
    Row("Time to its first step, wall", "step", "first_step", "s", {RETURNN: 1.5, IN_PROCESS: 1.1}),
    Row("Memory of its process tree (PSS)", "step", "tree_memory", "MB", {RETURNN: 1.7, IN_PROCESS: 1}),
    Row("Training step of a BLSTM on the CPU, wall", "blstm-cpu", "step", "ms", _bare(None, None)),
    Row("Training step of a BLSTM on a GPU, wall", "blstm-cuda", "step", "ms", _bare(None, None)),
    Row("Training step of a small `rf` Conformer, CPU", "rf-conformer", "step", "ms", {RETURNN: 1.2}),
    Row("Decoding step of a tiny `rf` Transformer, CPU", "rf-decoder", "step", "ms", {RETURNN: 1.2}),
    Row("DistributeFiles with the cache, whole training, CPU", "distribute", "cpu", "s", {RETURNN: 5, IN_PROCESS: 3.5}),
    Row("The same, wall", "distribute", "wall", "s", {RETURNN: None, IN_PROCESS: None}),
    Row("Its stall between sub-epochs, wall", "distribute", "stall", "ms", {RETURNN: 10, IN_PROCESS: None}),
    Row("Copying 20 files into the cache, wall", "cache-copy", "wall", "s", {RETURNN: 1, "cp": None}),
    Row("Spoken digits, whole training, wall", "digits", "wall", "s", {RETURNN: 1.5, IN_PROCESS: None}),
    Row("Meta over 10M sequences, first batch, wall", "scale-meta", "wall", "s"),
    Row("The same, in permutations of that size", "scale-meta", "permutations", "×", at_most=30),
    Row("The same, per sequence", "scale-meta", "wall_per_seq", "µs", {TENTH: None}),
    Row("Its added memory per sequence", "scale-meta", "bytes_per_seq", "B", at_most=150),
    Row("The first batch where the two orders differ, wall", "scale-meta-shuffled", "wall", "s"),
    Row("The same, in permutations of that size", "scale-meta-shuffled", "permutations", "×"),
    Row("Its added memory per sequence", "scale-meta-shuffled", "bytes_per_seq", "B"),
    Row("Epoch of 5M text sequences, CPU per sequence", "scale-epoch", "cpu_per_seq", "µs", {TENTH: None}),
    Row("Its added memory per sequence", "scale-epoch", "bytes_per_seq", "B", {TENTH: None}),
    Row("Epoch of 5,000 HDF files with 256 descriptors, CPU", "scale-files", "cpu", "s"),
    Row("Memory in sub-epochs 41 to 50, against 1 to 10", "scale-sub-epochs", "memory_ratio", "×", at_most=1.1),
]
