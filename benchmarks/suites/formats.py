"""FSTs, Hugging Face datasets and parquet files."""

from benchmarks.definitions import RETURNN, SPEED, Case, Corpus, Row, Side, both, ours
from benchmarks.processes import module

KALDIFST = "a loop over kaldifst"
LIBRARY = "datasets"
LIBRARY_WORKERS = "datasets, 2 workers"

CORPORA = {
    "lexicon": Corpus("make_lexicon", 200_000, by_returnn=False),
    "arrow-text": Corpus("make_tables", 40_000, 4, {"kind": "text"}, by_returnn=False),
    "arrow-audio": Corpus("make_tables", 1000, 4, {"kind": "audio"}, by_returnn=False),
    "parquet": Corpus("make_tables", 1000, 4, {"kind": "parquet"}, by_returnn=False),
}

_LIBRARY_SIDES = {
    LIBRARY: Side("peers", module("parquet_epoch")),
    LIBRARY_WORKERS: Side("peers", module("parquet_epoch"), {"workers": 2}),
}

CASES = {
    "fst": Case(ours("fst_steps") | {KALDIFST: Side("peers", module("fst_steps"))}, ["lexicon"], cores=1),
    "arrow-text": Case(both("arrow_epoch"), ["arrow-text"], {"kind": "text"}),
    "arrow-audio": Case(both("arrow_epoch"), ["arrow-audio"], {"kind": "audio"}),
    "parquet": Case(ours("parquet_epoch") | _LIBRARY_SIDES, ["parquet"]),
}

ROWS = [
    Row("Transitions in a lexicon of 200,000 words, one core", "fst", "transitions", "M/s", [KALDIFST]),
    Row("Reading that lexicon and listing its arcs, CPU", "fst", "reading", "s", [KALDIFST]),
    Row("HuggingFaceDataset, shuffled epoch of text, wall", "arrow-text", "wall", "s", [RETURNN]),
    Row("HuggingFaceDataset, shuffled epoch of FLAC, wall", "arrow-audio", "wall", "s", [RETURNN]),
    Row("Parquet to padded samples, shuffled, wall", "parquet", "wall_speed", SPEED, list(_LIBRARY_SIDES)),
]
