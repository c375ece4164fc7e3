"""Lines of text through SentencePiece, in a training and in the forward task."""

from benchmarks.definitions import IN_PROCESS, OURS, RETURNN, WORKLOADS, Case, Corpus, Row, Side

_CONFIG = str(WORKLOADS / "lm.config")
_SIDES = {
    OURS: Side("ours", ["-m", "returnn_core", "run", _CONFIG]),
    RETURNN: Side("returnn", ["-m", "returnn", _CONFIG]),
    IN_PROCESS: Side("returnn", ["-m", "returnn", _CONFIG], {"num_workers": 0}),
}

CORPORA = {"lines": Corpus("make_text", 100_000, by_returnn=False)}

CASES = {
    "lm-train": Case(_SIDES, ["lines"], {"task": "train"}),
    "lm-forward": Case(_SIDES, ["lines"], {"task": "forward"}),
}

ROWS = [
    Row("LmDataset with SentencePiece, epoch of a trivial model, wall", "lm-train", "wall", "s", [RETURNN, IN_PROCESS]),
    Row("The forward task on that data, wall", "lm-forward", "wall", "s", [RETURNN, IN_PROCESS]),
]
