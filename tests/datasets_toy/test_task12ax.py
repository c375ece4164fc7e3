import math
import pickle
import re
from itertools import islice

import pytest

from returnn_core import UserError, open_dataset


def task(**options):
    return open_dataset({"class": "Task12AXDataset", **options})


def spelled(seq):
    return "".join("123ABCXYZ"[index] for index in seq.data["data"].argmax(1))


def first(epoch, count=4):
    return [(seq.tag, spelled(seq)) for seq in islice(epoch, count)]


def test_the_class_marks_ax_after_one_and_by_after_two():
    for seq in task(num_seqs=30).epoch(1):
        text = spelled(seq)
        ends = {match.end() - 1 for match in re.finditer(r"A[123CZ]*X|B[123CZ]*Y", text)}
        wanted = {"X": ["1"], "Y": ["2"]}
        expected = [t in ends and re.findall("[12]", text[:t])[-1:] == wanted[text[t]] for t in range(len(text))]
        assert 10 <= len(text) < 100 and seq.data["classes"].tolist() == expected


def test_content_changes_with_the_full_epoch_unless_the_seed_is_fixed():
    whole, halves = task(num_seqs=4), task(num_seqs=4, partition_epoch=2)
    assert first(halves.epoch(3)) + first(halves.epoch(4)) == first(whole.epoch(2)) != first(whole.epoch(1))
    assert first(task(num_seqs=4, fixed_random_seed=2).epoch(9)) == first(whole.epoch(2))


@pytest.mark.parametrize("options", [{}, {"num_seqs": math.inf, "seq_ordering": "sorted"}])
def test_without_a_size_it_is_an_endless_stream_of_the_same_sequences(options):
    epoch = pickle.loads(pickle.dumps(task(**options))).epoch(2)
    assert epoch.size is None
    assert first(epoch) == first(task(num_seqs=4).epoch(2))


def test_shards_of_an_endless_stream_share_nothing():
    assert first(task(_num_shards=2, _shard_index=1).epoch(1), 2) == first(task().epoch(1))[1::2]


@pytest.mark.parametrize("ordering", ["sorted", "sorted_reverse", lambda **_: "sorted"])
def test_sorting_acts_as_the_default_order(ordering):
    assert first(task(num_seqs=4, seq_ordering=ordering).epoch(1)) == first(task(num_seqs=4).epoch(1))


def test_sequences_can_be_asked_for_by_tag():
    dataset = task(num_seqs=4)
    assert first(dataset.epoch(1, seq_list=["seq-3", "seq-1"])) == first(dataset.epoch(1))[::-2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_ordering": "random"}, "endless .* Set num_seqs"),
        ({"seq_list_filter_file": "tags"}, "'seq_list_filter_file'. Set num_seqs"),
        ({"num_seqs": 4, "seq_ordering": "laplace"}, "no lengths to sort by"),
        ({"num_seqs": 0}, "num_seqs is 0"),
        ({"num_seqs": "4"}, "num_seqs is '4'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        task(**options).epoch(1)
