"""Opens a large corpus and puts its first epoch in order."""

from typing import Any

from benchmarks.workloads import datasets, job
from benchmarks.workloads.readers import reader


def main(data: list[str], audio: bool = False, **_: Any) -> None:
    source, tags = reader(), job.Digest()
    if audio:
        spec = datasets.ogg_zip(data[0], datasets.RAW)
    else:
        spec = datasets.hdf(datasets.hdf_files(data[0]), seq_ordering="laplace:.1000")
    before, clock = job.memory(), job.Clock()
    source.open(spec)
    size = source.begin(1)
    times, peak = clock.read(), job.memory("VmHWM")
    tags.add_tags(source.tag(position) for position in range(0, size, size // 20 + 1))
    job.report(**times, peak=peak, growth=peak - before, tags=f"{tags} of {size}")


if __name__ == "__main__":
    main(**job.parameters())
