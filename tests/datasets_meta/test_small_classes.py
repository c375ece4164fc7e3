"""AnythingDataset and MultiEpochDataset."""

from itertools import islice

import pytest

from datasets_meta.helpers import KINDS, checked, checked_tags, meta, names, of_kind, table, tags_of, variable
from returnn_core import Stream, UserError, open_dataset
from returnn_core.testing import check_dataset

KEYS = {"data": {"dim": 2, "shape": (None, 2), "dtype": "float32"}, "text": {"shape": (), "dtype": "string"}}
ANYTHING = {"class": "AnythingDataset", "data_keys": KEYS}


def multi_epoch(dataset, count, **options):
    return {"class": "MultiEpochDataset", "dataset": dataset, "multi_epoch": count, **options}


def test_anything_gives_zeros_for_any_tag_and_its_shape_leaves_out_time():
    with open_dataset(meta(table(3, seq_ordering="reverse"), ANYTHING, seq_order_control_dataset="a")) as dataset:
        assert dataset.streams["classes"] == Stream("float32", (2,))
        seqs = checked(dataset.epoch(1))
    assert [(seq.tag, seq.data["classes"].tolist()) for seq in seqs] == [(tag, [[0, 0]]) for tag in names(3)[::-1]]
    check_dataset(meta(table(7), ANYTHING))


def test_anything_is_endless_without_an_order():
    with open_dataset(ANYTHING | {"seq_ordering": "random"}) as dataset:
        assert [seq.tag for _, seq in islice(dataset.epoch(1).numbered(10**9), 1)] == ["seq-1000000000"]
        assert [seq.tag for seq in dataset.epoch(1, seq_order=[7, 3])] == ["seq-0", "seq-1"]


@pytest.mark.parametrize("kind", KINDS)
def test_multi_epoch_chains_the_inner_epochs(kind):
    inner = of_kind(kind, 7, seq_ordering="random", partition_epoch=2)
    assert checked_tags(multi_epoch(inner, 3), 2) == [tag for number in (4, 5, 6) for tag in tags_of(inner, number)]
    with open_dataset(multi_epoch(inner, 3)) as dataset:
        assert [seq.tag for seq in dataset.epoch(2, seq_list=["s3", "s1"])] == ["s3", "s1"]
    check_dataset(multi_epoch(inner, 2), partitions=1)


def test_multi_epoch_passes_over_an_empty_inner_epoch():
    inner = table(2, partition_epoch=3)
    assert checked_tags(multi_epoch(inner, 5)) == names(2) * 2
    assert checked_tags(multi_epoch(variable(lambda **_: inner), 5)) == names(2) * 2


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (multi_epoch(table(2), 0), "multi_epoch is 0"),
        (ANYTHING | {"data_keys": {"x": {"dim": 2, "dtype": "int32"}}}, "'x' of data_keys.*needs the option 'shape'"),
        (ANYTHING | {"data_keys": {"x": {"shape": [None], "dtype": "real"}}}, "dtype is 'real'"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        open_dataset(spec)
