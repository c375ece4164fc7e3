"""How long a model stands still for its checkpoint."""

from benchmarks.definitions import OURS, RETURNN, WORKLOADS, Case, Corpus, Row, Side

_CONFIG = str(WORKLOADS / "saves.config")
_SIDES = {
    OURS: Side("ours", ["-m", "returnn_core", "run", _CONFIG]),
    RETURNN: Side("returnn", ["-m", "returnn", _CONFIG]),
}

CORPORA: dict[str, Corpus] = {}

CASES = {"save-wait": Case(_SIDES, gigabytes=5)}

ROWS = [
    Row("The model's wait for its first checkpoint of 0.96 GB, wall", "save-wait", "first", "s", [RETURNN]),
    Row("The wait for the next one, wall", "save-wait", "next", "s", [RETURNN]),
]
