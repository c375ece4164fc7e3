import os
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest

from datasets_hdf.helpers import FRAMES, SEQS, contents, make_file, open_files, values, with_classes
from returnn_core import UserError


def test_one_error_names_every_bad_file(tmp_path):
    good = make_file(tmp_path / "good.hdf")
    (tmp_path / "empty.hdf").touch()
    (tmp_path / "cut.hdf").write_bytes(Path(good).read_bytes()[:-5])
    (tmp_path / "text.hdf").write_text("tag 1 2 3\n")
    h5py.File(tmp_path / "other.hdf", "w").close()
    faults = {
        "absent": "not exist",
        "empty": "is empty",
        "cut": "cut short",
        "text": "not an HDF5",
        "other": "no array",
    }
    with pytest.raises(UserError, match="5 files are bad") as caught:
        open_files(good, *(tmp_path / f"{name}.hdf" for name in faults))
    for line, (name, fault) in zip(str(caught.value).splitlines()[1:], faults.items(), strict=True):
        assert f"{name}.hdf" in line
        assert fault in line


@pytest.mark.parametrize(
    ("entries", "message"),
    [
        ({"inputs": FRAMES[:4]}, "adds up to 5 frames for 'inputs', which has 4"),
        ({"inputs": np.ones((6, 2))}, "adds up to 5 frames for 'inputs', which has 6"),
        ({"seqLengths": [3, -1, 3]}, "Row 1 .* length -1"),
        ({"seqLengths": [2, 2**32, 3]}, "Row 1 .* length 4294967296"),
        ({"seqLengths": [2.0, 0.0, 3.0]}, "table of integers"),
        ({"seqLengths": np.ones((3, 3), int)}, "3 columns for the 1 keys"),
        ({"seqTags": [b"a", b"b"]}, "3 rows, but 'seqTags' has 2"),
        ({"seqTags": [1, 2, 3]}, "list of strings"),
        ({"seqTags": np.zeros(0), "seqLengths": np.zeros((0, 2))}, "adds up to 0"),
        ({"labels": [1, 2]}, "'labels' is not a readable list of strings"),
        ({"inputs": None}, "neither 'inputs' nor targets"),
        ({"inputs": 3}, "'inputs' is not an array"),
        ({"inputs": np.zeros(5, "i4,f4")}, "numbers or strings"),
        ({"inputs": np.arange(5)}, "'inputPattSize' is None"),
        ({"inputs": h5py.SoftLink("/nowhere")}, "link to something absent"),
        ({"targets/data/data": FRAMES}, "Rename the target"),
        ({"targets/data/k": [1.0]}, "0 frames for 'targets/data/k'"),
        (
            {"inputs": {"shape": (5, 2), "dtype": "f4", "compression": 40000, "allow_unknown_filter": True}},
            "filter 40000",
        ),
    ],
)
def test_an_inconsistent_file_is_refused_on_opening(tmp_path, entries, message):
    with pytest.raises(UserError, match=f"bad.hdf.*{message}"):
        open_files(make_file(tmp_path / "bad.hdf", entries))


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (make_file, "lacks the key 'classes'"),
        (lambda path: with_classes(path, dim=8), "'classes' as int32 with dim 8"),
        (lambda path: with_classes(path, {"inputs": FRAMES.astype("f8")}), "'data' as float64"),
        (lambda path: with_classes(path, {"inputs": FRAMES[:, :1]}), "'data' as float32 with dim 1"),
    ],
)
def test_files_that_differ_are_both_named(tmp_path, make, message):
    with pytest.raises(UserError, match=f"2.hdf .*{message}.*1.hdf"):
        open_files(with_classes(tmp_path / "1.hdf"), make(tmp_path / "2.hdf"))


@pytest.mark.parametrize("options", [{"files": []}, {"files": None}, {"files": [["a"]]}, {"window": 0}, {"window": 3}])
def test_bad_options_are_named(tmp_path, options):
    sparse = make_file(tmp_path / "a.hdf", {"inputs": np.arange(5)}, attrs={"inputPattSize": 5})
    with pytest.raises(UserError, match=f"option '{next(iter(options))}'"):
        open_files(sparse, **options)


def test_a_tag_that_is_not_utf8_is_located(tmp_path):
    with pytest.raises(UserError, match=r"a\.hdf: entry 1 of 'seqTags'.*not UTF-8"):
        contents(make_file(tmp_path / "a.hdf", {"seqTags": np.array([b"a", b"caf\xe9", b"c"])}))


@pytest.mark.parametrize("kind", ["link", "storage", "virtual"])
def test_data_in_other_files_must_be_allowed_and_present(tmp_path, kind):
    other = make_file(tmp_path / "other") if kind != "storage" else str(tmp_path / "other")
    inputs = {"link": h5py.ExternalLink(other, "inputs"), "storage": {"data": FRAMES, "external": other}}.get(kind)
    path = make_file(tmp_path / "a.hdf", {"inputs": inputs})
    if kind == "virtual":
        layout = h5py.VirtualLayout(FRAMES.shape, FRAMES.dtype)
        layout[:] = h5py.VirtualSource("other", "inputs", FRAMES.shape)
        with h5py.File(path, "r+") as root:
            root.create_virtual_dataset("inputs", layout)
    with pytest.raises(UserError, match="allow_external_files=True"):
        open_files(path)
    assert values(path, allow_external_files=True) == SEQS
    os.remove(other)
    with pytest.raises(UserError, match=r"absent|does not exist"):
        open_files(path, allow_external_files=True)


def test_a_damaged_chunk_costs_only_its_sequence(tmp_path):
    path = make_file(tmp_path / "a.hdf", {"inputs": {"data": FRAMES, "chunks": (1, 2), "fletcher32": True}})
    with h5py.File(path) as root:
        address = root["inputs"].id.get_chunk_info(4).byte_offset
    with open(path, "r+b") as file:
        file.seek(address)
        file.write(b"\xff")
    with pytest.raises(UserError, match=r"a\.hdf: cannot read 'inputs' of 'c'"):
        values(path)
    assert values(path, skip_bad_seqs=1) == SEQS[:2]


@pytest.mark.parametrize("dtype", ["<f4", ">f4"], ids=["direct", "h5py"])
def test_a_file_that_shrinks_while_open_gives_no_zeros(tmp_path, dtype):
    path = make_file(tmp_path / "a.hdf", {"inputs": np.ones((5, 50_000), dtype)})
    with open_files(path) as dataset:
        epoch = dataset.epoch(1)
        epoch.read(np.array([0]))
        os.truncate(path, 500_000)
        with pytest.raises(UserError, match="has changed since"):
            epoch.read(np.array([2]))


def test_a_replaced_file_is_noticed_but_a_touched_one_is_fine(tmp_path):
    path = make_file(tmp_path / "a.hdf")
    with open_files(path) as touched, open_files(path) as replaced:
        os.utime(path, (1, 1))
        assert len(list(touched.epoch(1))) == 3
        os.replace(make_file(tmp_path / "b.hdf"), path)
        os.utime(path, (2, 2))
        with pytest.raises(UserError, match="has changed since"):
            list(replaced.epoch(1))


def test_a_clash_with_the_locking_of_other_code_is_explained(tmp_path, caplog):
    path = make_file(tmp_path / "a.hdf")
    with h5py.File(path, "r", locking=True) as theirs:
        assert values(path) == SEQS
        assert theirs["inputs"][4].tolist() == [8, 9]
    assert "locking=False" in caplog.text


def test_a_chunk_address_beyond_the_file_is_damage(tmp_path):
    path = Path(make_file(tmp_path / "a.hdf", {"inputs": {"data": FRAMES, "chunks": (1, 2)}}, libver="earliest"))
    with h5py.File(path) as root:
        address = root["inputs"].id.get_chunk_info(4).byte_offset
    path.write_bytes(path.read_bytes().replace(address.to_bytes(8, "little"), (1 << 40).to_bytes(8, "little")))
    with pytest.raises(UserError, match=r"of 'c' \(its address lies beyond"):
        values(path)


@pytest.mark.parametrize("change", ["overwritten", "grown", "edited"])
@pytest.mark.parametrize(("dtype", "width"), [("<f4", 2), ("<f4", 1100), (">f4", 1100)], ids=["kept", "direct", "h5py"])
def test_a_file_that_changes_while_open_is_an_error_and_opens_anew(tmp_path, dtype, width, change):
    frames = np.arange(5 * width).reshape(5, width).astype(dtype)
    path = make_file(tmp_path / "a.hdf", {"inputs": frames})
    os.utime(path, (1, 1))  # The clock may not tick between two writes.
    new = {"inputs": frames[::-1]}
    if change != "edited":
        new["seqLengths"] = [[3, 0], [1, 0], [1, 0]]
    if change == "grown":
        new["padding"] = np.zeros(9999)
    other = make_file(tmp_path / "b.hdf", new)
    with open_files(path, skip_bad_seqs=9) as dataset:
        assert len(list(dataset.epoch(1))) == 3
        shutil.copyfile(other, path)
        with pytest.raises(UserError, match=r"a\.hdf has changed"):
            list(dataset.epoch(2))
        assert values(path) == values(other)


@pytest.mark.parametrize("name", ["seqTags", "labels"])
def test_an_array_that_claims_a_huge_size_is_refused_from_its_shape(tmp_path, name):
    path = make_file(tmp_path / "a.hdf", {name: {"shape": (2**40,), "dtype": "S8", "chunks": (9,)}})
    with pytest.raises(UserError, match=rf"a\.hdf: '{name}' has the shape .* more than the limit"):
        open_files(path)
