import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_distribute.helpers import all_tags, distribute, shuffled_lines, streamed_lines, tags, write_files
from returnn_core import UserError, open_dataset
from returnn_core.kit import Ranks
from returnn_core_datasets_distribute.split import split_by_size


@pytest.mark.parametrize(
    ("sizes", "count", "bins"),
    [
        ([1, 1, 1, 1], 2, [[1, 1], [1, 1]]),
        ([1, 2, 1], 2, [[1, 2], [1]]),  # A tie keeps the entry.
        ([100, 1, 1, 1, 1], 3, [[100], [1, 1], [1, 1]]),  # The goal is recomputed.
        ([1, 1, 1, 100], 3, [[1, 1], [1], [100]]),  # No bin stays empty.
        ([8, 9, 3, 3, 3, 4], 3, [[8], [9], [3, 3, 3, 4]]),  # The 9 opens a bin, so the goal is 13 / 2, not 22 / 2.
        ([0, 0, 0], 2, [[0, 0], [0]]),
    ],
)
def test_the_split(sizes, count, bins):
    assert [sizes[part] for part in split_by_size(sizes, count)] == bins


@given(st.lists(st.integers(0, 10**12) | st.integers(0, 5), min_size=1, max_size=40), st.data())
def test_bins_are_consecutive_and_never_empty(sizes, data):
    count = data.draw(st.integers(1, len(sizes)))
    bins = [list(range(len(sizes)))[part] for part in split_by_size(sizes, count)]
    assert len(bins) == count and all(bins) and [i for part in bins for i in part] == list(range(len(sizes)))


def inner_distribute(files):
    return distribute(files, shuffled_lines, seq_ordering="random", distrib_shard_files=True)


@settings(max_examples=40)
@given(
    parts=st.integers(1, 3),
    size=st.integers(1, 3),
    workers=st.integers(1, 2),
    ranks_by=st.sampled_from(["files", "engine", "both", "files, unseeded"]),
    ordering=st.sampled_from(["default", "random"]),
    get=st.sampled_from([shuffled_lines, streamed_lines, inner_distribute]),
    full_epoch=st.integers(0, 2),
    data=st.data(),
)
def test_each_sequence_comes_once_per_full_epoch(
    tmp_path_factory, parts, size, workers, ranks_by, ordering, get, full_epoch, data
):
    least = parts * size * workers
    counts = data.draw(st.lists(st.integers(1, 6), min_size=least, max_size=least + 5))
    files = write_files(tmp_path_factory.mktemp("files"), counts)
    spec = distribute(
        files, get, partition_epoch=parts, seq_ordering=ordering, distrib_shard_files=ranks_by != "engine"
    )
    workers, seen = 1 if ranks_by == "files, unseeded" else workers, []
    for rank in range(size):
        for worker in range(workers):
            shards, shard = (size, rank) if ranks_by in ("engine", "both") else (1, 0)
            defaults = {"_num_shards": shards * workers, "_shard_index": shard * workers + worker}
            with open_dataset(spec, defaults=defaults, ranks=Ranks(rank, size, ranks_by == "files")) as dataset:
                seen += [tag for part in range(parts) for tag in tags(dataset.epoch(full_epoch * parts + part + 1))]
    assert sorted(seen) == all_tags(counts)


def epochs(spec, numbers=(1, 2), **how):
    with open_dataset(spec, **how) as dataset:
        return [tags(dataset.epoch(number)) for number in numbers]


def test_sharded_files_drop_the_ranks_seed_term_at_both_levels(files):
    spec = distribute(files, shuffled_lines, seq_ordering="random", partition_epoch=2)
    ranks = Ranks(1, 2, seed_by_rank=True)
    by_hand = epochs({**spec, "_num_shards": 2, "_shard_index": 1})
    assert epochs({**spec, "distrib_shard_files": True}, ranks=ranks) == by_hand
    assert epochs(spec, ranks=ranks) == epochs({**spec, "random_seed_offset": 16127}) != epochs(spec)


def test_the_sub_dataset_is_read_at_the_full_epoch_with_the_inherited_offset(files):
    spec = distribute(files, shuffled_lines, partition_epoch=2, random_seed_offset=5, fixed_random_seed=3)
    second_half = all_tags([3] * 6)[9:]
    assert epochs(spec, [6]) == [[second_half[i] for i in np.random.RandomState(3 + 5).permutation(9)]]


def test_a_shard_takes_consecutive_bins(files):
    spec = distribute(files, partition_epoch=3, _num_shards=2, _shard_index=1)
    assert [epoch[0] for epoch in epochs(spec, (1, 2, 3, 4))] == ["3-0", "4-0", "5-0", "3-0"]


def test_no_data_is_lost_without_the_sharding_fix(files, caplog):
    spec = distribute(files, _num_shards=2, sharding_fix=False)
    assert epochs(spec, [1]) == [all_tags([3] * 3)] and "sharding_fix=False" in caplog.text


def test_a_sub_dataset_may_ask_for_a_shard_itself(files):
    spec = distribute(files[:1], lambda f: {**shuffled_lines(f), "seq_ordering": "default", "_num_shards": 3})
    assert epochs(spec, [1]) == [["0-0"]]


def test_two_explicit_divisions_are_refused(files):
    with pytest.raises(UserError, match="would both divide"):
        open_dataset(distribute(files, distrib_shard_files=True, _num_shards=2), ranks=Ranks(0, 2, True))


def test_too_few_entries_are_an_early_error(files):
    with pytest.raises(UserError, match=r"has 6 entries.*at least 8"):
        open_dataset(distribute(files, partition_epoch=4, distrib_shard_files=True), ranks=Ranks(0, 2, True))


def test_a_repeated_file_counts_each_time(files):
    first, second = epochs(distribute([files[0]] * 3 + files[1:4], partition_epoch=2))
    assert first == all_tags([3]) * 3 and len(second) == 9
