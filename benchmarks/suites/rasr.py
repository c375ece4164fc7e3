"""RASR's caches of features and of alignments."""

from benchmarks.definitions import RETURNN, Case, Corpus, Row, both

CORPORA = {
    "rasr-features": Corpus("make_rasr", 1000, 20, {"kind": "feat"}, by_returnn=False),
    "rasr-alignments": Corpus("make_rasr", 15_000, 20, {"kind": "align"}, by_returnn=False),
}

CASES = {
    "rasr-features": Case(both("rasr_epoch"), ["rasr-features"], {"kind": "feat"}, cores=1),
    "rasr-alignments": Case(both("rasr_epoch"), ["rasr-alignments"], {"kind": "align"}, cores=1),
}

ROWS = [
    Row("RASR feature cache, CPU per sequence", "rasr-features", "cpu_per_seq", "µs", [RETURNN]),
    Row("RASR alignment cache, CPU per sequence", "rasr-alignments", "cpu_per_seq", "µs", [RETURNN]),
]
