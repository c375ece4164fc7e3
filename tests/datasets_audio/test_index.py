import ast
import json
import pprint

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_audio.helpers import index_text, text_entries
from returnn_core import UserError
from returnn_core_datasets_audio.index import read_by_lines, read_in_general, read_index

TEXTS = st.text("ab '\"\\\n\r\t\0{}[],#:é語\xa0\u2028\x85😀", max_size=8) | st.text(max_size=5)
NAMES = st.text("ab/'\"\\é ]", min_size=1, max_size=5)
ENTRIES = st.lists(
    st.fixed_dictionaries(
        {"text": TEXTS, "duration": st.floats(0, 1e6) | st.integers(0, 99), "file": NAMES},
        optional={"seq_name": NAMES, "speaker_name": st.none() | TEXTS, "marks": st.lists(st.integers(), max_size=2)},
    ),
    min_size=1,
    max_size=6,
)
LAYOUTS = [index_text, repr, ascii, lambda entries: pprint.pformat(entries, width=30)]


def in_blocks(content, size):
    return [content[i : i + size] for i in range(0, len(content), size)]


def read(text, size=1 << 20):
    return rows_of(read_index(lambda: in_blocks(text if isinstance(text, bytes) else text.encode(), size), "i.txt"))


def rows_of(index):
    return [(tag, index.files[i], index.durations[i], index.text(i)) for i, tag in enumerate(index.tags)]


def expected(entries):
    return [(e.get("seq_name") or e["file"], e.get("file", ""), e["duration"], e["text"]) for e in entries]


@given(ENTRIES, st.sampled_from(LAYOUTS), st.integers(1, 200))
def test_any_layout_equals_literal_eval(entries, layout, size):
    assert read(layout(entries), size) == expected(ast.literal_eval(layout(entries)))


@given(ENTRIES, st.integers(1, 200), st.sampled_from(["\n", "\r\n", "\r", " \n\n  "]), st.booleans(), st.booleans())
def test_one_entry_per_line_needs_no_general_parser(entries, size, line_end, marked, last_comma):
    text = index_text(entries) if last_comma else index_text(entries)[:-4] + "\n]"
    content = ("\ufeff\n" * marked + text.replace("\n", line_end)).encode()
    assert rows_of(read_by_lines(in_blocks(content, size))) == expected(ast.literal_eval(text))


@settings(max_examples=600)
@given(
    st.sampled_from([("a\n", "it's", "é\u2028"), ("some words", "it's", "é")]),
    st.integers(0, 200),
    st.integers(0, 2),
    st.sampled_from(["", *"'\"\\,{}[]#\n0x.\0\f", "'''", "\\N", "\\u"]),
)
def test_an_edited_index_is_judged_as_the_general_parser_judges_it(texts, position, removed, inserted):
    text = index_text([{"text": text, "duration": 1.5, "file": "f", "s": None} for text in texts])
    content = (text[:position] + inserted + text[position + removed :]).encode()
    try:
        wanted = rows_of(read_in_general(content, "i.txt"))
    except UserError:
        with pytest.raises(UserError):
            read(content)
    else:
        assert read(content) == wanted


def test_json_and_utf16():
    entries = text_entries(3)
    assert read(json.dumps(entries, indent=1)) == read(index_text(entries).encode("utf-16")) == expected(entries)


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ({"duration": 1.0, "file": "f"}, "'text' is missing"),
        ({"text": "", "file": "f"}, "'duration' is missing"),
        ({"text": "", "duration": "1", "file": "f"}, "the duration is '1'"),
        ({"text": "", "duration": -1.0, "file": "f"}, "the duration is -1.0"),
        ({"text": "", "duration": True, "file": "f"}, "the duration is True"),
        ({"text": 5, "duration": 1.0, "file": "f"}, "have to be strings"),
        ({"text": "", "duration": 1.0}, "no name"),
        ({"text": "\ud800", "duration": 1.0, "file": "f"}, "surrogate"),
        ("text", "not a dict"),
    ],
)
def test_a_malformed_entry_is_reported_with_its_position(entry, message):
    with pytest.raises(UserError, match=rf"i\.txt, entry 3 of 4 .*{message}"):
        read(index_text([*text_entries(2), entry, *text_entries(1)]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[\n]\n", "lists no sequences"),
        ("", "line 1"),
        (index_text(text_entries(2))[:-2], "line 4.*end of the file"),
        (index_text(text_entries(2)).replace("},", "}", 1), "line 3"),
        (index_text(text_entries(2)).encode().replace(b"t 1", b"\xe9"), "line 3: this is not UTF-8"),
        (index_text(text_entries(5)).replace("text 1", "text\n1"), "line 3"),
        ("[" * 100_000, "nested more than 50 deep"),
    ],
    ids=["no entries", "empty", "cut", "no comma", "latin-1", "broken string", "deep"],
)
def test_a_malformed_file(text, message):
    with pytest.raises(UserError, match=rf"i\.txt.*{message}"):
        read(text)


def test_an_index_is_never_executed(tmp_path):
    with pytest.raises(UserError, match="line 2"):
        read(f"[\n{{'text': open({str(tmp_path / 'ran')!r}, 'w').name, 'duration': 1.0, 'file': 'f'}},\n]\n")
    assert not (tmp_path / "ran").exists()
