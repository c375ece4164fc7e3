"""Buckets and shuffled batches."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.helpers import Bare, Measured, dataset
from returnn_core import Config, UserError
from returnn_core.kit import Batching, iter_batches

both_paths = pytest.mark.parametrize("cls", [Measured, Bare], ids=["planned", "streamed"])


def bucketed(buckets, **options):
    return {
        "torch_batching": {"class": "BucketOrderingIterDataPipe", "buckets": buckets, "length_key": "data"} | options
    }


def batches(opened, keys, epoch=1, train=True, start=None):
    rules = Batching.from_config(Config(keys), train=train)
    found = iter_batches(opened.epoch(epoch), rules, start=start, threads=0)
    return [(batch.lengths["data"].tolist(), batch.complete_frac, batch.end) for batch in found]


@both_paths
@pytest.mark.parametrize(("version", "progress"), [(34, [0.5, 0.75, 1, 0.125]), (35, [0.25, 0.625, 0.75, 1])])
def test_a_sequence_goes_to_the_smallest_bucket_that_fits(cls, version, progress, caplog):
    keys = bucketed([(9, 5), (3, 2)]) | {"behavior_version": version}
    found = batches(dataset([4, 3, 10, 1, 2, 2, 11, 3], cls), keys)
    assert [lengths for lengths, _, _ in found] == [[3, 1], [2, 2], [3], [4]]
    assert [done for _, done, _ in found] == progress
    assert "dropped 2 of 8 sequences that fit no bucket" in caplog.text


@both_paths
def test_training_batches_are_shuffled_buffer_by_buffer(cls):
    opened, keys = dataset(range(1, 21), cls), {"batch_size": 1, "online_shuffle_batches": 8}
    first, second, evaluation = (
        [lengths[0] for lengths, _, _ in batches(opened, keys, *more)] for more in [(1,), (2,), (1, False)]
    )
    assert evaluation == list(range(1, 21)) != first != second
    assert [n for start in (0, 8, 16) for n in sorted(first[start : start + 8])] == evaluation
    assert [done for _, done, _ in batches(opened, keys)] == [n / 20 for n in evaluation]


@given(st.lists(st.integers(0, 12), max_size=15), st.booleans(), st.integers(0, 4))
def test_both_paths_agree_and_resume_at_any_batch(lengths, with_buckets, buffer):
    keys = (bucketed([(4, 3), (10, 2)]) if with_buckets else {"batch_size": 15}) | {"online_shuffle_batches": buffer}
    planned, streamed = dataset([5, *lengths], Measured), dataset([5, *lengths], Bare)
    whole = batches(planned, keys)
    assert batches(streamed, keys) == whole
    for done, (_, _, end) in enumerate(whole, 1):
        planned.source.reads.clear()
        assert batches(planned, keys, start=end) == batches(streamed, keys, start=end) == whole[done:]
        assert len(planned.source.reads) == sum(len(lengths) for lengths, _, _ in whole[done:])


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        (bucketed([(1, 2)]), "All 1 sequences are too long"),
        (bucketed([(9, 0)]), "List pairs"),
        (bucketed([(9, 2)], length_key="dat"), "Did you mean 'data'"),
        (bucketed([(9, 2)], seed=1), "no option 'seed'"),
        ({"batch_size": 1, "online_shuffle_batches": {"buffer_size": 2}}, "Use a number of batches"),
    ],
)
def test_mistakes(keys, message):
    with pytest.raises(UserError, match=message):
        batches(dataset([5]), keys)


@pytest.mark.parametrize(
    ("version", "keys", "progress"), [(34, ("complete_frac", "seq_idx"), [2 / 3, 1]), (35, (), [1, 1 / 3])]
)
def test_monotonic_data_keys_overrules_the_behavior_version(version, keys, progress):
    config = bucketed([(9, 5), (3, 2)], monotonic_data_keys=keys) | {"behavior_version": version}
    assert [done for _, done, _ in batches(dataset([4, 3, 1]), config)] == progress
