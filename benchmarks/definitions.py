"""What a suite is made of: corpora to generate, cases to run, and rows to show."""

from typing import Any, Literal

import attrs

from benchmarks.processes import ROOT, module

WORKLOADS = ROOT / "benchmarks" / "workloads"
SPEED = "× real time"  # In this unit, and in those that end in "/s", more is better.

OURS = "returnn-core"
RETURNN = "RETURNN"
IN_PROCESS = "RETURNN, `num_workers=0`"


@attrs.frozen
class Corpus:
    """Generated data. The workload `generator` gets `folder`, `seqs`, `files` and the options."""

    generator: str
    seqs: int
    files: int = 1
    options: dict[str, Any] = attrs.Factory(dict)
    by_returnn: bool = True  # Its writer's small, split chunks are what real files have.
    scales_by_files: bool = False


@attrs.frozen
class Side:
    """One program's way to do a case. The interpreter "peers" has the other toolkits' libraries."""

    python: Literal["ours", "returnn", "peers"]
    arguments: list[str]
    parameters: dict[str, Any] = attrs.Factory(dict)
    same_data: bool = True  # It has to read the same sequences as we do.


@attrs.frozen
class Case:
    """One workload, and the sides that run it in turn. They get the folders of `corpora` as `data`."""

    sides: dict[str, Side]
    corpora: list[str] = attrs.Factory(list)
    parameters: dict[str, Any] = attrs.Factory(dict)
    cores: int = 2
    gigabytes: float = 0  # Of fresh memory, page cache included, where a run needs much.
    needs: Literal["cuda", "digits"] | None = None


@attrs.frozen
class Row:
    """One figure that a case reports, beside that of each of the sides `peers`."""

    title: str
    case: str
    figure: str
    unit: str
    peers: list[str] = attrs.Factory(list)


def ours(workload: str) -> dict[str, Side]:
    return {OURS: Side("ours", module(workload))}


def both(workload: str) -> dict[str, Side]:
    return ours(workload) | {RETURNN: Side("returnn", module(workload))}


def trainings(config: Any = WORKLOADS / "training.config") -> dict[str, Side]:
    files = [str(config), str(WORKLOADS / "timed.config")]
    in_process = {"config": {"torch_dataloader_opts": {"num_workers": 0}}}
    return {
        OURS: Side("ours", ["-m", "returnn_core", "run", *files]),
        RETURNN: Side("returnn", ["-m", "returnn", *files]),
        IN_PROCESS: Side("returnn", ["-m", "returnn", *files], in_process),
    }
