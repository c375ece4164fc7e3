import gc
import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_hdf.helpers import contents, make_file, streams, values
from returnn_core import Stream, UserError
from returnn_core_datasets_hdf import SimpleHDFWriter
from support import CONFORMANCE_FILES

ONES = np.ones((2, 3, 4), "float32")
TAGS = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=5)


def write(path, *batches, **options):
    with SimpleHDFWriter(path, **{"dim": 4, **options}) as writer:
        for batch in batches:
            writer.insert_batch(*batch)
    return path


@given(st.lists(st.lists(st.tuples(TAGS, st.integers(0, 5)), min_size=1, max_size=4), min_size=1, max_size=4))
def test_what_is_written_is_read(tmp_path_factory, batches):
    path, expected, buffer = tmp_path_factory.mktemp("out") / "a.hdf", [], np.zeros((4, 5, 2))
    with SimpleHDFWriter(path, dim=2) as writer:
        for batch in batches:
            tags, lengths = zip(*batch, strict=True)
            buffer += np.arange(40).reshape(buffer.shape)  # Callers reuse their arrays.
            inputs, scores = buffer[: len(tags), : max(lengths)], buffer[: len(tags), 0, 0]
            writer.insert_batch(inputs, lengths, tags, {"score": scores})
            for row, (tag, length) in enumerate(batch):
                expected.append((tag, {"data": inputs[row, :length].tolist(), "score": [scores[row]]}))
        assert not path.exists()
    assert contents(path) == expected
    assert os.listdir(path.parent) == ["a.hdf"]


def test_the_layout_is_that_of_returnn(tmp_path):
    path = write(tmp_path / "a.hdf", ([[1, 2], [3, 0]], [2, 1], ["x", "ü"]), ndim=1, labels=list("aébc"))
    with h5py.File(path) as root:
        assert dict(root.attrs) == {"inputPattSize": 4, "numLabels": 4, "numDims": 1, "numSeqs": 2, "numTimesteps": 3}
        assert list(root) == ["inputs", "labels", "seqLengths", "seqTags"]
        np.testing.assert_array_equal(root["seqLengths"], np.array([[2, 0], [1, 0]], "int32"), strict=True)
        assert h5py.check_string_dtype(root["seqTags"].dtype) == ("utf-8", None)
    assert streams(path) == {"data": Stream("int64", sparse=True, dim=4, labels=list("aébc"))}


def test_large_files_have_full_width_chunks(tmp_path):
    frames = np.random.RandomState(0).rand(7, 1, 1000, 80).astype("float32")
    path = write(tmp_path / "a.hdf", *((batch, [1000], ["t"]) for batch in frames), dim=80)
    with h5py.File(path) as root:
        assert root["inputs"].chunks[1] == 80
        np.testing.assert_array_equal(root["inputs"], frames.reshape(-1, 80))


def test_several_dynamic_axes_are_flattened_and_none_is_one_frame(tmp_path):
    batch = (np.arange(12).reshape(2, 2, 3), {0: [2, 1], 1: [2, 3]}, ["a", "b"])
    path = write(tmp_path / "a.hdf", batch, dim=None, ndim=2)
    assert contents(path) == [
        ("a", {"data": [0, 1, 3, 4], "sizes": [2, 2]}),
        ("b", {"data": [6, 7, 8], "sizes": [1, 3]}),
    ]
    assert streams(path)["sizes"] == Stream("int32", sparse=True, dim=1)
    assert values(write(tmp_path / "b.hdf", (ONES[:, 0], {}, ["a", "b"]), ndim=1)) == [[[1] * 4]] * 2


def test_extras_keep_their_padding_type_and_labels(tmp_path):
    extra = {"k": [[1, 2], [3, 0]], "Dense": ONES, "text": ["é", "z"]}
    options = {"extra_type": {"k": (5, 1, "int16")}, "extra_labels": {"k": ["x", "ö"]}}
    path = write(tmp_path / "a.hdf", (ONES, [3, 1], ["a", "b"], extra), **options)
    assert streams(path)["k"] == Stream("int16", sparse=True, dim=5, labels=["x", "ö"])
    assert streams(path)["Dense"] == Stream("float32", (4,))
    assert values(path, key="k") == extra["k"]
    assert values(path, key="text") == [["é".encode()], [b"z"]]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": ONES[..., :2]}, "dim is 4"),
        ({"inputs": ONES[..., 0]}, "ndim=2"),
        ({"seq_len": [2, 1]}, "largest seq_len of axis 0 is 2"),
        ({"seq_len": [3]}, "each of the 2"),
        ({"seq_len": [3, -1]}, "0 or more"),
        ({"seq_len": {1: [4, 4]}}, "leading axes"),
        ({"seq_tag": "cd"}, "one tag a row"),
        ({"seq_tag": ["c", "d\0"]}, "NUL"),
        ({"seq_tag": ["c", 4]}, "not a string"),
        ({"extra": None}, "lacks the extra 'k'"),
        ({"extra": {"k": [1, 2], "new": [1, 2]}}, "Earlier sequences lack"),
        ({"extra": {"k": [1, 2], "data": [1, 2]}}, "used for the inputs"),
        ({"extra": {"k": [1]}}, "Give it 2 rows"),
        ({"extra": {"k": [[1], [2, 3]]}}, "differ in shape"),
        ({"extra": {"k": ONES}}, "Only the time axis"),
        ({"extra": {"k": [1, 300]}}, "cannot hold"),
        ({"extra": {"k": [1, 1.5]}}, "cannot hold"),
    ],
)
def test_a_refused_batch_changes_nothing(tmp_path, change, message):
    good = {"inputs": ONES, "seq_len": [3, 1], "seq_tag": ["a", "b"], "extra": {"k": [1, 2]}}
    with SimpleHDFWriter(tmp_path / "a.hdf", 4, extra_type={"k": (3, 1, "int8")}) as writer:
        writer.insert_batch(**good)
        with pytest.raises(UserError, match=f"a.hdf: .*{message}"):
            writer.insert_batch(**good | change)
    assert values(tmp_path / "a.hdf", key="k") == [[1], [2]]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"swmr": True}, "swmr"),
        ({"labels": ["a"]}, "1 labels, but dim is 4"),
        ({"extra_type": {"k": "int32"}}, "extra_type"),
        ({"extra_type": {"k": (1, 1, "integer32")}}, "dtype integer32"),
        ({"extra_type": {"a/b": (1, 1, "int32")}}, "without '/'"),
        ({"extend_existing_file": True}, "does not exist"),
    ],
)
def test_bad_arguments_leave_no_file(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        write(tmp_path / "a.hdf", **options)
    assert not os.listdir(tmp_path)


def test_nothing_is_overwritten(tmp_path):
    late = SimpleHDFWriter(tmp_path / "a.hdf", 4)
    late.insert_batch(ONES, [3, 3], ["late-1", "late-2"])
    path = write(tmp_path / "a.hdf", (ONES, [3, 1], ["a", "b"]))
    with pytest.raises(UserError, match="exists already"):
        write(path)
    with pytest.raises(UserError, match="Something else wrote"):
        late.close()
    assert [tag for tag, _ in contents(path, late.tmp_filename)] == ["a", "b", "late-1", "late-2"]


def test_an_exception_or_a_forgotten_close_leaves_nothing(tmp_path, caplog):
    with pytest.raises(ZeroDivisionError), SimpleHDFWriter(tmp_path / "a.hdf", 4) as writer:
        writer.insert_batch(ONES, [3, 1], ["a", "b"])
        raise ZeroDivisionError
    with pytest.raises(UserError, match="closed"):
        writer.insert_batch(ONES, [3, 1], ["a", "b"])
    SimpleHDFWriter(tmp_path / "b.hdf", 4)
    gc.collect()
    assert not os.listdir(tmp_path)
    assert "b.hdf is not written" in caplog.text


def test_a_file_from_returnn_can_be_extended(tmp_path):
    path = tmp_path / "a.hdf"
    path.write_bytes((CONFORMANCE_FILES / "dense.hdf").read_bytes())
    before = contents(path)
    write(path, (np.ones((1, 1, 5)), [1], ["new"]), dim=5, extend_existing_file=True)
    assert contents(path) == [*before, ("new", {"data": [[1] * 5]})]
    with h5py.File(path) as root:
        assert (root.attrs["numSeqs"], root.attrs["numTimesteps"]) == (8, 39)


def test_extending_keeps_extras_and_refuses_what_does_not_fit(tmp_path):
    path = write(tmp_path / "a.hdf")
    for start in (1, 3):
        write(path, (ONES, [3, 1], ["a", "b"], {"k": [start, start + 1]}), extend_existing_file=True)
    for options in ({"dim": 5}, {"labels": list("abcd")}, {"extra_type": {"k": (1, 1, "float32")}}):
        with pytest.raises(UserError, match="Write a new file"):
            write(path, extend_existing_file=True, **options)
    with pytest.raises(UserError, match="fixed size"):
        write(make_file(tmp_path / "b.hdf"), dim=2, extend_existing_file=True)
    assert values(path, key="k") == [[1], [2], [3], [4]]


EXTEND = """
import os, resource, sys, numpy
from returnn_core_datasets_hdf import SimpleHDFWriter
if sys.argv[1] == "full":
    resource.setrlimit(resource.RLIMIT_FSIZE, (500_000, 500_000))
writer = SimpleHDFWriter("a.hdf", 4, extend_existing_file=True)
writer.insert_batch(numpy.ones((1, 200_000, 4)), [200_000], ["long"])
os.kill(os.getpid(), 9)
"""


@pytest.mark.parametrize(("mishap", "status"), [("killed", -signal.SIGKILL), ("full", 1)])
def test_a_crash_while_extending_leaves_the_old_file(tmp_path, mishap, status):
    before = write(tmp_path / "a.hdf", (ONES, [3, 1], ["a", "b"])).read_bytes()
    result = subprocess.run([sys.executable, "-c", EXTEND, mishap], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == status, result.stderr
    assert (tmp_path / "a.hdf").read_bytes() == before
    if mishap == "full":
        assert "UserError: Cannot write" in result.stderr
        assert os.listdir(tmp_path) == ["a.hdf"]
