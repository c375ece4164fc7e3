import os
import random
import zipfile
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_audio.helpers import write_zip
from returnn_core import BadSequenceError, UserError
from returnn_core_datasets_audio import stores, zip_directory
from returnn_core_datasets_audio.stores import ZipStore

METHODS = [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA]
MEMBERS = st.tuples(st.binary(max_size=300), st.sampled_from(METHODS), st.integers(0, 300), st.booleans())


def content_of(store, name):
    return b"".join(store.blocks(name))


@given(
    members=st.dictionaries(st.text("ab/é語 .", min_size=1, max_size=8), MEMBERS, max_size=5),
    zip64_from=st.sampled_from([0, 100, 400, zipfile.ZIP64_LIMIT]),
    prefix=st.binary(max_size=20),
    comment=st.binary(max_size=20).filter(lambda comment: b"PK\5\6" not in comment),  # zipfile fails on these.
    block_bytes=st.sampled_from([7, 1 << 20]),
    keep_open=st.booleans(),
)
def test_members_equal_zipfiles(tmp_path, members, zip64_from, prefix, comment, block_bytes, keep_open):
    path = tmp_path / "a.zip"
    with mock.patch("zipfile.ZIP64_LIMIT", zip64_from), zipfile.ZipFile(path, "w") as archive:
        archive.comment = comment
        for name, (content, method, extra_bytes, commented) in members.items():
            info = zipfile.ZipInfo(name + "x")
            info.compress_type, info.comment = method, b"PK\1\2" * commented
            info.extra = b"\x99\x99" + extra_bytes.to_bytes(2, "little") + bytes(extra_bytes)
            with archive.open(info, "w", force_zip64=zip64_from < 1000) as file:
                file.write(content * 3)
    path.write_bytes(prefix + path.read_bytes())
    store = ZipStore(str(path), keep_open)
    with zipfile.ZipFile(path) as archive, mock.patch.object(stores, "BLOCK_BYTES", block_bytes):
        assert len(archive.namelist()) == len(members)
        for name in archive.namelist():
            assert content_of(store, name) == archive.read(name)
    store.close()


def test_a_member_beyond_4_gib(tmp_path):
    with open(tmp_path / "a.zip", "wb") as file:
        file.seek(5 << 30)  # Leaves a hole, which takes no space.
        with zipfile.ZipFile(file, "w") as archive:
            archive.writestr("far", b"away")
    assert content_of(ZipStore(str(tmp_path / "a.zip")), "far") == b"away"


def test_the_zip64_field_may_follow_other_extra_fields(tmp_path):
    path, other = tmp_path / "a.zip", b"\x99\x99\2\0ab"
    info = zipfile.ZipInfo("m")
    info.extra = other
    with mock.patch("zipfile.ZIP64_LIMIT", 0):
        write_zip(path, {info: b"abc"})
    before, _, after = path.read_bytes().rpartition(other)
    path.write_bytes(before[:-20] + other + before[-20:] + after)
    assert content_of(ZipStore(str(path)), "m") == zipfile.ZipFile(path).read("m") == b"abc"


@pytest.mark.parametrize("encoding", ["utf-8", "cp437"])
def test_names_without_the_utf8_flag(tmp_path, encoding):
    spelling = "café".encode(encoding)
    path = write_zip(tmp_path / "a.zip", {"X" * len(spelling): b"abc"})
    path.write_bytes(path.read_bytes().replace(b"X" * len(spelling), spelling))
    assert content_of(ZipStore(str(path)), "café") == b"abc"


@pytest.mark.parametrize("method", METHODS[:3])
@pytest.mark.parametrize("zip64_from", [0, zipfile.ZIP64_LIMIT])
def test_no_altered_byte_gives_wrong_content_or_a_crash(tmp_path, method, zip64_from):
    path, members = tmp_path / "a.zip", {"one": b"first" * 5, "two": b"second"}
    with mock.patch("zipfile.ZIP64_LIMIT", zip64_from):
        sound = write_zip(path, members, method).read_bytes()
    refused = 0
    for position in range(len(sound)):
        path.write_bytes(sound[:position] + bytes([sound[position] ^ 0x81]) + sound[position + 1 :])
        try:
            store = ZipStore(str(path))
            assert {name: content_of(store, name) for name in members} == members
        except UserError:
            refused += 1
    assert refused > 80


def test_repeated_names_are_refused_except_for_folders(tmp_path):
    with pytest.warns(UserWarning), zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        for name in ("d/", "d/", "d/x", "d/x"):
            archive.writestr(name, b"")
    with pytest.raises(UserError, match=r"a\.zip: several members have the same name: 'd/x'\. "):
        ZipStore(str(tmp_path / "a.zip"))


def test_names_with_equal_hashes_are_told_apart(tmp_path, monkeypatch):
    monkeypatch.setattr(zip_directory, "hash", len, raising=False)
    store = ZipStore(str(write_zip(tmp_path / "a.zip", {"a": b"1", "b": b"2", "c": b"3"})))
    assert [content_of(store, name) for name in "abc"] == [b"1", b"2", b"3"]


def test_limits(tmp_path, monkeypatch):
    path = str(write_zip(tmp_path / "a.zip", {"a": bytes(1000)}, zipfile.ZIP_DEFLATED))
    with pytest.raises(BadSequenceError, match="limit of 999 bytes"):
        next(ZipStore(path).blocks("a", max_bytes=999))
    monkeypatch.setattr(zip_directory, "MAX_DIRECTORY_BYTES", 10)
    with pytest.raises(UserError, match="limit of 10 bytes"):
        ZipStore(path)


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threads_and_a_forked_process_share_one_store(tmp_path):
    members = {str(i): random.Random(i).randbytes(9000) for i in range(300)}
    store = ZipStore(str(write_zip(tmp_path / "a.zip", members)))
    if (child := os.fork()) == 0:
        sound = False
        try:
            sound = all(content_of(store, name) == content for name, content in members.items())
        finally:
            os._exit(not sound)
    with ThreadPoolExecutor(4) as pool:
        assert list(pool.map(lambda name: content_of(store, name), members)) == list(members.values())
    assert os.waitpid(child, 0)[1] == 0
