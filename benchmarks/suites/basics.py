"""HDF files, audio archives, the training loop, and the growth of their cost with the corpus."""

from benchmarks.definitions import IN_PROCESS, RETURNN, SPEED, Case, Corpus, Row, Side, both, ours, trainings
from benchmarks.processes import ROOT, module

DIGITS_CONFIG = ROOT / "examples" / "spoken_digits" / "ctc.config"

TWO_WORKERS = "RETURNN, MultiProcDataset(2)"
LHOTSE = "Lhotse"
LHOTSE_WORKERS = "Lhotse, 2 workers"
BARE = "bare torch loop"
TENTH = "a tenth of the size"

CORPORA = {
    "dense": Corpus("make_hdf", 20_000, 1, {"kind": "dense"}),
    "dense-parts": Corpus("make_hdf", 20_000, 40, {"kind": "dense"}),
    "dense-few": Corpus("make_hdf", 200, 1, {"kind": "dense"}),
    "text-tenfold": Corpus("make_hdf", 5_000_000, 20, {"kind": "text", "bulk": True}),
    "text": Corpus("make_hdf", 500_000, 1, {"kind": "text"}),
    "small": Corpus("make_hdf", 12_000, 1, {"kind": "small"}),
    "million": Corpus("make_hdf", 1_000_000, 1, {"kind": "text", "bulk": True}),
    "million-parts": Corpus("make_hdf", 1_000_000, 200, {"kind": "text", "bulk": True}),
    "many-files": Corpus("make_hdf", 20_000, 5000, {"kind": "text", "bulk": True}, scales_by_files=True),
    "huge": Corpus("make_hdf", 10_000_000, 20, {"kind": "text"}, by_returnn=False),
    "huge-aligned": Corpus("make_hdf", 10_000_000, 20, {"kind": "short"}, by_returnn=False),
    "huge-shuffled": Corpus("make_hdf", 10_000_000, 20, {"kind": "short", "shuffled": True}, by_returnn=False),
    "audio": Corpus("make_audio", 1000),
    "audio-index": Corpus("make_audio", 280_000, 1, {"index_only": True}),
}


def _with_tenth(workload: str) -> dict[str, Side]:
    return ours(workload) | {TENTH: Side("ours", module(workload), {"files": 2}, same_data=False)}


_TEXT_BATCHES = {"batch_size": 10_000, "max_seqs": 200}
_ONE_CORE_AUDIO = both("audio_epoch") | {LHOTSE: Side("peers", module("lhotse_epoch"))}
_TWO_CORE_AUDIO = ours("audio_epoch") | {TWO_WORKERS: Side("returnn", module("audio_epoch"), {"workers": 2})}
_LHOTSE_WORKERS = {LHOTSE_WORKERS: Side("peers", module("lhotse_epoch"), {"workers": 2})}
_STEPS = trainings() | {BARE: Side("ours", module("bare_loop"))}
_TRIVIAL = {"model": "trivial", "kind": "small", "batch_size": 1000, "max_seqs": 4}
_BLSTM = {"model": "blstm", "kind": "dense", "batch_size": 4000, "max_seqs": 200}
_DISTRIBUTED = {"model": "trivial", "kind": "dense", "batch_size": 20_000, "max_seqs": 200, "sub_epochs": 5}

CASES = {
    "dense": Case(both("hdf_epoch"), ["dense"], {"batch_size": 20_000}),
    "text": Case(both("hdf_epoch"), ["text"], _TEXT_BATCHES),
    "write-dense": Case(both("hdf_write"), [], {"kind": "dense", "seqs": 4000}),
    "write-text": Case(both("hdf_write"), [], {"kind": "text", "seqs": 10_000}),
    "order-one-file": Case(both("opening"), ["million"]),
    "order-many-files": Case(both("opening"), ["million-parts"]),
    "open-zip": Case(both("opening"), ["audio-index"], {"audio": True}),
    "audio-raw": Case(_ONE_CORE_AUDIO, ["audio"], {"kind": "raw"}, cores=1),
    "audio-mel": Case(_ONE_CORE_AUDIO, ["audio"], {"kind": "mel"}, cores=1),
    "audio-mel-two-cores": Case(_TWO_CORE_AUDIO | _LHOTSE_WORKERS, ["audio"], {"kind": "mel"}),
    "audio-meta": Case(_TWO_CORE_AUDIO, ["audio"], {"kind": "joined"}),
    "step": Case(_STEPS, ["small"], _TRIVIAL),
    "blstm-cpu": Case(_STEPS, ["dense-few"], _BLSTM),
    "blstm-cuda": Case(_STEPS, ["dense"], _BLSTM | {"device": "cuda"}, needs="cuda"),
    "rf-conformer": Case(both("script"), [], {"script": "rf_conformer_step.py", "count": 30}),
    "rf-decoder": Case(both("script"), [], {"script": "rf_decoder_step.py", "count": 20}),
    "distribute": Case(trainings(), ["dense-parts"], _DISTRIBUTED, gigabytes=2.5),
    "cache-copy": Case(
        both("cache_copy") | {"cp": Side("ours", module("cache_copy"), {"with_cp": True})},
        ["dense-parts"],
        gigabytes=1.2,
    ),
    "digits": Case(trainings(DIGITS_CONFIG), needs="digits"),
    "scale-meta": Case(_with_tenth("first_batch"), ["huge", "huge-aligned"], gigabytes=1.5),
    "scale-meta-shuffled": Case(ours("first_batch"), ["huge", "huge-shuffled"], gigabytes=1.5),
    "scale-epoch": Case(_with_tenth("hdf_epoch"), ["text-tenfold"], _TEXT_BATCHES),
    "scale-files": Case(ours("hdf_epoch"), ["many-files"], _TEXT_BATCHES | {"open_files": 256}),
    "scale-sub-epochs": Case(ours("sub_epochs"), ["million-parts"]),
}

ROWS = [
    Row("Dense HDF, shuffled and padded epoch, CPU", "dense", "cpu", "s", [RETURNN]),
    Row("Text HDF, shuffled and padded epoch, CPU", "text", "cpu", "s", [RETURNN]),
    Row("Writing dense HDF, CPU per sequence", "write-dense", "cpu_per_seq", "µs", [RETURNN]),
    Row("Writing text HDF, CPU per sequence", "write-text", "cpu_per_seq", "µs", [RETURNN]),
    Row("Opening and ordering 1M sequences in one file, CPU", "order-one-file", "cpu", "s", [RETURNN]),
    Row("The same in 200 files", "order-many-files", "cpu", "s", [RETURNN]),
    Row("Opening an OggZip of 280k entries, CPU", "open-zip", "cpu", "s", [RETURNN]),
    Row("Its added memory, at the peak", "open-zip", "growth", "MB", [RETURNN]),
    Row("Vorbis to samples, one core, CPU", "audio-raw", "cpu_speed", SPEED, [RETURNN, LHOTSE]),
    Row("Vorbis to log-mel, one core, CPU", "audio-mel", "cpu_speed", SPEED, [RETURNN, LHOTSE]),
    Row(
        "The same on two cores, wall",
        "audio-mel-two-cores",
        "wall_speed",
        SPEED,
        [TWO_WORKERS, LHOTSE_WORKERS],
    ),
    Row("Meta over OggZip and HDF, padded epoch, wall", "audio-meta", "wall", "s", [TWO_WORKERS]),
    Row("Training step of a trivial model, wall", "step", "step", "ms", [RETURNN, IN_PROCESS, BARE]),
    Row("Time to its first step, wall", "step", "first_step", "s", [RETURNN, IN_PROCESS]),
    Row("Memory of its process tree (PSS)", "step", "tree_memory", "MB", [RETURNN, IN_PROCESS]),
    Row("Training step of a BLSTM on the CPU, wall", "blstm-cpu", "step", "ms", [RETURNN, IN_PROCESS, BARE]),
    Row("Training step of a BLSTM on a GPU, wall", "blstm-cuda", "step", "ms", [RETURNN, IN_PROCESS, BARE]),
    Row("Training step of a small `rf` Conformer, CPU", "rf-conformer", "step", "ms", [RETURNN]),
    Row("Decoding step of a tiny `rf` Transformer, CPU", "rf-decoder", "step", "ms", [RETURNN]),
    Row("DistributeFiles with the cache, whole training, CPU", "distribute", "cpu", "s", [RETURNN, IN_PROCESS]),
    Row("The same, wall", "distribute", "wall", "s", [RETURNN, IN_PROCESS]),
    Row("Its stall between sub-epochs, wall", "distribute", "stall", "ms", [RETURNN, IN_PROCESS]),
    Row("Copying 20 files into the cache, wall", "cache-copy", "wall", "s", [RETURNN, "cp"]),
    Row("Spoken digits, whole training, wall", "digits", "wall", "s", [RETURNN, IN_PROCESS]),
    Row("Meta over 10M sequences, first batch, wall", "scale-meta", "wall", "s"),
    Row("The same, in permutations of that size", "scale-meta", "permutations", "×"),
    Row("The same, per sequence", "scale-meta", "wall_per_seq", "µs", [TENTH]),
    Row("Its added memory per sequence", "scale-meta", "bytes_per_seq", "B"),
    Row("The first batch where the two orders differ, wall", "scale-meta-shuffled", "wall", "s"),
    Row("The same, in permutations of that size", "scale-meta-shuffled", "permutations", "×"),
    Row("Its added memory per sequence", "scale-meta-shuffled", "bytes_per_seq", "B"),
    Row("Epoch of 5M text sequences, CPU per sequence", "scale-epoch", "cpu_per_seq", "µs", [TENTH]),
    Row("Its added memory per sequence", "scale-epoch", "bytes_per_seq", "B", [TENTH]),
    Row("Epoch of 5,000 HDF files with 256 descriptors, CPU", "scale-files", "cpu", "s"),
    Row("Memory in sub-epochs 41 to 50, against 1 to 10", "scale-sub-epochs", "memory_ratio", "×"),
]
