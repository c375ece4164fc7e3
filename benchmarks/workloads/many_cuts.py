"""Opens a large manifest of cuts, either for random access or to go on at 90% of a shuffled epoch."""

import os
from collections.abc import Callable
from typing import Any

from benchmarks.workloads import job
from benchmarks.workloads.corpus_epoch import BATCH_SEQS, LOG_MEL, LhotseFeatures

_MANIFEST = "train.jsonl.gz"
_SPEC = {"class": "LhotseDataset", "path": _MANIFEST, "audio": LOG_MEL, "targets": None, "seq_ordering": "random"}
_DONE = 0.9

Task = Callable[[], Any]  # What is timed. Its result is held until the memory has been measured.


def open_with_us() -> Task:
    from returnn_core import kit, open_dataset

    kit.get_registry().load("datasets", "LhotseDataset")
    return lambda: open_dataset(_SPEC).epoch(1)


def open_with_lhotse() -> Task:
    import lhotse

    return lambda: lhotse.load_manifest(_MANIFEST)


def resume_with_us() -> Task:
    from returnn_core import kit, open_dataset

    rules = kit.Batching(max_seqs=BATCH_SEQS)
    with open_dataset(_SPEC | {"audio": None}) as dataset:
        batches = list(kit.iter_batches(dataset.epoch(1), rules, keys=["orth"]))
    done = int(_DONE * len(batches))
    saved = batches[done - 1].end if done else None

    def resume() -> Any:
        epoch = open_dataset(_SPEC).epoch(1)
        return next(iter(kit.iter_batches(epoch, rules, keys=["data"], start=saved))).tags

    resume()  # Loads what is imported late.
    return resume


def resume_with_lhotse() -> Task:
    import lhotse.dataset

    def sampler() -> Any:
        cuts = lhotse.load_manifest_lazy(_MANIFEST)
        return lhotse.dataset.DynamicCutSampler(cuts, max_cuts=BATCH_SEQS, shuffle=True)

    features = LhotseFeatures()
    stopped = iter(sampler())
    for _ in range(int(_DONE * len(lhotse.load_manifest_lazy(_MANIFEST)) / BATCH_SEQS)):
        next(stopped)
    saved = stopped.state_dict()
    del stopped

    def resume() -> Any:
        resumed = sampler()
        resumed.load_state_dict(saved)
        return features[next(iter(resumed))][0]

    return resume


def main(data: list[str], kind: str, **_: Any) -> None:
    os.chdir(data[0])
    tasks = {"open": open_with_lhotse, "resume": resume_with_lhotse}
    if job.is_ours():
        tasks = {"open": open_with_us, "resume": resume_with_us}
    task = tasks[kind]()
    before = job.memory()
    clock = job.Clock()
    result = task()
    times = clock.read()
    count = result.size if hasattr(result, "size") else len(result)
    job.report(**times, added_memory=job.memory("VmHWM") - before, count=str(count))


if __name__ == "__main__":
    main(**job.parameters())
