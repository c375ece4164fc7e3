"""Reads one shuffled epoch of a bundle of RASR caches. Opening it is not measured."""

from typing import Any

from benchmarks.workloads import job
from benchmarks.workloads.readers import reader


def main(data: list[str], kind: str, **_: Any) -> None:
    folder = data[0]
    stream: dict[str, Any] = {"filename": f"{folder}/{kind}.bundle", "data_type": kind}
    if kind == "align":
        stream["allophone_labeling"] = {
            "silence_phone": "si",
            "allophone_file": f"{folder}/allophones",
            "state_tying_file": f"{folder}/tying",
        }
    source = reader()
    source.open({"class": "SprintCacheDataset", "data": {"data": stream}, "seq_ordering": "random"})
    tags = job.Digest()
    values = job.Digest()
    clock = job.Clock()
    source.begin(1)
    for tag, array in source.sequences():
        tags.add_tags([tag])
        values.add_array(array[-10:])
    times = clock.read()
    job.report(**times, cpu_per_seq=times["cpu"] / tags.count, tags=str(tags), values=str(values))


if __name__ == "__main__":
    main(**job.parameters())
