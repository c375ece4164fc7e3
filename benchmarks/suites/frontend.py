"""What `packed_tensors` and `torch_compile` save in the step of an rf Conformer."""

from benchmarks.definitions import OURS, RETURNN, Case, Corpus, Row, Side
from benchmarks.processes import module

PADDED = "our padded step"
EAGER = "our eager step"


def _sides(way: str, plain: str) -> dict[str, Side]:
    workload = module("rf_encoder_step")
    return {
        OURS: Side("ours", workload, {"way": way}),
        plain: Side("ours", workload),
        RETURNN: Side("returnn", workload),
    }


CORPORA: dict[str, Corpus] = {}

CASES = {
    "rf-packed": Case(_sides("packed", PADDED), [], {"layers": 4, "size": 256, "longest": 200, "count": 5}),
    "rf-compiled": Case(_sides("compiled", EAGER), [], {"layers": 12, "size": 16, "longest": 20, "count": 30}),
}

ROWS = [
    Row(
        "Step of an `rf` Conformer on 44% padding, `packed_tensors`, CPU", "rf-packed", "step", "ms", [PADDED, RETURNN]
    ),
    Row("Step of a tiny `rf` Conformer, `torch_compile`, CPU", "rf-compiled", "step", "ms", [EAGER, RETURNN]),
]
