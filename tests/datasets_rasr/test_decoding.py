import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_rasr.helpers import alignment_block, feature_block, runs, string, u32, var, weighted
from returnn_core import BadSequenceError
from returnn_core_datasets_rasr import decode_alignment, decode_features, split_emissions

MAGICS = st.sampled_from([b"ALIGNRLE", b"AALPHRLE", b"ALIGNEMI"])
EMISSIONS = st.integers(0, 2**30 - 1)
STEPS = st.sampled_from([1, 1, 1, 0, 2, 500])


@given(st.integers(1, 5), st.lists(st.integers(0, 4), max_size=4))
def test_feature_blocks_are_joined(dim, counts):
    blocks = [np.random.default_rng(count).normal(size=(count, dim)).astype(np.float32) for count in counts]
    frames, times = decode_features(b"".join(map(feature_block, blocks)))
    assert frames.tolist() == [row for block in blocks for row in block.tolist()]
    assert times.tolist() == [[t, t + 0.5] for count in counts for t in range(count)]
    assert frames.dtype == np.float32
    assert frames.flags.c_contiguous
    assert frames.flags.writeable


@given(st.lists(st.tuples(STEPS, EMISSIONS, st.sampled_from([1, 1, 2, 127, 128, 129])), max_size=8), MAGICS)
def test_runs(stretches, magic):
    emissions = [emission for _, emission, count in stretches for _ in range(count)]
    times = list(itertools.accumulate(s for step, _, count in stretches for s in [step] + [1] * (count - 1)))
    alignment = decode_alignment(alignment_block(runs(emissions, times), magic, emissions) * 2)
    assert alignment.emissions.tolist() == emissions * 2
    assert alignment.times.tolist() == times * 2
    assert alignment.weights.tolist() == [1] * len(times) * 2
    assert alignment.tied == (magic == b"ALIGNEMI")


@given(st.lists(st.tuples(STEPS, EMISSIONS, st.floats(0, 1, width=32)), max_size=12), st.sampled_from([1, 2]), MAGICS)
def test_weighted_items(drawn, version, magic):
    times = list(itertools.accumulate(step for step, _, _ in drawn))
    emissions = [emission for _, emission, _ in drawn]
    weights = [weight for _, _, weight in drawn]
    body = weighted(list(zip(times, emissions, weights, strict=True)), version)
    alignment = decode_alignment(alignment_block(body, magic, emissions))
    assert (alignment.times.tolist(), alignment.emissions.tolist()) == (times, emissions)
    np.testing.assert_allclose(alignment.weights, weights, rtol=0, atol=1e-5 if version == 1 else 0)


def test_all_sixteen_states_are_told_apart():
    assert [split_emissions(7 + (state << 26)) for state in range(16)] == [(7, state) for state in range(16)]


@pytest.mark.parametrize(
    ("decode", "content"),
    [
        (decode_features, feature_block([[1, 2], [3, 4]])),
        (decode_alignment, alignment_block(runs([1, 1, 2, 3], [0, 1, 5, 6]))),
        (decode_alignment, alignment_block(weighted([(0, 300, 0.5), (9, 2, 1)]))),
    ],
    ids=["features", "runs", "weighted"],
)
def test_every_cut_is_an_error_with_the_place(decode, content):
    for size in range(1, len(content)):
        with pytest.raises(BadSequenceError, match=r"At byte \d+ of its content"):
            decode(content[:size])


@pytest.mark.parametrize(
    ("decode", "content", "message"),
    [
        (decode_features, feature_block([[1], [2, 3]]), "byte 42 .* a frame has 2 values, where the first has 1"),
        (decode_features, feature_block([[1]]) + feature_block([[2, 3]]), "a frame has 2 values"),
        (decode_features, string("vector-f32") + u32(2**32 - 1, 2**32 - 1), "bytes should follow"),
        (decode_features, string("matrix-f32") + u32(0), "the type b'matrix-f32'"),
        (decode_features, alignment_block(runs([])), "data_type 'align'"),
        (decode_alignment, feature_block([]), "data_type 'feat'"),
        (decode_alignment, alignment_block(runs([]), b"ALIGNXYZ"), "unknown encoding"),
        (decode_alignment, alignment_block(u32(2**31 - 1)), "the limit is"),
        (decode_alignment, alignment_block(u32(2) + runs([4, 4, 4])[4:]), "more than the 2 items"),
        (decode_alignment, alignment_block(u32(2) + runs([4, 4, 5, 5])[4:], b"AALPHRLE", [4, 5]), "should follow"),
        (decode_alignment, alignment_block(u32(2**31 + 2) + var(1) + var(4)), "more than the 1 items"),
        (decode_alignment, alignment_block(u32(2**31 + 3) + var(0)), "unknown version 3"),
        (decode_alignment, alignment_block(u32(2**31 + 2) + var(2**32)), "more than 32 bits"),
        (decode_alignment, alignment_block(runs([])) + alignment_block(runs([]), b"ALIGNEMI"), "are mixed"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_wrong_content(decode, content, message):
    with pytest.raises(BadSequenceError, match=message):
        decode(content)
