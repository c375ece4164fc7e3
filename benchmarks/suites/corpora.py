"""Lhotse and WebDataset corpora, each beside its own library."""

from benchmarks.definitions import SPEED, Case, Corpus, Row, Side, ours
from benchmarks.processes import module

CORPORA = {
    "speech-corpora": Corpus("make_corpora", 600, 4, by_returnn=False),
    "cuts": Corpus("make_corpora", 100_000, options={"manifest_only": True}, by_returnn=False),
    "many-cuts": Corpus("make_corpora", 1_000_000, options={"manifest_only": True}, by_returnn=False),
}


def _epoch_sides(library: str) -> dict[str, Side]:
    return {
        library: Side("peers", module("corpus_epoch")),
        f"{library}, 2 workers": Side("peers", module("corpus_epoch"), {"workers": 2}),
    }


_LHOTSE = _epoch_sides("Lhotse")
_WEBDATASET = _epoch_sides("webdataset")
_CUTS = ours("many_cuts") | {"Lhotse": Side("peers", module("many_cuts"))}

CASES = {
    "lhotse-cuts": Case(ours("corpus_epoch") | _LHOTSE, ["speech-corpora"], {"kind": "cuts"}),
    "lhotse-shar": Case(ours("corpus_epoch") | _LHOTSE, ["speech-corpora"], {"kind": "shar"}),
    "webdataset": Case(ours("corpus_epoch") | _WEBDATASET, ["speech-corpora"], {"kind": "webdataset"}),
    "resume-cuts": Case(_CUTS, ["cuts"], {"kind": "resume"}),
    "open-cuts": Case(_CUTS, ["many-cuts"], {"kind": "open"}, gigabytes=4),
}

ROWS = [
    Row("Lhotse cuts to padded log-mel batches, shuffled, wall", "lhotse-cuts", "wall_speed", SPEED, list(_LHOTSE)),
    Row("Lhotse Shar to padded log-mel batches, shuffled, wall", "lhotse-shar", "wall_speed", SPEED, list(_LHOTSE)),
    Row("WebDataset to padded samples, shuffled, wall", "webdataset", "wall_speed", SPEED, list(_WEBDATASET)),
    Row("Opening 100,000 cuts and resuming at 90% of an epoch, wall", "resume-cuts", "wall", "s", ["Lhotse"]),
    Row("Opening a million cuts for random access, wall", "open-cuts", "wall", "s", ["Lhotse"]),
    Row("Opening a million cuts for random access, added memory", "open-cuts", "added_memory", "MB", ["Lhotse"]),
]
