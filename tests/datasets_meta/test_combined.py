import random
from collections import Counter

import numpy as np
import pytest

from datasets_meta.helpers import (
    checked,
    checked_tags,
    combined,
    names,
    of_kind,
    opaque,
    post,
    seqs_of,
    table,
    tags_of,
    unchanged,
)
from returnn_core import UserError, open_dataset


def members(kind="indexed", **sizes):
    return {name: of_kind(kind, names(size, name)) for name, size in sizes.items()}


def owners(tags):
    return "".join(tag[0] for tag in tags)


@pytest.mark.parametrize("kind", ["indexed", "stream size", "stream size corpus indices"])
def test_ordinary_modes_run_over_the_pool_of_members_in_name_order(kind):
    order = {"seq_ordering": "random_sample", "partition_epoch": 2}
    expected = tags_of(table(names(4, "a") + names(5, "b"), **order), 3)
    assert checked_tags(combined(members(kind, b=5, a=4), **order), 3) == expected


def test_sorting_and_filters_see_the_members_lengths_and_tags(tmp_path):
    (tmp_path / "keep").write_text("a1\nb0\nb2\na3\n")
    order = {"seq_ordering": "sorted", "seq_list_filter_file": tmp_path / "keep"}
    assert checked_tags(combined(members(a=4, b=5), **order)) == tags_of(table(names(4, "a") + names(5, "b"), **order))
    assert tags_of(combined({"a": table(2), "b": table(3)}, unique_seq_tags=True)) == names(3)


def test_missing_keys_are_empty_and_dtypes_are_the_members():
    spec = combined({"a": table(1, dtype="float64"), "b": table(["t"], dtype="int16"), "unused": None})
    spec["data_map"] = {("a", "data"): "data", ("b", "data"): "classes", ("b", "text"): "text"}
    with open_dataset(spec) as dataset:
        assert dataset.epoch(1).lengths().keys() == {"data", "classes"}
        first, second = checked(dataset.epoch(1))
        assert [stream.dtype for stream in dataset.streams.values()] == ["float64", "int16", "string"]
    assert (first.data["classes"].shape, first.data["classes"].dtype, str(first.data["text"])) == ((0,), "int16", "")
    assert (second.data["data"].shape, second.data["data"].dtype) == ((0,), "float64")
    with open_dataset(spec | {"data_dtypes": {"data": "float32"}}) as dataset:
        assert [seq.data["data"].dtype for seq in checked(dataset.epoch(1))] == ["float32"] * 2


def test_random_dataset_shuffles_members_and_keeps_the_order_within_each():
    expected = list("aaaabbbbb")
    random.Random(2).shuffle(expected)
    spec = combined(members(a=4, b=5), seq_ordering="random_dataset", partition_epoch=2)
    tags = checked_tags(spec, 3) + checked_tags(spec, 4)
    assert owners(tags) == "".join(expected)
    assert sorted(tags, key=lambda tag: tag[0]) == names(4, "a") + names(5, "b")


@pytest.mark.parametrize(
    ("scale", "recorded_from_returnn"),
    [
        (0, "abacababcaabacbaabcabacabaabc"),
        (0.5, "baaaaabaaabccabaaababbbcccbac"),
        ("remaining", "baaaacbaaabacabaabbacbccababc"),
    ],
)
def test_interleave(scale, recorded_from_returnn):
    spec = combined(members(a=14, b=9, c=6), seq_ordering="interleave", interleave_gumbel_scale=scale)
    assert owners(checked_tags(spec, 2)) == recorded_from_returnn


def test_sampling_sizes_walk_through_each_member():
    spec = combined(members(a=3, b=5), sampling_sizes={"a": 2, "b": 1})
    assert [checked_tags(spec, number) for number in (1, 2)] == [["a0", "a1", "b0"], ["a2", "a0", "b1"]]
    assert checked_tags(spec | {"sampling_sizes": 2, "seq_ordering": "reverse"}, 3) == ["b0", "b4", "a2", "a1"]
    shards = [tags_of(spec | {"_num_shards": 2, "_shard_index": shard}) for shard in (0, 1)]
    assert shards == [["a0", "b0"], ["a2"]]


def test_members_of_unknown_size_are_chained_interleaved_or_drawn():
    streams = {
        "a": opaque(names(20, "a"), estimated_num_seqs=20),
        "b": post(table(names(60, "b")), map_seq_stream=unchanged),
    }
    known = members(a=20, b=60)
    assert checked_tags(combined(streams)) == tags_of(combined(known))
    assert tags_of(combined(streams), defaults={"seq_ordering": "sorted"}) == tags_of(combined(known))
    interleaved = checked_tags(combined(streams, seq_ordering="interleave"))
    assert [owners(interleaved[i : i + 4]).count("a") for i in range(0, 80, 4)] == [1] * 20
    drawn = checked_tags(combined(streams, seq_ordering="random_dataset"))
    assert sorted(drawn, key=lambda tag: tag[0]) == tags_of(combined(known))
    assert 5 <= owners(drawn[:40]).count("a") <= 15
    assert drawn != tags_of(combined(streams, seq_ordering="random_dataset"), 2)


def test_partitioning_a_pool_that_changes_is_warned_of(caplog):
    open_dataset(combined({"a": table(4, seq_ordering="random")}, partition_epoch=2)).close()
    assert "repeats some sequences and misses others" in caplog.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (combined(members(a=2), seq_ordering="interleave", partition_epoch=2), "'partition_epoch'"),
        (combined(members(a=2), seq_ordering="random_dataset", unique_seq_tags=True), "'unique_seq_tags'"),
        (combined(members(a=2), seq_ordering="interleaved"), "also has the orderings"),
        (combined(members(a=2), sampling_sizes=1, partition_epoch=2), "'partition_epoch'"),
        (combined(members(a=2, b=2), sampling_sizes={"a": 1}), "'b' of sampling_sizes"),
        (combined(members(a=2, b=2), weights={"a": 1, "b": -1}), "'b' of weights is -1"),
        (combined(members(a=2), weights={"a": 0}), "All weights are 0"),
        (combined(members(a=2), weights={"a": 1}, sampling_sizes=1), "Remove one of them"),
        (combined(members("stream", a=2), seq_ordering="random"), "size of 'CombinedDataset.a' is unknown"),
        (combined(members("stream", a=2), seq_ordering="random_dataset"), "estimated_num_seqs"),
        (combined(members("stream size", a=2), seq_ordering="sorted"), "no lengths to sort by"),
        (combined({"a": table(2), "b": table(2, dtype="float32")}), "Map them to different keys"),
        (combined(members(a=2), data_map={"data": ("a", "data")}), "Write it as"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        tags_of(spec)


@pytest.mark.parametrize(("size", "shards"), [(24, 4), (25, 4), (2, 3)])
def test_sampling_starves_no_shard(size, shards):
    seen = Counter()
    for shard in range(shards):
        with open_dataset(combined(members(a=size), sampling_sizes=3, _num_shards=shards, _shard_index=shard)) as own:
            seen.update(seq.tag for number in range(1, size + 1) for seq in own.epoch(number))
    assert seen == dict.fromkeys(names(size, "a"), 3)


def test_weights_set_each_members_share_of_an_epoch_and_walk_through_it():
    spec = combined(members(a=10, b=2, c=8), weights={"a": 0.2, "b": 0.29, "c": 0.01}, seq_ordering="interleave")
    epochs = [checked_tags(spec, number) for number in range(1, 6)]
    assert Counter(owners(epochs[0])) == {"a": 8, "b": 11}
    seen = Counter(tag for tags in epochs for tag in tags)
    assert seen == dict.fromkeys(names(10, "a"), 4) | {"b0": 29, "b1": 29, "c0": 1, "c1": 1}


def test_each_repeat_of_a_sampled_sequence_gets_its_own_draws():
    def map_seq(seq, *, rng, **_):
        seq["text"].raw_tensor = np.array(str(rng.rand()))
        return seq

    seqs = seqs_of(combined({"a": post(table(2), map_seq=map_seq)}, sampling_sizes=6))
    assert len({str(seq.data["text"]) for seq in seqs}) == 6


def progress_of(spec):
    with open_dataset(spec) as dataset:
        epoch = dataset.epoch(1)
        return [epoch.complete_frac(position, seq) for position, seq in epoch.numbered()]


@pytest.mark.parametrize("kind", ["indexed", "stream size", "progress only"])
def test_interleave_reports_the_progress_of_each_sequences_member(kind):
    if kind == "progress only":
        parts = {name: post(spec, map_seq_stream=unchanged) for name, spec in members(a=4, b=6).items()}
    else:
        parts = members(kind, a=4, b=6)
    spec = combined(parts, seq_ordering="interleave")
    recorded_from_returnn = [1 / 6, 1 / 4, 2 / 6, 2 / 4, 3 / 6, 4 / 6, 3 / 4, 5 / 6, 1, 1]
    assert progress_of(spec) == pytest.approx(recorded_from_returnn)
    assert progress_of(post(spec, map_seq=unchanged)) == pytest.approx(recorded_from_returnn)


def test_noisy_interleave_reports_the_share_of_all_sequences():
    spec = combined(members(a=4, b=6), seq_ordering="interleave", interleave_gumbel_scale=2.0)
    assert progress_of(spec) == pytest.approx(np.arange(1, 11) / 10)


def test_interleave_follows_the_stepwise_progress_of_workers():
    in_workers = {"class": "MultiProcDataset", "num_workers": 2, "buffer_size": 2}
    parts = {name: in_workers | {"dataset": spec} for name, spec in members(a=4, b=6).items()}
    with open_dataset(combined(parts, seq_ordering="interleave")) as dataset:
        epoch = dataset.epoch(1)
        assert owners(seq.tag for seq in epoch) == "bbaabbaabb"  # Recorded from RETURNN, as is the progress.
        assert [6 * epoch.complete_frac(at) for at in range(10)] == pytest.approx([2, 2, 3, 3, 4, 4, 6, 6, 6, 6])
