import os
import shutil

import h5py
import numpy as np
import pytest

from datasets_hdf.helpers import make_file
from returnn_core import UserError, open_dataset
from returnn_core.testing import check_dataset


def make(path, lengths=(2, 0, 3), dim=2, names_dtype=None):
    """Writes a file as i6 recipes do, and gives what it holds."""
    random, seqs = np.random.RandomState(len(lengths)), {}
    with h5py.File(path, "w") as root:
        root.create_group("streams/features").attrs["parser"] = "feature_sequence"
        root.create_group("streams/classes").attrs["parser"] = np.bytes_("sparse")
        root["streams/classes/feature_names"] = [b"label"] * 7
        for number, length in enumerate(lengths):
            tag = f"é/{path.stem}/{number}"
            seqs[tag] = {"features": random.rand(length, dim).astype("f4"), "classes": random.randint(7, size=length)}
            for key, array in seqs[tag].items():
                root[f"streams/{key}/data/" + tag.replace("/", "\\")] = array
        root["seq_names"] = np.array([tag.encode() for tag in seqs], names_dtype or h5py.string_dtype())
    return seqs


def spec(*paths, **options):
    return {"class": "NextGenHDFDataset", "files": list(paths), "input_stream_name": "features", **options}


def tags(spec):
    with open_dataset(spec) as dataset:
        return [seq.tag for seq in dataset.epoch(1)]


def test_the_contract(tmp_path):
    make(tmp_path / "a", range(9))
    check_dataset(spec(tmp_path / "a", seq_ordering="laplace:2"))


@pytest.mark.parametrize("seed", range(3))
def test_any_files_read_back_sorted_by_the_input(tmp_path, seed):
    first, second = np.random.RandomState(seed).permutation(8).reshape(2, 4)
    expected = (
        make(tmp_path / "a", first) | make(tmp_path / "empty", []) | make(tmp_path / "b", second, names_dtype="S")
    )
    with open_dataset(spec(*(tmp_path / name for name in ("a", "empty", "b")), seq_ordering="sorted")) as dataset:
        described = {key: (stream.dim, stream.sparse) for key, stream in dataset.streams.items()}
        seqs = list(dataset.epoch(1))
    assert described == {"data": (2, False), "features": (2, False), "classes": (7, True)}
    assert [len(seq.data["data"]) for seq in seqs] == list(range(8))
    for seq in seqs:
        np.testing.assert_equal(seq.data, {"data": expected[seq.tag]["features"], **expected[seq.tag]})


@pytest.mark.parametrize(
    ("array", "message"),
    [
        (None, "There is no array 'streams/features/data/é"),
        ({"shape": (3, 5), "dtype": "f4"}, r"'features' of 'é/a/2' is float32 in the shape \(3, 5\)"),
        ({"shape": (2**40, 2), "dtype": "f4", "chunks": (9, 2)}, "more than the limit"),
    ],
)
def test_a_bad_sequence_is_named_and_can_be_skipped(tmp_path, array, message):
    make(tmp_path / "a")
    with h5py.File(tmp_path / "a", "r+") as root:
        del root["streams/features/data/é\\a\\2"]
        if array:
            root.create_dataset("streams/features/data/é\\a\\2", **array)
    with pytest.raises(UserError, match=f"/a: .*{message}"):
        tags(spec(tmp_path / "a"))
    assert tags(spec(tmp_path / "a", skip_bad_seqs=1)) == ["é/a/0", "é/a/1"]


def test_files_that_do_not_fit_are_refused_on_opening(tmp_path):
    make(tmp_path / "a")
    make(tmp_path / "b", dim=3)
    with pytest.raises(UserError, match=r"/b has .*dim=3.* for 'features'"):
        open_dataset(spec(tmp_path / "a", tmp_path / "b"))
    with pytest.raises(UserError, match="Did you mean 'features'"):
        open_dataset(spec(tmp_path / "a", input_stream_name="feature"))
    with pytest.raises(UserError, match="use HDFDataset"):
        open_dataset(spec(make_file(tmp_path / "c")))
    with h5py.File(tmp_path / "b", "r+") as root:
        root["streams/classes"].attrs["parser"] = "segment_alignment"
    with pytest.raises(UserError, match="'classes' has the parser 'segment_alignment'"):
        open_dataset(spec(tmp_path / "b"))
    os.truncate(tmp_path / "a", 5000)
    with pytest.raises(UserError, match="/a is cut short"):
        open_dataset(spec(tmp_path / "a"))


def test_a_file_that_is_overwritten_while_open_is_an_error(tmp_path):
    make(tmp_path / "a")
    make(tmp_path / "b", [900] * 5)
    with open_dataset(spec(tmp_path / "a", skip_bad_seqs=9)) as dataset:
        assert len(list(dataset.epoch(1))) == 3
        shutil.copyfile(tmp_path / "b", tmp_path / "a")
        with pytest.raises(UserError, match="/a has changed"):
            list(dataset.epoch(2))
