import json
import tracemalloc

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_rasr.helpers import ARCHIVES, FILES, archive_bytes, feature_block, u32, write_archive
from returnn_core import BadSequenceError, UserError
from returnn_core_datasets_rasr import Archive, ArchiveWriter, decode_alignment, decode_features, read_bundle

EXPECTED = json.loads((ARCHIVES / "expected.json").read_text(encoding="utf-8"))
NAMES = st.text(st.characters(codec="utf-8", exclude_characters="\0"), max_size=6)


def contents(path):
    archive = Archive(path)
    return {name: archive.read(entry, bytes) for name, entry in archive.entries().items()}


@pytest.mark.parametrize("file", EXPECTED)
def test_archives_that_returnn_misreads(file):
    archive = Archive(ARCHIVES / file)
    entries = {name: entry for name, entry in archive.entries().items() if not name.endswith(".attribs")}
    assert list(entries) == list(EXPECTED[file])
    for name, expected in EXPECTED[file].items():
        if "features" in expected:
            features = archive.read(entries[name], decode_features)
            assert features.frames.tolist() == expected["features"]
            assert features.times.tolist() == expected["times"]
        else:
            alignment = archive.read(entries[name], decode_alignment)
            items = np.reshape(expected["items"], (-1, 3))
            np.testing.assert_allclose(np.stack(alignment[:3], axis=1), items, rtol=0, atol=1e-7)
            assert alignment.tied == (expected["magic"] == "ALIGNEMI")


@given(st.lists(st.tuples(NAMES, st.binary(max_size=30)), max_size=6), st.booleans(), st.booleans())
def test_entries_come_in_order_without_holes_and_the_first_of_a_name_counts(tmp_path, entries, packed, table):
    expected = {}
    for name, content in entries:
        if name:
            expected.setdefault(name, content)
    path = write_archive(tmp_path / "a.cache", entries, packed=packed, table=table)
    assert list(contents(path).items()) == list(expected.items())


@pytest.mark.parametrize("packed", [False, True])
def test_a_scan_keeps_exactly_the_complete_entries(tmp_path, packed):
    entries = [("a", b"first"), ("b", b"second")]
    data = archive_bytes(entries, packed, table=False)
    first_end = len(archive_bytes(entries[:1], packed, table=False))
    for size in range(9, len(data)):
        (tmp_path / "cut").write_bytes(data[:size])
        assert contents(tmp_path / "cut") == dict(entries[: size >= first_end])


def test_a_scan_passes_rubbish_and_warns_of_a_wrong_end_mark(tmp_path, caplog):
    first = archive_bytes([("a", b"1")], table=False)[:-4] + b"oops"
    (tmp_path / "a").write_bytes(first + bytes(100_000) + archive_bytes([("b", b"2")])[9:])
    assert contents(tmp_path / "a") == {"a": b"1", "b": b"2"}
    assert "'a' has a wrong end mark" in caplog.text


def test_every_cut_of_an_archive_with_a_table_is_an_error(tmp_path):
    data = archive_bytes([("a", b"first"), ("b", b"second")])
    for size in range(len(data)):
        (tmp_path / "cut").write_bytes(data[:size])
        with pytest.raises(UserError, match=r"cut(, byte \d+:| is empty)"):
            contents(tmp_path / "cut")


def test_no_altered_byte_of_a_packed_archive_changes_what_is_read(tmp_path):
    entries = {"one": b"first", "two": b"second"}
    data = archive_bytes(entries.items(), packed=True)
    for offset in range(len(data)):
        for mask in (1, 2, 128):
            (tmp_path / "a").write_bytes(data[:offset] + bytes([data[offset] ^ mask]) + data[offset + 1 :])
            try:
                assert contents(tmp_path / "a") == entries
            except UserError as error:
                assert str(tmp_path / "a") in str(error)


@pytest.mark.parametrize(("claimed", "message"), [(10, "does not unpack"), (2**32 - 1, "limit of")])
def test_claimed_sizes_take_no_memory(tmp_path, claimed, message):
    size = 20_000_000
    (tmp_path / "a").write_bytes(archive_bytes([("a", bytes(size))], packed=True).replace(u32(size), u32(claimed)))
    tracemalloc.start()
    try:
        with pytest.raises(BadSequenceError, match=f"entry 'a' at byte 18: .*{message}"):
            contents(tmp_path / "a")
        assert tracemalloc.get_traced_memory()[1] < size / 10
    finally:
        tracemalloc.stop()


def test_names_in_another_encoding(tmp_path):
    path = write_archive(tmp_path / "a", [("é".encode("latin-1"), b"")])
    assert list(Archive(path, "latin-1").entries()) == ["é"]
    with pytest.raises(UserError, match="is not utf-8 text"):
        Archive(path).entries()


def test_another_format_is_named():
    with pytest.raises(UserError, match="allophones, byte 0: this is not a RASR archive"):
        Archive(FILES / "allophones").entries()


@given(
    st.lists(st.sampled_from(["a", "sub/b", "with blank"]), min_size=1),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
)
def test_bundles_as_people_save_them(tmp_path, names, line_end, encoding):
    (tmp_path / "sub").mkdir(exist_ok=True)
    for name in names:
        (tmp_path / name).touch()
    (tmp_path / "x.bundle").write_bytes(line_end.join(names).encode(encoding))
    assert read_bundle(tmp_path / "x.bundle") == [str(tmp_path / name) for name in names]


def test_a_bundle_is_split_at_blanks_and_names_every_missing_archive(tmp_path):
    bundle = tmp_path / "x.bundle"
    bundle.write_text("a\tb\n\nc\n")
    (tmp_path / "a").touch()
    with pytest.raises(UserError, match=r"(?s)2 archives are missing.*line 1: .*/b does.*line 3: .*/c does"):
        read_bundle(bundle)
    bundle.write_text("\n")
    with pytest.raises(UserError, match="lists no archives"):
        read_bundle(bundle)


def test_the_writer_gives_rasrs_bytes(tmp_path):
    with ArchiveWriter(tmp_path / "a") as writer:
        writer.add_features("é/1", [[1, 2], [3, 4]], [(0, 0.5), (1, 1.5)])
        writer.add_features("none", [], [])
        assert not (tmp_path / "a").exists()
    attributes = contents(tmp_path / "a")["é/1.attribs"]
    assert b'name="sample-size" value="2"' in attributes
    expected = [("é/1", feature_block([[1, 2], [3, 4]])), ("é/1.attribs", attributes), ("none", b"")]
    assert (tmp_path / "a").read_bytes() == archive_bytes(expected)


@pytest.mark.parametrize(
    ("name", "frames", "message"),
    [("a", [[1]], "already"), ("", [[1]], "is no name"), ("b", [1], "shape"), ("b", [[1], []], "not made of arrays")],
)
def test_a_failed_writer_publishes_nothing_and_loses_nothing(tmp_path, name, frames, message):
    with pytest.raises(UserError, match=message), ArchiveWriter(tmp_path / "a") as writer:
        writer.add_features("a", [[7]], [(0, 0.5)])
        writer.add_features(name, frames, [(0, 0.5)])
    assert not (tmp_path / "a").exists()
    assert contents(tmp_path / "a.tmp_write")["a"] == feature_block([[7]])
