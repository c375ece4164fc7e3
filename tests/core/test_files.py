import ast
import collections
import gzip
import os
import pickle
import pprint
import tracemalloc

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_core import CachedFile, UserError
from returnn_core.kit import (
    FileStamp,
    atomic_file,
    cf,
    parse_literal,
    read_bytes,
    read_pickle,
    read_tag_list,
    read_text,
    replace_cached_files,
)

SCALARS = (
    st.none()
    | st.booleans()
    | st.integers()
    | st.floats(allow_nan=False, allow_infinity=False)
    | st.text()
    | st.binary()
)
LITERALS = st.recursive(
    SCALARS, lambda inner: st.lists(inner) | st.lists(inner).map(tuple) | st.dictionaries(SCALARS, inner), max_leaves=15
)


@given(LITERALS, st.sampled_from([repr, ascii, lambda value: pprint.pformat(value, width=12, sort_dicts=False)]))
def test_literal_parser_reads_what_python_writes(value, write):
    assert repr(parse_literal(write(value), "file")) == repr(value)


@settings(max_examples=1500)
@given(
    st.lists(st.sampled_from([*"[](){}:,'\"\\ #-.1e_", "0", "'a'", "r", "b", "None", "x", "'''"]), max_size=8).map(
        "".join
    )
)
@pytest.mark.filterwarnings("ignore")
def test_literal_parser_accepts_nothing_that_python_reads_differently(text):
    try:
        ours = parse_literal(text, "file")
    except UserError:
        return
    assert repr(ours) == repr(ast.literal_eval(text.strip()))


def test_literal_parser_takes_comments_and_old_spellings():
    text = "\n  # note\n{u'a': (1), 'b' \"c\": [0x10, 1_0, -1e-3, +2.,], '''d\n''': (),}  # end"
    assert parse_literal(text, "file") == ast.literal_eval(text.strip())


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{'a': 1,\n'b': __import__('os').getpid()}", "line 2: expected a string, number"),
        ("{'a': 1,\n\n'a': 2}", "line 3: the key 'a' is repeated"),
        ("[1,\n2", "line 2: expected ',' or ']', found the end of the file"),
        ("[1 + 1]", "line 1: expected ','"),
        ("['open,\n]", "line 1: expected a value"),
        ("[] []", "after the end"),
        ("{[]: 1}", "cannot be a key"),
        ("[" * 100_000, "nested more than 50"),
        ("", "found the end of the file"),
    ],
    ids=range(9),
)
def test_literal_errors_give_the_line(text, message):
    with pytest.raises(UserError, match=f"^file, .*{message}"):
        parse_literal(text, "file")


def test_pickles_are_never_executed(tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "tags.pkl").write_bytes(pickle.dumps([MakesAFolder()]))
    with pytest.raises(UserError, match=r"tags\.pkl: it refers to .*mkdir"):
        read_pickle(tmp_path / "tags.pkl")
    assert not (tmp_path / "made").exists()


def test_only_line_ends_split_a_tag_list(tmp_path):
    (tmp_path / "tags").write_text("a\u2028b\nc\x0cd e\n", encoding="utf-8")
    assert read_tag_list(tmp_path / "tags") == ["a\u2028b", "c\x0cd e"]


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("latin", "a\nb\né".encode("latin-1"), "latin, line 3: this is not UTF-8"),
        ("holed", b"a\n\0\0", "holed, line 2: a NUL byte"),
        ("cut.gz", gzip.compress(b"a" * 99)[:-9], "Cannot read .*cut.gz"),
        ("large.gz", gzip.compress(b"a" * 2000), "limit of 1,000 bytes"),
    ],
    ids=range(4),
)
def test_unreadable_text_is_named(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(UserError, match=message):
        read_text(tmp_path / name, max_bytes=1000)


def test_a_missing_file_gets_the_nearest_name(tmp_path):
    (tmp_path / "train.list").touch()
    with pytest.raises(UserError, match=r"does not exist\. Did you mean .*/train\.list"):
        read_text(tmp_path / "trian.list")


def test_a_failed_write_keeps_the_old_file_and_leaves_nothing(tmp_path):
    path = tmp_path / "scores"
    with atomic_file(path) as temporary, open(temporary, "w") as file:
        file.write("old")
    with pytest.raises(OSError, match="full"), atomic_file(path) as temporary, open(temporary, "w") as file:
        file.write("new")
        raise OSError("full")
    assert (os.listdir(tmp_path), path.read_text()) == (["scores"], "old")


def test_markers_are_replaced_at_any_depth_without_touching_the_original():
    pair = collections.namedtuple("pair", "a b")
    untouched = {(1, None): [1], (2, 3): range(2)}
    spec = {"files": [(CachedFile("a"), pair(CachedFile("b"), "c"))], "filter": untouched}
    resolved = replace_cached_files(spec, lambda file: f"local/{file.filename}")
    assert resolved["files"] == [("local/a", pair("local/b", "c"))] and resolved["files"][0][1].b == "c"
    assert resolved["filter"] is untouched and spec["files"][0][0] == CachedFile("a")


@pytest.mark.parametrize(
    ("script", "copied"),
    [('/bin/cp "$1" "$1.copy"; echo "$1.copy"', True), ("exit 1", False), ("echo not a command", False), (None, False)],
)
def test_cf_uses_the_sites_program_where_it_works(tmp_path, monkeypatch, script, copied):
    (source := tmp_path / "my data").write_text("content")
    if script:
        (tmp_path / "cf").write_text(f"#!/bin/sh\n{script}\n")
        (tmp_path / "cf").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert cf(source) == (f"{source}.copy" if copied else str(source))


@pytest.mark.parametrize("size", [100, 1 << 20])
@pytest.mark.parametrize("change", ["overwrite", "replace", "grow", "cut"])
def test_a_stamp_notices_each_change(tmp_path, size, change):
    path = tmp_path / "data"
    path.write_bytes(bytes(size))
    os.utime(path, (1, 1))
    stamp = pickle.loads(pickle.dumps(FileStamp(path)))
    stamp.check()
    if change == "replace":
        (tmp_path / "new").write_bytes(bytes(size))
        (tmp_path / "new").replace(path)
    else:
        path.write_bytes({"overwrite": b"x" * size, "grow": bytes(size + 1), "cut": bytes(size - 1)}[change])
    with pytest.raises(UserError, match="data has changed since it was opened"):
        stamp.check()


@pytest.mark.parametrize(("size", "warnings"), [(100, 0), (1 << 20, 1)])
def test_a_touched_file_is_fine_and_gets_a_warning_if_it_is_too_large_to_compare(tmp_path, caplog, size, warnings):
    path = tmp_path / "data"
    path.write_bytes(bytes(size))
    stamp = FileStamp(path)
    for time in (1, 2):
        os.utime(path, (time, time))
        stamp.check()
    assert len(caplog.records) == warnings


def test_a_file_past_the_limit_is_refused_from_its_size(tmp_path):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(5 << 30)
    tracemalloc.start()
    with pytest.raises(UserError, match="huge holds more than the limit"):
        read_bytes(tmp_path / "huge")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1 << 20
