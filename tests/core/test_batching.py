import threading
import time

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.helpers import Bare, Measured, dataset
from returnn_core import Config, Seq, UserError
from returnn_core._batching.chunking import Chunking
from returnn_core.kit import Batching, iter_batches, pad

both_paths = pytest.mark.parametrize("cls", [Measured, Bare], ids=["planned", "streamed"])
LENGTHS = st.lists(st.integers(0, 12), min_size=1, max_size=40)
LIMITS = st.none() | st.integers(1, 40) | st.dictionaries(st.sampled_from(["data", "classes"]), st.floats(1, 40))


def sizes(opened, **rules):
    return [batch.lengths["data"].tolist() for batch in iter_batches(opened.epoch(1), Batching(**rules))]


def content(batches):
    return [(b.tags, {k: v.tolist() for k, v in b.data.items()}, b.end, b.complete_frac) for b in batches]


@both_paths
def test_padding_counts_towards_the_batch_size(cls):
    assert sizes(dataset([3, 5, 2, 8, 4, 4], cls), batch_size=16, max_seqs=3) == [[3, 5, 2], [8, 4], [4]]
    assert sizes(dataset([2, 99, 2, 2], cls), batch_size=4) == [[2], [99], [2, 2]]


@given(LENGTHS, LIMITS, st.sampled_from([None, -1, 1, 3]), st.integers(0, 3))
def test_both_paths_give_the_greedy_batches(lengths, batch_size, max_seqs, threads):
    limits = batch_size if isinstance(batch_size, dict) else {"data": batch_size, "classes": batch_size}
    expected = [[]]
    for length in lengths:
        grown = [*expected[-1], length]
        longest = {"data": max(grown), "classes": max(n % 4 for n in grown)}
        too_large = any(limit and len(grown) * longest[key] > limit for key, limit in limits.items())
        if expected[-1] and (too_large or len(expected[-1]) == max_seqs):
            expected.append([])
        expected[-1].append(length)
    rules = Batching(batch_size=batch_size, max_seqs=max_seqs)
    planned, streamed = (
        list(iter_batches(dataset(lengths, c).epoch(1), rules, threads=threads)) for c in (Measured, Bare)
    )
    assert [batch.lengths["data"].tolist() for batch in planned] == expected
    assert content(planned) == content(streamed)


@both_paths
@given(LENGTHS, st.integers(1, 30), st.sampled_from([None, ({"data": 4}, {"data": 3})]))
def test_resuming_at_any_batch_gives_the_rest_and_reads_nothing_earlier(cls, lengths, batch_size, chunking):
    rules = Batching(batch_size=batch_size, max_seq_length=11, chunking=Chunking.parse(chunking))
    opened = dataset([5, *lengths], cls)
    whole = list(iter_batches(opened.epoch(1), rules, threads=0))
    for done, batch in enumerate(whole, 1):
        opened.source.reads.clear()
        assert content(iter_batches(opened.epoch(1), rules, start=batch.end, threads=0)) == content(whole[done:])
        assert all(index >= batch.end.position for index in opened.source.reads)


@both_paths
def test_a_batch_is_zero_padded_and_has_only_the_keys_asked_for(cls):
    (batch,) = iter_batches(dataset([2, 0, 1], cls).epoch(1), Batching(), keys=["data", "raw"])
    assert batch.data["data"].tolist() == [[1, 1], [0, 0], [3, 0]]
    assert batch.data["raw"].tolist() == ["text 0", "text 1", "text 2"]
    assert list(batch.data) == ["data", "raw"] and batch.lengths["data"].dtype == np.int32
    assert batch.complete_frac == 1


@both_paths
def test_length_filters_pass_equal_lengths_and_say_what_they_drop(cls, caplog):
    opened = dataset([1, 2, 5, 6], cls)
    assert sizes(opened, min_seq_length={"data": 2}, max_seq_length=5) == [[2, 5]]
    assert "dropped 2 of 4 sequences" in caplog.text
    with pytest.raises(UserError, match="All 4 sequences of epoch 1 are dropped by min_seq_length"):
        sizes(opened, min_seq_length=7)
    assert sizes(dataset([1], cls, _num_shards=2, _shard_index=1), min_seq_length=7) == []


@both_paths
def test_bad_sequences_are_left_out_of_their_batch_within_the_budget(cls):
    assert sizes(dataset([1, 2, 3, 4], cls, bad=[0, 1], skip_bad_seqs=2), max_seqs=2) == [[3, 4]]
    with pytest.raises(UserError, match="seq-1 is damaged"):
        sizes(dataset([1, 2, 3, 4], cls, bad=[0, 1], skip_bad_seqs=1), max_seqs=2)


@both_paths
def test_closing_early_ends_all_threads(cls):
    class Slow(cls):
        def read(self, indices, epoch):
            time.sleep(0.01)
            return super().read(indices, epoch)

    before = threading.active_count()
    batches = iter_batches(dataset([1] * 5000, Slow).epoch(1), Batching(max_seqs=2), threads=3)
    next(batches), next(batches)
    assert threading.active_count() > before
    batches.close()
    assert threading.active_count() == before


def test_limits_may_be_functions():
    def max_seqs(*, epoch, epoch_continuous, seq_idx, **_):
        return 1 if seq_idx < 2 and epoch_continuous <= 0.5 else 3

    assert sizes(dataset([1, 2, 3, 4, 5]), batch_size=lambda **_: 99, max_seqs=max_seqs) == [[1], [2, 3, 4], [5]]


@pytest.mark.parametrize(
    ("option", "min_size", "expected"),
    [
        ("8:4", None, [8, 8, 7, 3]),
        ((8, 4), 4, [8, 8, 7]),
        (8, None, [8, 7]),
        ("8", {"data": 8}, [8]),
        (({"data": 8}, {"data": 6}), None, [8, 8, 3]),
    ],
)
def test_chunks(option, min_size, expected):
    seq = Seq("tag", {"data": np.arange(15), "raw": np.array("text")})
    chunks = Chunking.parse(option, min_size).split(seq, ["data"])
    assert [len(chunk.data["data"]) for chunk in chunks] == expected
    assert {(chunk.tag, chunk.data["raw"].item()) for chunk in chunks} == {("tag", "text")}


def test_chunking_can_be_off_and_needs_equal_counts():
    assert Chunking.parse((np.int64(4), np.int32(2))) == Chunking.parse("4:2")
    assert Chunking.parse("0") is Chunking.parse(None) is Chunking.parse(0) is None
    with pytest.raises(UserError, match=r"'seq-0' give different numbers of chunks: 3 of 'data'.*1 of 'classes'"):
        sizes(dataset([9]), chunking=Chunking.parse(4))
    with pytest.raises(UserError, match="Lower min_chunk_size"):
        sizes(dataset([1]), chunking=Chunking.parse(4, 2))


def test_only_time_may_vary_within_a_batch():
    with pytest.raises(UserError, match=r"\(1, 2\) in 'a', but \(1, 3\) in 'b'"):
        pad([Seq("a", {"x": np.zeros((1, 2))}), Seq("b", {"x": np.zeros((1, 3))})], ["x"])


def test_a_limit_for_an_unknown_key_gets_a_warning(caplog):
    assert sizes(dataset([3, 3]), batch_size={"dta": 1}) == [[3, 3]]
    assert "Did you mean 'data'" in caplog.text


def test_rules_from_a_config():
    config = Config({"batch_size": 10, "batch_size_dev": 20})
    assert [Batching.from_config(config, train=train).batch_size for train in (True, False)] == [10, 20]
    for items, message in [
        ({"batch_sise": 1}, "needs the key 'batch_size'.*It has 'batch_sise'"),
        ({"batch_size": "big"}, "batch_size is 'big'"),
        ({"batch_size": 1, "max_seqs": 0}, "max_seqs is 0"),
        ({"batch_size": 1, "chunking": "8;4"}, "Cannot use chunking"),
    ]:
        with pytest.raises(UserError, match=message):
            Batching.from_config(Config(items), train=True)


@both_paths
@given(LENGTHS, st.integers(1, 40), st.sampled_from([None, 20]), st.sampled_from([None, 3]))
def test_a_packed_batch_takes_sequences_while_their_sum_fits(cls, lengths, packed, padded, max_seqs):
    expected = [[]]
    for length in lengths:
        grown = [*expected[-1], length]
        too_large = sum(grown) > packed or len(grown) * max(grown) > (padded or np.inf)
        if expected[-1] and (too_large or len(expected[-1]) == max_seqs):
            expected.append([])
        expected[-1].append(length)
    assert sizes(dataset(lengths, cls), packed_batch_size=packed, batch_size=padded, max_seqs=max_seqs) == expected
