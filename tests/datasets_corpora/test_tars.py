"""Our list of a tar's members, against tarfile's."""

import os
import tarfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_corpora.helpers import encoded, read, spec, tags, write_tar
from returnn_core import UserError, open_dataset
from returnn_core.kit import FileStamp
from returnn_core_datasets_corpora import tars

NAMES = st.lists(st.text("abü. -=", min_size=1, max_size=40), min_size=1, max_size=3).map(lambda p: "d" + "/d".join(p))
THREE = {"a.txt": b"a" * 600, "b.txt": b"b" * 600, "c.txt": b"c" * 600}  # Their headers are 1536 bytes apart.


def members(path):
    tar = tars.Tar(str(path), FileStamp)
    try:
        return [(name, tar.read(number)) for number, name in enumerate(tar.names())]
    finally:
        tar.close()


@given(
    st.lists(st.tuples(NAMES, st.sampled_from([0, 1, 511, 512, 513, 1024])), max_size=6),
    st.sampled_from([tarfile.USTAR_FORMAT, tarfile.GNU_FORMAT, tarfile.PAX_FORMAT]),
    st.sampled_from(["", "gz"]),
)
def test_members_are_those_that_tarfile_wrote(tmp_path, sizes, kind, compression):
    written = [(name, bytes([number]) * size) for number, (name, size) in enumerate(sizes)]
    path = write_tar(tmp_path / f"a.tar.{compression}".rstrip("."), written, f"w:{compression}", kind)
    assert members(path) == written


@given(st.integers(0, 3 * 1536))
def test_a_cut_tar_is_refused(tmp_path, size):
    os.truncate(write_tar(tmp_path / "a.tar", THREE), size)
    with pytest.raises(UserError, match=r"a\.tar is cut short"):
        members(tmp_path / "a.tar")


@pytest.mark.parametrize("damage", [b"x", bytes(512), bytes(2 << 20)])
def test_a_damaged_header_is_not_taken_for_the_end(tmp_path, damage):
    with open(write_tar(tmp_path / "a.tar", THREE), "r+b") as file:
        file.seek(1536)
        file.write(damage)
    with pytest.raises(UserError, match=r"a\.tar is damaged.* byte 1,536"):
        members(tmp_path / "a.tar")


def test_joined_tars_are_read_whole(tmp_path):
    path = write_tar(tmp_path / "a.tar", THREE)
    path.write_bytes(2 * path.read_bytes())
    assert members(path) == 2 * list(THREE.items())


def test_folders_and_links(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in" / "a").write_bytes(b"content")
    os.link(tmp_path / "in" / "a", tmp_path / "in" / "b")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "in", ".")
    assert members(tmp_path / "a.tar") == [("a", b"content"), ("b", b"content")]
    os.symlink("a", tmp_path / "in" / "c")
    with tarfile.open(tmp_path / "a.tar", "w") as tar:
        tar.add(tmp_path / "in", ".")
    with pytest.raises(UserError, match=r"'\./c' is a link"):
        members(tmp_path / "a.tar")


@pytest.mark.parametrize("kind", [tarfile.GNU_FORMAT, tarfile.PAX_FORMAT])
def test_a_huge_member_is_refused_by_its_size(tmp_path, kind):
    info = tarfile.TarInfo("huge.txt")
    info.size = 9 << 30
    header = info.tobuf(kind)
    (tmp_path / "a.tar").write_bytes(header)
    os.truncate(tmp_path / "a.tar", len(header) + info.size + 1024)
    with pytest.raises(UserError, match=r"huge\.txt is larger than the limit"):
        members(tmp_path / "a.tar")


def test_a_cut_gzip_and_one_past_the_limit(tmp_path, monkeypatch):
    path = write_tar(tmp_path / "a.tar.gz", THREE, "w:gz")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="holds over 5,000 bytes"):
        patch.setattr(tars, "MAX_UNPACKED_BYTES", 5000)
        members(path)
    path.write_bytes(path.read_bytes()[:-9])
    with pytest.raises(UserError, match=r"Cannot read .*a\.tar\.gz"):
        members(path)


@pytest.mark.parametrize(
    ("name", "path"),
    [
        ("LhotseDataset", "shar"),
        ("NemoManifestDataset", "nemo/tarred/sharded_manifests/*"),
        ("WebDataset", "webdataset/*.tar"),
    ],
)
def test_a_tar_is_scanned_once(corpora, monkeypatch, name, path):
    scanned, list_members = [], tars.list_members
    monkeypatch.setattr(tars, "list_members", lambda file, path: scanned.append(path) or list_members(file, path))
    with open_dataset(spec(name, path, seq_ordering="laplace:2")) as dataset:
        for number in 1, 2, 3:
            list(dataset.epoch(number).numbered(threads=4))
    assert len(scanned) == len(set(scanned)) == 2


def test_an_empty_shard_gets_a_warning(tmp_path, caplog):
    shards = [write_tar(tmp_path / "0.tar", {}), write_tar(tmp_path / "1.tar", {"a.wav": encoded()})]
    assert tags(read("WebDataset", shards)) == ["a"]
    assert "0.tar holds no sequences" in caplog.text
