import gzip
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.helpers import Bare, dataset, order
from returnn_core import Config, UserError, open_dataset
from returnn_core.kit import Ranks, global_config_ctx

LENGTHS = st.lists(st.integers(0, 6) | st.just(70_000), min_size=1, max_size=40)
PERMUTING = st.sampled_from(
    [
        "default",
        "reverse",
        "sorted",
        "sorted_reverse",
        "random",
        "random:2",
        "laplace",
        "laplace:.3",
        "laplace:50",
        "sort_bin_shuffle:.4",
        "sort_bin_shuffle_x2:50",
    ]
)


def bins_of(items, count):
    return [items[i * len(items) // count : (i + 1) * len(items) // count] for i in range(count)]


@given(LENGTHS, st.integers(1, 50), st.integers(1, 5))
def test_length_modes_equal_their_definition_on_plain_lists(lengths, count, epoch):
    def ours(mode):
        return order(dataset(lengths, seq_ordering=mode), epoch)

    length, everything = lengths.__getitem__, range(len(lengths))
    assert ours("sorted") == sorted(everything, key=length)
    assert ours("sorted_reverse") == sorted(everything, key=length, reverse=True)

    shuffled = np.random.RandomState(epoch).permutation(len(lengths)).tolist()
    parts = [sorted(part, key=length, reverse=i % 2 == 1) for i, part in enumerate(bins_of(shuffled, count))]
    assert ours(f"laplace:{count}") == [i for part in parts for i in part]

    generator = np.random.RandomState(epoch)
    parts = bins_of(sorted(generator.permutation(len(lengths)).tolist(), key=length), count)
    parts = [parts[i] for i in generator.permutation(count)]
    assert ours(f"sort_bin_shuffle:{count}") == [i for part in parts for i in part]
    for part in parts:
        generator.shuffle(part)
    assert ours(f"sort_bin_shuffle_x2:{count}") == [i for part in parts for i in part]


@given(LENGTHS, PERMUTING, st.integers(1, 6), st.integers(1, 4), st.integers(0, 2))
def test_partitions_and_shards_cover_each_sequence_once(lengths, mode, partitions, shards, full_epoch):
    parts = []
    for shard in range(shards):
        opened = dataset(lengths, seq_ordering=mode, partition_epoch=partitions, _num_shards=shards, _shard_index=shard)
        parts += [order(opened, full_epoch * partitions + part + 1) for part in range(partitions)]
    assert sorted(i for part in parts for i in part) == list(range(len(lengths)))
    assert max(map(len, parts)) - min(map(len, parts)) <= 1


def test_default_every_n_says_what_it_leaves_out(caplog):
    assert order(dataset([1] * 7, seq_ordering="default_every_n:3")) == [0, 2, 4, 1, 3, 5]
    assert "leaves out the last 1" in caplog.text


def test_seed_offset_comes_from_option_then_environment_then_config(monkeypatch):
    def seed(**options):
        spec = {"class": Bare, "lengths": [1], **options}
        return open_dataset(spec, ranks=Ranks(2, 4, seed_by_rank=True)).options.seed(1)

    with global_config_ctx(Config({"dataset_random_seed_offset": 5})):
        assert seed() == 1 + 5 + 2 * 16127
        monkeypatch.setenv("RETURNN_RANDOM_SEED_OFFSET", "7")
        assert seed() == 8
        assert seed(random_seed_offset=0) == 1
        assert seed(random_seed_offset=3, fixed_random_seed=0) == 0


def test_a_source_without_metadata_can_be_sorted_and_filtered(tmp_path):
    (tmp_path / "keep").write_text("seq-0\nseq-2\n")
    assert order(dataset([3, 1, 2], Bare, seq_ordering="sorted", seq_list_filter_file=tmp_path / "keep")) == [2, 0]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("keep.txt", b"\xef\xbb\xbfseq-1\r\n\r\n  seq-3 \t\r\n"),
        ("keep.txt", "seq-1\nseq-3".encode("utf-16")),
        ("keep.txt.gz", gzip.compress(b"seq-3\rseq-1\r")),
        ("keep.pkl", pickle.dumps(["seq-1", "seq-3"])),
        ("keep.pkl.gz", gzip.compress(pickle.dumps(["seq-1", "seq-3"], protocol=0))),
    ],
    ids=range(5),
)
def test_filter_lists_as_people_save_them(tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    assert order(dataset([1] * 4, seq_list_filter_file=str(tmp_path / name))) == [1, 3]


def test_a_filter_may_empty_an_epoch_and_reports_unknown_tags(tmp_path, caplog):
    (tmp_path / "keep").write_text("seq-3\nother\n")
    opened = dataset([1] * 4, partition_epoch=2, seq_list_filter_file=tmp_path / "keep")
    assert (list(opened.epoch(1)), order(opened, 2)) == ([], [3])
    assert "1 of 2 tags" in caplog.text and "'other'" in caplog.text


@pytest.mark.parametrize(
    ("content", "message"), [("\n \n", "lists no tags"), ("other\n", "No tag in .*'other'.*'seq-0'")]
)
def test_a_filter_that_keeps_nothing_is_an_error(tmp_path, content, message):
    (tmp_path / "keep").write_text(content)
    with pytest.raises(UserError, match=message):
        dataset([1], seq_list_filter_file=tmp_path / "keep")


def test_lengths_file_replaces_the_sort_lengths_and_must_be_complete(tmp_path):
    (tmp_path / "lens").write_text("{'seq-0': 2.5, 'seq-1': 2}")
    assert order(dataset([1, 9], seq_ordering="sorted", seq_order_seq_lens_file=tmp_path / "lens")) == [1, 0]
    with pytest.raises(UserError, match="no length for 1 sequences: 'seq-2'"):
        dataset([1, 9, 3], seq_order_seq_lens_file=tmp_path / "lens")


def test_epoch_wise_filter_keeps_up_to_the_first_mean_that_reaches_the_limit():
    limits = {(None, 2): {"max_mean_len": 2.5}, (2, 2): {"max_mean_len": 0.5}, (4, None): {"max_mean_len": 0}}
    opened = dataset([9, 1, 5, 2, 7], epoch_wise_filter=limits)
    assert [order(opened, epoch) for epoch in (1, 2, 3, 4)] == [[1, 2, 3], [1], [0, 1, 2, 3, 4], [0, 1, 2, 3, 4]]


def test_repeated_tags_warn_and_cannot_be_looked_up(caplog):
    opened = dataset([1, 2, 3], tags=["a", "b", "a"])
    assert [seq.tag for seq in opened.epoch(1)] == ["a", "b", "a"]
    assert "more than once: 'a'" in caplog.text
    with pytest.raises(UserError, match="more than once: 'a'"):
        opened.epoch(1, seq_list=["b", "a"])
    assert order(dataset([1, 2, 3], tags=["a", "b", "a"], unique_seq_tags=True, seq_ordering="reverse")) == [2, 1]


def test_an_imposed_order_bypasses_the_options():
    opened = dataset([1] * 4, seq_ordering="random", partition_epoch=4)
    assert opened.epoch(1, seq_list=["seq-3", "seq-0", "seq-3"]).indices.tolist() == [3, 0, 3]
    assert [seq.tag for seq in opened.epoch(1, seq_order=np.array([2]))] == ["seq-2"]
    assert list(opened.epoch(1, seq_order=[])) == list(opened.epoch(1, seq_list=[])) == []
    with pytest.raises(UserError, match="1 of the 1 tags asked for are missing: 'x'"):
        opened.epoch(1, seq_list=["x"])
    with pytest.raises(UserError, match="index 4"):
        opened.epoch(1, seq_order=[4])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_ordering": "laplce:.100"}, "Did you mean 'laplace'"),
        ({"seq_ordering": "laplace:0"}, "Write it as laplace"),
        ({"seq_ordering": "sorted:2"}, "Write it as sorted"),
        ({"seq_ordering": "default_every_n"}, "default_every_n:K"),
        ({"partition_epoch": 2, "repeat_epoch": 2}, "cannot both"),
        ({"partition_epoch": 1.5}, "'partition_epoch' is 1.5"),
        ({"_num_shards": 2, "_shard_index": 2}, "_shard_index is 2"),
        ({"epoch_wise_filter": {(1, 2): {"max_mean_length": 3}}}, "Did you mean 'max_mean_len'"),
        ({"epoch_wise_filter": {1: 3}}, "Write it as"),
        ({"lengths": []}, "no sequences"),
    ],
)
def test_bad_options_are_refused_on_opening(options, message):
    with pytest.raises(UserError, match=message):
        dataset(**{"lengths": [1, 2], **options})


def test_numpy_integers_give_the_order_of_plain_ones():
    def orders(whole):
        options = {"partition_epoch": whole(2), "random_seed_offset": whole(3), "_num_shards": whole(2)}
        limit = {(whole(1), whole(2)): {"max_mean_len": whole(9)}}
        opened = dataset(range(1, 41), seq_ordering="random", epoch_wise_filter=limit, **options)
        return [order(opened, whole(epoch)) for epoch in (1, 2, 3)]

    assert orders(np.int32) == orders(int)
