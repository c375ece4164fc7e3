import json
import pickle

import pytest

from datasets_text.helpers import BYTES, lm
from returnn_core import UserError, Vocabulary, open_dataset
from support import CONFORMANCE_FILES

SYMBOLS = ["[END]", "[START]", "?", " ", "_", "a", "b", "x", "]", "a]", "[X", "[X]", "[X]b", "[X Y]", "[X[Y]]"]
SYMBOL_IDS = repr({symbol: index for index, symbol in enumerate(SYMBOLS)})
UNKNOWN = {"auto_replace_unknown_symbol": True, "unknown_symbol": "?"}


def read(spec, key="data", epoch=1):
    with open_dataset(spec) as dataset:
        return {
            seq.tag: "|".join(dataset.streams[key].labels[i] for i in seq.data[key]) for seq in dataset.epoch(epoch)
        }


@pytest.mark.parametrize(
    ("line", "options", "expected"),
    [
        ("a ( ) {b} [x y][x[y]]", {}, "a| |b| |[X Y]|[X[Y]]|[END]"),
        ("a]b[x", {"seq_end_symbol": None}, "a|]|b|[X"),
        ("a[x]b [x y] a] b", {"word_based": True, "word_end_symbol": "_"}, "a|[X]b|[X Y]|a]|b|[END]"),
        ("_ _", {"word_based": True}, "_|_|[END]"),
        ("a_ _b", {"word_end_symbol": "_"}, "a|_|b|_|[END]"),
        ("aqq", UNKNOWN, "a|?|?|[END]"),
        ("a q a", {**UNKNOWN, "unknown_symbol": None}, "a| |a|[END]"),
        ("A", {"orth_post_process": ["lowercase", lambda text: text + " b"]}, "a| |b|[END]"),
        ("a b x", {"replace": {"x": "a b", "b": ""}}, "a| |a| |b|[END]"),
        ("a x", {"replace": {"x": "a b"}, "word_end_symbol": "_"}, "a|_|a| |b|_|[END]"),
        ("x b", {"replace": {"x": "b [x]", "b": "a", "[END]": ""}, "word_based": True}, "b|[X]|a"),
    ],
)
def test_symbols(write, line, options, expected):
    options = dict(options)
    if "replace" in options:
        options["orth_replace_map_file"] = write("replace.json", "\ufeff" + json.dumps(options.pop("replace")))
    spec = lm(write("c.txt", line), orth_symbols_map_file=write("symbols", SYMBOL_IDS), **options)
    assert read(spec) == {"line-0": expected}


@pytest.mark.parametrize(
    ("option", "name", "content"),
    [
        ("orth_symbols_file", "list", "\ufeffx\r\nb\r\na\r\n[END]\r\n"),
        ("orth_symbols_map_file", "lines.gz", "\ufeffx 0\r\n\r\n a\t2 \r\nb 1\r\n[END] 3\r\n<s> 0"),
        ("orth_symbols_map_file", "dict", "\n{'x': 0, 'b': 1, 'a': 2, '[END]': 3}"),
        ("orth_symbols_map_file", "dict.pkl", pickle.dumps({"x": 0, "b": 1, "a": 2, "[END]": 3})),
    ],
)
def test_forms_of_the_symbol_file(write, option, name, content):
    with open_dataset(lm(write("c.txt", "ab"), **{option: write(name, content)})) as dataset:
        assert dataset.streams["data"].labels == ["x", "b", "a", "[END]"]
        assert [seq.data["data"].tolist() for seq in dataset.epoch(1)] == [[2, 1, 3]]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("a 0\n[END]\n", {}, r"ids, line 2: found '\[END\]'"),
        ("a 0\na 1\n", {}, "ids, line 2: 'a' is listed twice"),
        ("a 0\n[END] 2\n", {}, "ids: .*no label has the id 1"),
        ("a 0\n", {}, r"seq_end_symbol: '\[END\]' is not in .*ids"),
        ("[END] 0\n", {}, r"c\.txt, line 2 \('line-0'\): 'a' is not in .*ids.*auto_replace_unknown_symbol"),
        ("[END] 0\n", UNKNOWN, r"neither 'a' nor the unknown_symbol '\?'"),
        ("[END] 0\n", {"add_delayed_seq_data": True}, r"start_symbol is '\[START\]'"),
        ("[END] 0\n", {"orth_vocab": BYTES}, "exactly one of"),
        ("[END] 0\n", {"parse_orth_opts": {"word_based": True}}, "'parse_orth_opts' .* not supported"),
        ("[END] 0\n", {"parse_orth_opts": {"remove_chars": ""}}, "'parse_orth_opts' .* not supported"),
        ("[END] 0\n", {"word_base": True}, "Did you mean 'word_based'"),
    ],
)
def test_mistakes_are_named(write, content, options, message):
    with pytest.raises(UserError, match=message):
        read(lm(write("c.txt", "\na\n"), orth_symbols_map_file=write("ids", content), **options))


@pytest.mark.parametrize(
    ("content", "message"), [('{"a":\n}', "line 2"), ('{"a": 1}', "does not map"), ("[" * 9999, "")], ids=len
)
def test_a_faulty_replace_map_is_named(write, content, message):
    files = {"orth_symbols_map_file": write("ids", SYMBOL_IDS), "orth_replace_map_file": write("map.json", content)}
    with pytest.raises(UserError, match=rf"map\.json.*{message}"):
        open_dataset(lm(write("c.txt", "a"), **files))


def test_invalid_lines_can_be_left_out_without_moving_the_others(write, caplog):
    path = write("c.txt", "a\nq\nb\nqq\nab\nq\n")
    common = {"orth_symbols_map_file": write("ids", SYMBOL_IDS), "seq_ordering": "random", "partition_epoch": 2}
    for epoch in (1, 2):
        expected = [
            (tag, text) for tag, text in read(lm(path, **common, **UNKNOWN), epoch=epoch).items() if "?" not in text
        ]
        assert list(read(lm(path, **common, error_on_invalid_seq=False), epoch=epoch).items()) == expected
    assert "line 4 ('line-3')" in caplog.text and "of the 3 lines" in caplog.text


def test_replaced_symbols_are_logged_up_to_a_limit(write, caplog):
    symbols = write("ids", SYMBOL_IDS)
    read(lm(write("c.txt", "qqrs"), orth_symbols_map_file=symbols, log_auto_replace_unknown_symbols=2, **UNKNOWN))
    assert [message[:3] for message in caplog.messages if "becomes '?'" in message] == ["'q'", "'r'"]


def test_delayed_data_with_a_vocabulary(write):
    vocabulary = Vocabulary.create_vocab_from_labels(SYMBOLS)
    spec = lm(write("c.txt", "a b x\n \n"), orth_vocab=vocabulary, add_delayed_seq_data=True)
    assert read(spec) == {"line-0": "a|b|x", "line-1": ""}
    assert read(spec, "delayed") == {"line-0": "[START]|a|b", "line-1": ""}


@pytest.mark.parametrize(
    ("size", "asked", "dtype"),
    [(128, None, "int8"), (129, None, "uint8"), (256, None, "uint8"), (257, None, "int32"), (2, "int64", "int64")],
)
def test_the_dtype_is_the_smallest_that_fits(write, size, asked, dtype):
    vocabulary = {"labels": [str(number) for number in range(size)], "unknown_label": size - 1}
    with open_dataset(lm(write("c.txt", "x"), orth_vocab=vocabulary, dtype=asked)) as dataset:
        [seq] = dataset.epoch(1)
        assert dataset.streams["data"].dtype == seq.data["data"].dtype == dtype
        assert seq.data["data"].tolist() == [size - 1]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"dtype": "int8"}, "holds ids up to 255"),
        ({"auto_replace_unknown_symbol": True}, "does not go with orth_vocab"),
        ({"orth_vocab": "words.txt"}, "orth_vocab is 'words.txt'. Use a dict"),
    ],
)
def test_options_that_do_not_fit_the_vocabulary_are_refused(write, options, message):
    with pytest.raises(UserError, match=message):
        open_dataset(lm(write("c.txt", "a"), **options))


def test_sampling_depends_on_epoch_and_sequence_alone(write):
    vocabulary = {
        "class": "SamplingBytePairEncoding",
        "vocab_file": CONFORMANCE_FILES / "bpe.vocab",
        "breadth_prob": 0.5,
    }
    spec = lm(write("c.txt", "the little green letter garden\n" * 40), orth_vocab=vocabulary)

    def labels(numbered):
        return {seq.tag: tuple(seq.data["data"]) for _, seq in numbered}

    with open_dataset(spec) as forward, open_dataset(spec | {"seq_ordering": "reverse"}) as backward:
        first, second = (labels(forward.epoch(number).numbered(threads=0)) for number in (1, 2))
        assert labels(backward.epoch(2).numbered(threads=3)) == second != first
        assert labels(forward.epoch(2).numbered(start=39)) == {"line-39": second["line-39"]}
        assert len(set(first.values())) > 10


@pytest.mark.parametrize(("count", "dtype"), [(128, "int8"), (129, "int32")])
def test_the_signed_dtype_is_never_uint8(write, count, dtype):
    vocabulary = {"labels": [str(number) for number in range(count)], "unknown_label": None}
    with open_dataset(lm(write("c.txt", "1\n"), orth_vocab=vocabulary, dtype="signed")) as dataset:
        assert [seq.data["data"].dtype for seq in dataset.epoch(1)] == [dtype]
