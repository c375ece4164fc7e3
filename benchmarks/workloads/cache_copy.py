"""Copies files into an empty file cache, or with `cp`."""

import os
import subprocess
from typing import Any

from benchmarks.workloads import datasets, job


def copy_with_cp(file: str) -> str:
    subprocess.run(["cp", file, "."], check=True)
    return os.path.basename(file)


def main(data: list[str], with_cp: bool = False, **_: Any) -> None:
    copy = copy_with_cp
    if not with_cp:
        job.provide_returnn_names()
        from returnn.util.file_cache import FileCache

        copy = FileCache(cache_directory=os.path.abspath("cache"), cleanup_disk_usage_wanted_free_ratio=0.0).get_file
    files, clock = datasets.hdf_files(data[0])[:20], job.Clock()
    copies = list(map(copy, files))
    times = clock.read()
    new = [path for path in copies if os.path.abspath(path).startswith(os.getcwd())]
    job.report(**times, copies=f"{len(new)} files of {sum(map(os.path.getsize, new))} bytes")


if __name__ == "__main__":
    main(**job.parameters())
