"""The batching of each kind of pass. The core declares and checks its keys."""

import math
from collections.abc import Callable, Mapping
from typing import Any

import attrs

from returnn_core.kit import Batching
from returnn_core_training.job.data import DataKeys
from returnn_core_training.job.section import Parser

_DROPPING = ("max_seq_length", "min_seq_length", "drop_last_batch")


@attrs.frozen
class Batches:
    """A batching that the task does not use, or whose keys are faulty, has no limits."""

    training: Batching
    inference: Batching  # For evaluation and forwarding.


def read_batches(parser: Parser, data: DataKeys, read: Callable[..., Batching]) -> Batches:
    """Faults of any batching key count as those of `batch_size`."""
    training = inference = Batching()
    if parser.task == "train":
        with parser.collecting("batch_size"):
            training = read(parser.config, train=True)
    if parser.task in ("eval", "forward") or (parser.task == "train" and data.evaluation_sets):
        with parser.collecting("batch_size"):
            inference = read(parser.config, train=False)
    if parser.task == "forward" and not data.allow_skipping_seqs_in_forward:
        _refuse_dropping(inference, parser)
        inference = _with_room_for_all(inference)
    return Batches(training, inference)


def _refuse_dropping(batching: Batching, parser: Parser) -> None:
    filters = [name for name in _DROPPING if getattr(batching, name)]
    if batching.chunking and _drops_chunks(batching.chunking.min_size):
        filters.append("min_chunk_size")
    if batching.chunking and batching.random_chunk_start:
        filters.append("random_chunk_start")
    for name in filters:
        parser.fault(
            f"{name} would leave sequences out of the forward task. "
            f"Pass ++{name} None, or set allow_skipping_seqs_in_forward = True.",
            "batch_size",
        )


def _drops_chunks(min_size: Any) -> bool:
    sizes = min_size.values() if isinstance(min_size, Mapping) else [min_size]
    return any(size and size > 1 for size in sizes)


def _with_room_for_all(batching: Batching) -> Batching:
    """A sequence that is too long for every bucket gets a batch of its own."""
    if batching.buckets is None:
        return batching
    buckets = attrs.evolve(batching.buckets, limits=(*batching.buckets.limits, (math.inf, 1)))
    return attrs.evolve(batching, buckets=buckets)
