import h5py
import numpy as np
import pytest

from datasets_hdf.helpers import FRAMES, LENGTHS, SEQS, contents, make_file, open_files, streams, values, with_classes
from returnn_core import Stream, UserError, open_dataset
from returnn_core.kit import Batching, iter_batches
from returnn_core_datasets_hdf import HDFDataset


@pytest.mark.parametrize("table", [[[2, -9], [0, 9], [3, 9]], [[2], [0], [3]], LENGTHS])
def test_a_file_without_targets_has_only_data_whatever_its_table(tmp_path, table):
    path = make_file(tmp_path / "a.hdf", {"seqLengths": table})
    assert streams(path) == {"data": Stream("float32", (2,))}
    assert contents(path) == [(tag, {"data": seq}) for tag, seq in zip("abc", SEQS, strict=True)]


def test_a_flat_table_serves_all_keys_and_a_scalar_size_is_the_dim(tmp_path):
    path = make_file(tmp_path / "a.hdf", {"seqLengths": LENGTHS, "targets/data/k": np.arange(5)}, sizes={"k": 9})
    assert streams(path)["k"] == Stream("int64", sparse=True, dim=9)
    assert values(path, key="k") == [[0, 1], [], [2, 3, 4]]


def test_columns_follow_code_points_and_a_target_may_be_called_data(tmp_path):
    entries = {"inputs": None, "labels": [b"ignored"], "seqLengths": [[1, 2], [1, 0], [0, 1]]}
    entries |= {"targets/data/data": [1.0, 2.0, 3.0], "targets/data/Z": [8.0, 9.0]}
    path = make_file(tmp_path / "a.hdf", entries, track_order=True)
    assert streams(path) == {"Z": Stream("float64"), "data": Stream("float64")}
    assert values(path) == [[1, 2], [], [3]]
    assert [tag for tag, _ in contents(path, seq_ordering="sorted")] == ["c", "a", "b"]


@pytest.mark.parametrize("dtype", ["S8", h5py.string_dtype()])
def test_strings_are_utf8_and_top_level_labels_belong_to_data(tmp_path, dtype):
    texts = np.array(["é\n".encode(), b" b ", b""], dtype)
    path = with_classes(tmp_path / "a.hdf", {"seqTags": texts, "labels": texts})
    assert [tag for tag, _ in contents(path)] == streams(path)["data"].labels == ["é\n", " b ", ""]
    assert streams(path)["classes"].labels is None


def test_strings_end_at_their_first_nul(tmp_path):
    path = make_file(tmp_path / "a.hdf", {"seqTags": np.array([b"a\0\xffjunk", b"b", b"\0c"])})
    assert [tag for tag, _ in contents(path)] == ["a", "b", ""]


@pytest.mark.parametrize(
    ("first", "expected"), [(None, ["y"]), ([b"x"], ["x"]), (np.zeros(0), None), ([b"dummy-label"], None)]
)
def test_the_first_label_list_wins(tmp_path, first, expected):
    one = with_classes(tmp_path / "1.hdf", {"targets/labels/classes": first})
    two = with_classes(tmp_path / "2.hdf", {"targets/labels/classes": [b"y"]})
    assert streams(one, two)["classes"].labels == expected


def test_streams_with_more_axes_and_with_strings(tmp_path):
    entries = {"inputs": np.ones((5, 3, 4)), "seqLengths": LENGTHS, "targets/data/text": np.array(list("vwxyz"), "S1")}
    one = make_file(tmp_path / "1.hdf", entries | {"targets/data/cube": np.ones((5, 2, 6), "int8")})
    two = make_file(tmp_path / "2.hdf", entries | {"targets/data/cube": np.ones((5, 7, 6), "int8")})
    assert streams(one, two) == {
        "data": Stream("float64", (3, 4), dim=4),
        "cube": Stream("int8", (None, 6), dim=6),
        "text": Stream("object"),
    }
    assert values(one, key="text") == [[b"v", b"w"], [], [b"x", b"y", b"z"]]
    with open_files(one, two) as dataset:
        shapes = [batch.data["cube"].shape for batch in iter_batches(dataset.epoch(1), Batching(max_seqs=3))]
    assert shapes == [(3, 3, 2, 6), (3, 3, 7, 6)]


def test_additional_keys_are_dropped_with_a_warning_but_keep_their_column(tmp_path, caplog):
    first = with_classes(tmp_path / "1.hdf")
    table = [[2, 0, 3], [0, 1, 0], [3, 0, 0]]
    later = with_classes(tmp_path / "2.hdf", {"targets/data/added": [0.5], "seqLengths": table})
    assert values(first, later, key="classes") == [[4], [5], [6], [4, 5, 6], [], []]
    assert "'added'" in caplog.text
    assert later in caplog.text


def test_a_file_without_sequences_adds_nothing(tmp_path):
    empty = make_file(tmp_path / "0.hdf", {"inputs": None, "seqTags": np.zeros(0), "seqLengths": np.zeros((0, 2))})
    full = with_classes(tmp_path / "1.hdf")
    assert contents(empty, full, empty) == contents(full)
    with pytest.raises(UserError, match="no sequences"):
        open_files(empty)


@pytest.mark.parametrize("window", [2, 3])
def test_window_puts_neighbours_side_by_side(tmp_path, window):
    with open_files(make_file(tmp_path / "a.hdf"), window=window) as dataset:
        (batch,) = iter_batches(dataset.epoch(1), Batching(max_seqs=3))
        assert dataset.streams["data"] == Stream("float32", (6,))
    assert batch.data["data"][0].tolist() == [[0, 0, 0, 1, 2, 3], [0, 1, 2, 3, 0, 0], [0] * 6]
    assert batch.lengths["data"].tolist() == LENGTHS


def test_times_are_no_key_but_can_be_asked_for(tmp_path):
    source = HDFDataset([make_file(tmp_path / "1.hdf"), make_file(tmp_path / "2.hdf", {"times": FRAMES / 2})])
    assert list(source.streams) == ["data"]
    assert source.times(2) is None
    assert source.times(5).tolist() == (FRAMES[2:] / 2).tolist()


def test_the_cache_size_changes_nothing(tmp_path):
    assert values(make_file(tmp_path / "a.hdf"), cache_byte_size=-1) == SEQS
    assert values(tmp_path / "a.hdf", cache_byte_size=0, partition_epoch=2) == SEQS[:2]
    with pytest.raises(UserError, match="cache_byte_size=-1 does not go with partition_epoch=2"):
        values(tmp_path / "a.hdf", cache_byte_size=-1, partition_epoch=2)


def test_the_cache_manager_supplies_the_file(tmp_path, monkeypatch):
    copy = make_file(tmp_path / "copy.hdf", {"inputs": -FRAMES})
    (tmp_path / "cf").write_text(f"#!/bin/sh\necho {copy}\n")
    (tmp_path / "cf").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert values(make_file(tmp_path / "a.hdf"), use_cache_manager=True) == values(copy) != SEQS


def test_a_path_object_stands_for_an_hdf_dataset(tmp_path):
    make_file(tmp_path / "a.hdf")
    with open_dataset(tmp_path / "a.hdf") as dataset:
        assert [len(seq.data["data"]) for seq in dataset.epoch(1)] == list(LENGTHS)
