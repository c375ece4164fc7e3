import gzip
import os
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_core import UserError, Vocabulary
from returnn_core.kit import CharacterTargets, Utf8ByteTargets, text_processor

LABELS = ["UNK", "a", "é", "x\u2028y", "@"]
IDS = {label: index for index, label in enumerate(LABELS)}


@pytest.fixture
def write(tmp_path):
    def write(content, name="labels"):
        content = content.encode() if isinstance(content, str) else content
        (tmp_path / name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
        return tmp_path / name

    return write


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("lines", "\n".join(LABELS)),
        ("lines.gz", "\n".join(LABELS) + "\n"),
        ("windows", "\ufeff" + "\r\n".join(LABELS) + "\r\n\r\n"),
        ("stray-spaces", "".join(f" {label}\t \n" for label in LABELS) + "  \n"),
        ("utf-16", "\r\n".join(LABELS).encode("utf-16")),
        ("dict", repr(IDS)),
        ("dict-after-blanks", f"\ufeff\r\n  {IDS}\r\n"),
        ("dict.pkl", pickle.dumps(IDS)),
    ],
)
def test_every_way_to_save_a_vocabulary_gives_the_same_ids(write, name, content):
    vocabulary = Vocabulary(write(content, name))
    assert (vocabulary.labels, vocabulary.num_labels) == (LABELS, 5)
    assert vocabulary.get_seq(" é\ta  b ") == [2, 1, 0]


@given(st.lists(st.text(st.characters(codec="utf-8")), min_size=1, unique=True))
def test_a_dict_file_holds_any_labels(tmp_path_factory, labels):
    path = tmp_path_factory.getbasetemp() / "any.vocab"
    path.write_text(repr({label: index for index, label in enumerate(labels)}), encoding="utf-8")
    assert Vocabulary(path, unknown_label=None).labels == labels


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("UNK\n\na\n", "line 2: a blank line would shift"),
        ("UNK\none\n \ntwo\n", "line 3: a blank line would shift"),
        ("UNK\na\nb\na\n", "line 4: 'a' is already on line 2"),
        ("{'UNK': 0,\n'UNK': 1}", "line 2: the key 'UNK' is repeated"),
        ("{'UNK': 0,\n'a': 2}", "line 2: 'a' has the id 2, but no label has the id 1"),
        ("{'UNK': 0,\n'a': 0 + 1}", "line 2: expected"),
        ("{'UNK': 0,\n'a': 1.0}", "line 2: found 'a': 1.0"),
        ("{'UNK': 0,\n'a': 1", "line 2: expected .* the end of the file"),
        ("{'a': " + "[" * 100_000, "nested more than 50 deep"),
        (b"UNK\ncaf\xe9\n", "line 2: this is not UTF-8"),
        ("\n", "holds no labels"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_faulty_file_is_reported_with_its_line(write, content, message):
    with pytest.raises(UserError, match=f"labels.*{message}"):
        Vocabulary(write(content))


def test_vocabulary_files_are_never_executed(write, tmp_path):
    class MakesFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    with pytest.raises(UserError, match="plain literals only"):
        Vocabulary(write(f"{{'UNK': __import__('os').mkdir({str(tmp_path / 'made')!r}) or 0}}"))
    with pytest.raises(UserError, match="mkdir"):
        Vocabulary(write(pickle.dumps({"UNK": MakesFolder()}), "labels.pkl"))
    assert not (tmp_path / "made").exists()


def test_a_file_that_unpacks_beyond_the_limit_is_refused(tmp_path):
    (tmp_path / "huge.gz").write_bytes(gzip.compress(b"a" * (1 << 20)) * 4096)
    with pytest.raises(UserError, match="limit of 268,435,456 bytes"):
        Vocabulary(tmp_path / "huge.gz")


def test_labels_that_share_an_id_show_as_the_one_that_sorts_last(write):
    vocabulary = Vocabulary(write("{'<s>': 0, '</s>': 0, 'UNK': 1}"), eos_label="</s>", num_labels=2)
    assert vocabulary.labels == ["<s>", "UNK"]
    assert (vocabulary.get_seq("</s> <s>"), vocabulary.eos_label_id) == ([0, 0], 0)


def test_special_labels_are_names_or_ids_and_are_never_inserted():
    vocabulary = Vocabulary(
        labels=lambda: LABELS, unknown_label=4, bos_label="a", eos_label=0, pad_label=-1, seq_postfix=[2, 2]
    )
    assert (vocabulary.unknown_label, vocabulary.unknown_label_id) == ("@", 4)
    assert (vocabulary.bos_label_id, vocabulary.eos_label_id, vocabulary.pad_label_id) == (1, 0, None)
    assert vocabulary.get_seq("what") == [4, 2, 2]


def test_options_win_over_the_file_of_special_symbols(write):
    path = write("{'unknown_label': 'a', 'bos_label': 'é', 'eos_label': 1, 'control_symbols': {'x': '@'}}")
    from_file = Vocabulary(labels=LABELS, special_symbols_via_file=path)
    assert (from_file.unknown_label_id, from_file.bos_label_id, from_file.control_symbol_ids) == (1, 2, {"x": 4})
    mixed = Vocabulary(
        labels=LABELS, special_symbols_via_file=path, unknown_label=None, bos_label=0, control_symbols={"y": 1}
    )
    assert (mixed.unknown_label_id, mixed.bos_label_id, mixed.eos_label_id) == (None, 0, 1)
    assert mixed.control_symbol_ids == {"x": 4, "y": 1}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"labels": ["<unk>", "a"]}, "unknown_label is 'UNK'.*Did you mean '<unk>'"),
        ({"labels": LABELS, "eos_label": 5}, "eos_label is 5"),
        ({"labels": LABELS, "num_labels": 4}, "num_labels is 4, but .* has 5"),
        ({"labels": LABELS, "seq_postfix": ["a"]}, "Use a list of ids"),
        ({"labels": LABELS, "control_symbols": ["a"]}, "Use a dict"),
        ({"labels": ["UNK", "a", "a"]}, "'a' at both 1 and 2"),
        ({"labels": LABELS, "unknown_lable": None}, "Did you mean 'unknown_label'"),
        ({"class": "CharacterTargets", "labels": LABELS, "eos_lable": 0}, "Did you mean 'eos_label'"),
        ({"class": "CharacterTarget"}, "Did you mean 'CharacterTargets'"),
        ({"class": "Utf8ByteTargets", "vocab_file": "bytes"}, "Remove vocab_file"),
        ({}, "vocab_file or labels"),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(UserError, match=message):
        Vocabulary.create_vocab(**options)


def test_labels_replace_the_file_with_a_warning(write, caplog):
    assert Vocabulary(write("UNK\nb\n"), labels=LABELS).labels == LABELS
    assert "is not read" in caplog.text


def test_lookups():
    vocabulary = Vocabulary.create_vocab_from_labels(LABELS)
    assert (vocabulary.label_to_id("é"), vocabulary.label_to_id("b", None)) == (2, None)
    assert (vocabulary.id_to_label(2), vocabulary.id_to_label(-1, None)) == ("é", None)
    assert vocabulary.get_seq_labels(np.array([1, 2])) == "a é"
    with pytest.raises(KeyError):
        vocabulary.id_to_label(5)
    with pytest.raises(UserError, match=r"'b' is not in .*set unknown_label"):
        vocabulary.get_seq("a b")


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("a b a", ["a b", "a"]),
        ("c d", ["c", "UNK"]),  # The lower id wins, not the longer label.
        ("a bx", ["a", "UNK"]),
        (" b  a ", ["b", "a"]),
        ("a\tb", ["UNK"]),
        ("", []),
    ],
)
def test_single_whitespace_split_allows_spaces_in_labels(text, expected):
    vocabulary = Vocabulary(labels=["UNK", "a b", "a", "b", "c", "c d"], single_whitespace_split=True)
    assert [vocabulary.labels[index] for index in vocabulary.get_seq(text)] == expected


def test_characters_include_white_space(write):
    vocabulary = CharacterTargets(write("[END]\n[START]\n<blank>\n \n@\na\n"), [0])
    assert vocabulary.get_seq("a b") == [5, 3, 4, 0]
    assert vocabulary.get_seq_labels([5, 3, 5]) == "a a"


def test_the_factories_of_a_subclass_build_that_subclass():
    assert CharacterTargets.create_vocab(labels=LABELS).get_seq("aé") == [1, 2]
    assert CharacterTargets.create_vocab_from_labels(["a"]).get_seq("aa") == [0, 0]
    assert Vocabulary.create_vocab(**{"class": CharacterTargets, "labels": LABELS}).get_seq("aé") == [1, 2]


def test_bytes_are_utf8():
    vocabulary = Utf8ByteTargets([0], eos_label=0, num_labels=256)
    assert (vocabulary.get_seq("é "), vocabulary.eos_label_id) == ([195, 169, 32, 0], 0)
    assert vocabulary.get_seq_labels(np.array([195, 169, 195])) == "é\ufffd"


def test_a_pickled_vocabulary_needs_no_file(write):
    path = write(repr(IDS))
    pickled = pickle.dumps(Vocabulary(path, seq_postfix=[4]))
    path.unlink()
    assert pickle.loads(pickled).get_seq("a b") == [1, 0, 4]


@pytest.mark.parametrize(
    ("spec", "expected"),
    [
        (None, " A  [NOISE]\t<UNK> B-É "),
        ("lowercase", " a  [noise]\t<unk> b-é "),
        ("collapse_whitespace", "A [NOISE] <UNK> B-É"),
        ("basic_cleaners", "a [noise] <unk> b-é"),
        (["collapse_whitespace", "lowercase_keep_special"], "a [NOISE] <UNK> b-é"),
        ([str.split, "".join, "get_remove_chars('[]<>')", "get_replace('-', ', ')"], "ANOISEUNKB, É"),
    ],
)
def test_text_processors(spec, expected):
    assert text_processor(spec)(" A  [NOISE]\t<UNK> B-É ") == expected


def test_named_text_processors_can_be_pickled():
    assert pickle.loads(pickle.dumps(text_processor(["lowercase", "get_replace('a', 'b')"])))("A") == "b"


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("lower_case", "Did you mean 'lowercase'"),
        ("get_replace('a', input())", "There is no text processor"),
    ],
)
def test_other_text_processors_are_refused_by_name(spec, message):
    with pytest.raises(UserError, match=message):
        text_processor(spec)


def test_a_word_that_begins_with_a_mark_keeps_its_case():
    assert text_processor("lowercase_keep_special")("[A]B <U>, X[AB] [A B]") == "[A]B <U>, x[ab] [a b]"
