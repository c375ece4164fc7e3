"""The dataset dicts of the workloads. Both programs get the same ones."""

from pathlib import Path
from typing import Any

from benchmarks.workloads import job

LOG_MEL = {"features": "log_mel_filterbank", "num_feature_filters": 80}
RAW = {"features": "raw"}


def hdf_files(folder: str) -> list[str]:
    return sorted(map(str, Path(folder).glob("*.hdf")))


def hdf(files: list[Any], **options: Any) -> dict[str, Any]:
    return {"class": "HDFDataset", "files": files, "cache_byte_size": 0, **options}


def ogg_zip(folder: str, audio: dict[str, Any], **options: Any) -> dict[str, Any]:
    return {"class": "OggZipDataset", "path": f"{folder}/audio.zip", "audio": audio, "targets": None, **options}


def in_workers(spec: dict[str, Any], workers: int) -> dict[str, Any]:
    return (
        {"class": "MultiProcDataset", "dataset": spec, "num_workers": workers, "buffer_size": 32} if workers else spec
    )


def joined(leader: dict[str, Any], alignments: dict[str, Any], *more_keys: str) -> dict[str, Any]:
    return {
        "class": "MetaDataset",
        "datasets": {"leader": leader, "alignments": alignments},
        "data_map": {key: ("leader", key) for key in ("data", *more_keys)} | {"alignment": ("alignments", "data")},
        "seq_order_control_dataset": "leader",
    }


def speech_with_alignments(folder: str) -> dict[str, Any]:
    audio = {**RAW, "peak_normalization": True, "preemphasis": 0.97, "pre_process": perturb_speed}
    targets = {"class": "BytePairEncoding", "bpe_file": f"{folder}/bpe.codes", "vocab_file": f"{folder}/bpe.vocab"}
    speech = ogg_zip(folder, audio, targets=targets, seq_ordering="laplace:.100")
    return joined(speech, hdf(hdf_files(folder)), "classes")


def perturb_speed(audio: Any, sample_rate: int, random_state: Any) -> Any:
    from scipy.signal import resample_poly

    return resample_poly(audio, random_state.randint(9, 12), 10)


def distributed(folder: str, partition_epoch: int) -> dict[str, Any]:
    return {
        "class": "DistributeFilesDataset",
        "files": hdf_files(folder),
        "get_sub_epoch_dataset": cached_hdf,
        "partition_epoch": partition_epoch,
        "seq_ordering": "random",
    }


def cached_hdf(files: list[str]) -> dict[str, Any]:
    job.provide_returnn_names()
    from returnn.util.file_cache import CachedFile

    return hdf([CachedFile(file) for file in files], seq_ordering="random")
