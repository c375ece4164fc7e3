"""What is run: each case is one workload, and the sides that run it in turn."""

from typing import Any, Literal

import attrs

from benchmarks.processes import ROOT, module

WORKLOADS = ROOT / "benchmarks" / "workloads"
DIGITS_CONFIG = ROOT / "examples" / "spoken_digits" / "ctc.config"

OURS = "returnn-core"
RETURNN = "RETURNN"
IN_PROCESS = "RETURNN, `num_workers=0`"
TWO_WORKERS = "RETURNN, MultiProcDataset(2)"
LHOTSE = "Lhotse"
LHOTSE_WORKERS = "Lhotse, 2 workers"
BARE = "bare torch loop"
TENTH = "a tenth of the size"


@attrs.frozen
class Side:
    python: Literal["ours", "returnn", "lhotse"]
    arguments: list[str]
    parameters: dict[str, Any] = attrs.Factory(dict)
    same_data: bool = True  # It has to read the same sequences as we do.


@attrs.frozen
class Case:
    sides: dict[str, Side]
    corpora: list[str] = attrs.Factory(list)
    parameters: dict[str, Any] = attrs.Factory(dict)
    cores: int = 2
    gigabytes: float = 0  # Of fresh memory, page cache included, where a run needs much.
    needs: Literal["cuda", "digits"] | None = None


def _ours(workload: str) -> dict[str, Side]:
    return {OURS: Side("ours", module(workload))}


def _both(workload: str) -> dict[str, Side]:
    return _ours(workload) | {RETURNN: Side("returnn", module(workload))}


def _with_tenth(workload: str) -> dict[str, Side]:
    return _ours(workload) | {TENTH: Side("ours", module(workload), {"files": 2}, same_data=False)}


def _trainings(config: Any = WORKLOADS / "training.config") -> dict[str, Side]:
    files = [str(config), str(WORKLOADS / "timed.config")]
    in_process = {"config": {"torch_dataloader_opts": {"num_workers": 0}}}
    return {
        OURS: Side("ours", ["-m", "returnn_core", "run", *files]),
        RETURNN: Side("returnn", ["-m", "returnn", *files]),
        IN_PROCESS: Side("returnn", ["-m", "returnn", *files], in_process),
    }


_TEXT_BATCHES = {"batch_size": 10_000, "max_seqs": 200}
_ONE_CORE_AUDIO = _both("audio_epoch") | {LHOTSE: Side("lhotse", module("lhotse_epoch"))}
_TWO_CORE_AUDIO = _ours("audio_epoch") | {TWO_WORKERS: Side("returnn", module("audio_epoch"), {"workers": 2})}
_LHOTSE_WORKERS = {LHOTSE_WORKERS: Side("lhotse", module("lhotse_epoch"), {"workers": 2})}
_STEPS = _trainings() | {BARE: Side("ours", module("bare_loop"))}
_TRIVIAL = {"model": "trivial", "kind": "small", "batch_size": 1000, "max_seqs": 4}
_BLSTM = {"model": "blstm", "kind": "dense", "batch_size": 4000, "max_seqs": 200}
_DISTRIBUTED = {"model": "trivial", "kind": "dense", "batch_size": 20_000, "max_seqs": 200, "sub_epochs": 5}

CASES = {
    "dense": Case(_both("hdf_epoch"), ["dense"], {"batch_size": 20_000}),
    "text": Case(_both("hdf_epoch"), ["text"], _TEXT_BATCHES),
    "write-dense": Case(_both("hdf_write"), [], {"kind": "dense", "seqs": 4000}),
    "write-text": Case(_both("hdf_write"), [], {"kind": "text", "seqs": 10_000}),
    "order-one-file": Case(_both("opening"), ["million"]),
    "order-many-files": Case(_both("opening"), ["million-parts"]),
    "open-zip": Case(_both("opening"), ["audio-index"], {"audio": True}),
    "audio-raw": Case(_ONE_CORE_AUDIO, ["audio"], {"kind": "raw"}, cores=1),
    "audio-mel": Case(_ONE_CORE_AUDIO, ["audio"], {"kind": "mel"}, cores=1),
    "audio-mel-two-cores": Case(_TWO_CORE_AUDIO | _LHOTSE_WORKERS, ["audio"], {"kind": "mel"}),
    "audio-meta": Case(_TWO_CORE_AUDIO, ["audio"], {"kind": "joined"}),
    "step": Case(_STEPS, ["small"], _TRIVIAL),
    "blstm-cpu": Case(_STEPS, ["dense-few"], _BLSTM),
    "blstm-cuda": Case(_STEPS, ["dense"], _BLSTM | {"device": "cuda"}, needs="cuda"),
    "rf-conformer": Case(_both("script"), [], {"script": "rf_conformer_step.py", "count": 30}),
    "rf-decoder": Case(_both("script"), [], {"script": "rf_decoder_step.py", "count": 20}),
    "distribute": Case(_trainings(), ["dense-parts"], _DISTRIBUTED, gigabytes=2.5),
    "cache-copy": Case(
        _both("cache_copy") | {"cp": Side("ours", module("cache_copy"), {"with_cp": True})},
        ["dense-parts"],
        gigabytes=1.2,
    ),
    "digits": Case(_trainings(DIGITS_CONFIG), needs="digits"),
    "scale-meta": Case(_with_tenth("first_batch"), ["huge", "huge-aligned"], gigabytes=1.5),
    "scale-meta-shuffled": Case(_ours("first_batch"), ["huge", "huge-shuffled"], gigabytes=1.5),
    "scale-epoch": Case(_with_tenth("hdf_epoch"), ["text-tenfold"], _TEXT_BATCHES),
    "scale-files": Case(_ours("hdf_epoch"), ["many-files"], _TEXT_BATCHES | {"open_files": 256}),
    "scale-sub-epochs": Case(_ours("sub_epochs"), ["million-parts"]),
}
