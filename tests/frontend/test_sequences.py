"""What has no recorded result is checked against its definition."""

import functools
import itertools

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import returnn_core_frontend as rf
from frontend.helpers import sized
from returnn_core import Dim

B, V = Dim(2, name="batch"), Dim(3, name="vocab")
WORDS = st.lists(st.lists(st.integers(0, 2), max_size=5), min_size=2, max_size=2)


def labels(words):
    dim = sized([len(word) for word in words], B)
    rows = [word + [1] * (dim.get_dim_value() - len(word)) for word in words]
    return rf.convert_to_tensor(torch.tensor(rows, dtype=torch.int32), dims=[B, dim], sparse_dim=V), dim


@functools.cache
def distance(a, b):
    if not a or not b:
        return len(a) + len(b)
    return min(distance(a[1:], b) + 1, distance(a, b[1:]) + 1, distance(a[1:], b[1:]) + (a[0] != b[0]))


@given(WORDS, WORDS)
def test_edit_distance(first, second):
    expected = [distance(tuple(a), tuple(b)) for a, b in zip(first, second, strict=True)]
    assert rf.edit_distance(*labels(first), *labels(second)).raw_tensor.tolist() == expected


@pytest.mark.parametrize(("max_approx", "label_loop"), list(itertools.product([False, True], repeat=2)))
@pytest.mark.parametrize("words", [[[0, 0], [1]], [[], [0, 1, 1, 0]]])
def test_ctc_joins_all_alignments_and_is_zero_without_one(max_approx, label_loop, words):
    rf.set_random_seed(1)
    time, (targets, target_dim) = sized([4, 3], B), labels(words)
    logits = rf.random_normal([B, time, V], feature_dim=V).copy_masked(torch.nan)
    options = {"blank_index": 2, "max_approx": max_approx, "label_loop": label_loop}
    loss = rf.ctc_loss(
        logits=logits, targets=targets, input_spatial_dim=time, targets_spatial_dim=target_dim, **options
    )
    for scores, length, word, actual in zip(
        logits.raw_tensor.log_softmax(-1), [4, 3], words, loss.raw_tensor, strict=True
    ):
        paths = [
            scores[range(length), path].sum()
            for path in itertools.product(range(3), repeat=length)
            if [x for x in ([key for key, _ in itertools.groupby(path)] if label_loop else path) if x != 2] == word
        ]
        expected = -(torch.amax if max_approx else torch.logsumexp)(torch.stack(paths), 0) if paths else 0
        assert float(actual) == pytest.approx(float(expected), abs=1e-5)


def test_while_loop_stops_each_sequence_by_itself():
    start = rf.convert_to_tensor(torch.tensor([0, 5]), dims=[B])
    assert rf.while_loop(lambda x: x < 3, lambda x: x + 2, start).raw_tensor.tolist() == [4, 5]


@pytest.mark.parametrize(
    ("step", "frames", "features"), [(0, (0, 3), (0, 2)), (1000, (1, 6), (1, 3)), (2000, (2, 12), (2, 5))]
)
def test_specaugment_draws_more_spans_as_training_goes_on(step, frames, features):
    rf.set_random_seed(1)
    batch, feature = Dim(200), Dim(8)
    time = sized([300] * 200, batch)
    x = rf.ones([batch, time, feature], feature_dim=feature)
    assert rf.audio.specaugment(x, spatial_dim=time) is x
    rf.init_train_step_run_ctx(step=step)
    zeroed = rf.audio.specaugment(x, spatial_dim=time, max_consecutive_spatial_dims=1).raw_tensor == 0
    for counts, expected in ((zeroed.all(2).sum(1), frames), (zeroed.all(1).sum(1), features)):
        assert (counts.min(), counts.max()) == expected
