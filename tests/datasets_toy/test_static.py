import numpy as np
import pytest

from returnn_core import Stream, UserError, open_dataset


def static(lengths=(3, 1, 2), **options):
    data = [{"data": np.ones((n, 2), "float32"), "classes": np.zeros(4 - n, "int32")} for n in lengths]
    return {"class": "StaticDataset", "data": data, **options}


def tags(spec):
    return [seq.tag for seq in open_dataset(spec).epoch(1)]


@pytest.mark.parametrize(
    ("options", "classes"),
    [
        ({}, None),
        ({"output_dim": 5, "input_dim": 2, "target_list": ["classes"]}, 5),
        ({"output_dim": {"classes": 5, "data": 2}}, 5),
        ({"output_dim": {"classes": [5, 1], "data": (2, 2)}}, 5),
    ],
)
def test_streams_come_from_the_options_or_the_data(options, classes):
    expected = {"data": Stream("float32", (2,)), "classes": Stream("int32", sparse=True, dim=classes)}
    assert open_dataset(static(**options)).streams == expected


def test_a_middle_axis_may_vary():
    dataset = open_dataset(static(data=[{"x": np.ones((1, size, 4, 2))} for size in (3, 5)]))
    assert dataset.streams["x"] == Stream("float64", (None, 4, 2))


def test_sorting_goes_by_data_or_else_the_first_key_by_name():
    assert tags(static(seq_ordering="sorted")) == ["seq-1", "seq-2", "seq-0"]
    assert tags(static(seq_ordering="sorted", data=[{"z": [1], "a": [1, 1]}, {"z": [1, 1], "a": [1]}])) == [
        "seq-1",
        "seq-0",
    ]


def test_shards_divide_the_sequences():
    assert [tags(static(_num_shards=2, _shard_index=index)) for index in (0, 1)] == [["seq-0", "seq-1"], ["seq-2"]]


def test_changing_a_sequence_does_not_change_the_next_epoch():
    dataset = open_dataset(static())
    for seq in dataset.epoch(1):
        seq.data["data"] *= 2
    assert [seq.data["data"].sum() for seq in dataset.epoch(2)] == [6, 2, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data": []}, "list of one or more dicts"),
        ({"data": [{"a": [1]}, {"b": [1]}]}, r"data\[1\] has the keys \['b'\]"),
        ({"data": [{"a": [1]}, {"a": [0.5]}]}, r"data\[1\]\['a'\] is float64"),
        ({"data": [{"a": [[1]]}, {"a": [[1, 2]]}]}, r"data\[1\]\['a'\] is int64 of shape \(1, 2\)"),
        ({"data": [{"a": 1}]}, "time as its first axis"),
        ({"input_dim": 3}, r"'data' is declared as \(3, 2\)"),
        ({"output_dim": {"classes": (5, 2)}}, r"'classes' is declared as \(5, 2\)"),
        ({"output_dim": {"clases": 5}}, "Did you mean 'classes'"),
        ({"data": [{"a": [[1], [1, 2]]}]}, r"data\[0\]\['a'\] has rows of different lengths"),
        *(({"input_dim": value}, "input_dim is") for value in ("2", [2], 2.5, -2)),
        *(({"target_list": value}, "target_list is") for value in (5, "classes", [["classes"]], True)),
        *(({"output_dim": value}, "output_dim declares") for value in ("ab", 2.5, -1, [5], {"classes": (5, 1, 1)})),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        open_dataset(static(**options))


@pytest.mark.parametrize(("target_list", "targets"), [(None, ["classes"]), (["data"], ["data"]), ([], [])])
def test_target_list_names_the_targets(target_list, targets):
    assert open_dataset(static(target_list=target_list)).target_keys == targets
