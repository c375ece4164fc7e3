"""Manifests as people save them."""

import gzip
import json
from typing import Any

import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_core import UserError
from returnn_core_datasets_corpora import json_lines
from returnn_core_datasets_corpora.json_lines import JsonLines

VALUES = st.text() | st.integers(-(2**60), 2**60) | st.floats(allow_nan=False) | st.just("long " * 2000)


def scan(path):
    lines = JsonLines(str(path), dict[str, Any])
    return lines, list(lines.scan())


@given(
    st.lists(st.tuples(st.dictionaries(st.text(max_size=3), VALUES, max_size=3), st.integers(0, 2)), max_size=20),
    st.sampled_from(["\n", "\r\n", "\r"]),
    st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]),
    st.booleans(),
    st.booleans(),
)
def test_entries_and_their_lines(tmp_path, entries, line_end, encoding, is_ascii, is_gzipped):
    lines, numbers = [], []
    for entry, blanks in entries:
        lines += ["", " \t"][:blanks]
        lines.append(json.dumps(entry, ensure_ascii=is_ascii))
        numbers.append(len(lines))
    path, content = tmp_path / "m.json", line_end.join(lines).encode(encoding)
    if is_gzipped:
        path, content = tmp_path / "m.json.gz", gzip.compress(content)
    path.write_bytes(content)
    manifest, scanned = scan(path)
    assert scanned == [entry for entry, _ in entries]
    places = [f"{path}, line {number}" for number in numbers]
    assert [manifest[index] for index in range(len(manifest))] == list(zip(scanned, places, strict=True))


def test_joined_files_keep_their_byte_order_marks(tmp_path):
    (tmp_path / "m.json").write_bytes(5000 * '{"a": "\ufeff"}\n'.encode("utf-8-sig"))
    assert scan(tmp_path / "m.json")[1] == 5000 * [{"a": "\ufeff"}]


def test_a_json_list(tmp_path):
    (tmp_path / "m.json").write_text(json.dumps([{"a": 1}, {"a": 2}], indent=2))
    manifest, entries = scan(tmp_path / "m.json")
    assert entries == [{"a": 1}, {"a": 2}]
    assert manifest[1][1].endswith("m.json, entry 2")


@pytest.mark.parametrize(
    ("last", "message"),
    [
        (b'{"a": ', "line 5001: invalid JSON"),
        (b"{}{}", "line 5001: invalid JSON"),
        (b"[" * 100_000, "line 5001: "),
        (b"7", "line 5001: Expected `object`, got `int`"),
        ('{"a": "fünf"}'.encode("cp1252"), "line 5001: this is not UTF-8"),
        (b" " * 300_000, "line 5001 is longer than 200,000 characters"),
    ],
    ids=range(6),
)
def test_faults_name_their_line(tmp_path, monkeypatch, last, message):
    monkeypatch.setattr(json_lines, "MAX_LINE_CHARACTERS", 200_000)
    (tmp_path / "m.json").write_bytes(b'{"a": "fine"}\n' * 5000 + last)
    with pytest.raises(UserError, match=message):
        scan(tmp_path / "m.json")


PACKED = gzip.compress(b"{}\n" * 100, mtime=0)


@pytest.mark.parametrize("content", [PACKED[:-4], PACKED[:10] + b"\xff" + PACKED[11:], PACKED[:-8] + bytes(8), b"{}\n"])
def test_a_damaged_gzip_is_refused(tmp_path, content):
    (tmp_path / "m.gz").write_bytes(content)
    with pytest.raises(UserError, match=r"Cannot read .*m\.gz"):
        scan(tmp_path / "m.gz")
