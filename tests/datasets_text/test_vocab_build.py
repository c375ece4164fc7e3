import ast
import random
from pathlib import Path

import numpy as np
import pytest

from returnn_core import UserError, Vocabulary
from returnn_core_datasets_audio import OggZipWriter
from returnn_core_datasets_text.commands.vocab import main
from support import run_cli

TEXT = "\ufeffb a\r\n\r\n b é'\\ b \r\n"


@pytest.fixture
def build(write, tmp_path, capsys):
    def build(content, *options, name="c.txt"):
        main(["build", write(name, content), "-o", str(tmp_path / "out"), *options])
        return Vocabulary.create_vocab(**ast.literal_eval(capsys.readouterr().out))

    return build


def test_characters(build):
    vocabulary = build(TEXT, "--reserve", "<blank>")
    assert vocabulary.labels == ["<blank>", "@", " ", "'", "\\", "a", "b", "é"]
    assert vocabulary.get_seq("a bz") == [5, 2, 6, 1]


def test_words_by_count(build):
    assert build(TEXT, "--type", "words", "--size", "3").labels == ["UNK", "a", "b"]
    assert build(TEXT, "--type", "words", "--min-count", "2", "--no-unknown", "--force").labels == ["b"]


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("c.py.gz", "{\n'tag': 'A b',\n}\n"),
        ("c.xml", "<corpus><segment><orth>A b</orth></segment></corpus>"),
        ("c.txt", "A b".encode("utf-16")),
    ],
)
def test_only_the_text_of_a_source_counts(build, name, content):
    assert build(content, "--process", "lowercase", name=name).labels == ["@", " ", "a", "b"]


@pytest.mark.parametrize("kind", ["unigram", "bpe"])
def test_sentence_pieces(build, kind):
    draw = random.Random(0)
    lines = [" ".join("".join(draw.choices("abcé", k=3)) for _ in range(9)) for _ in range(50)] + ["z " * 3000]
    vocabulary = build("\n".join(lines), "--type", kind, "--size", "30", "--reserve", "<blank>")
    assert vocabulary.num_labels == 30 and "<blank>" in vocabulary.labels
    assert vocabulary.sp.decode(vocabulary.get_seq("abé z")) == "abé z"


def test_a_config_whose_dataset_needs_the_vocabulary_to_be_built(tmp_path):
    with OggZipWriter(tmp_path / "train.zip") as writer:
        for tag, text in {"a": "One", "b": "Two"}.items():
            writer.add(tag, text, np.zeros(800, "float32"), 8000)
    targets = {"class": "CharacterTargets", "vocab_file": "out"}
    train = {"class": "OggZipDataset", "path": "train.zip", "audio": {}, "targets": targets, "partition_epoch": 2}
    (tmp_path / "config.py").write_text(f"train = {train | {'targets_post_process': 'lowercase'}}")
    result = run_cli("vocab", "build", "config.py", "--dataset", "train", "-o", "out", cwd=tmp_path)
    assert ast.literal_eval(result.stdout) == targets
    assert "".join(ast.literal_eval((tmp_path / "out").read_text())) == "@enotw"
    run_cli("vocab", "build", "train.zip", "-o", "cased", cwd=tmp_path)
    assert "".join(ast.literal_eval((tmp_path / "cased").read_text())) == "@OTenow"


def test_json_with_something_in_front_is_not_taken_for_lines(tmp_path):
    (tmp_path / "t.json").write_text('// Texts\n{"a": "one"}')
    with pytest.raises(UserError, match=r"t\.json does not start as a dict"):
        main(["build", str(tmp_path / "t.json"), "-o", str(tmp_path / "out")])


def test_an_existing_vocabulary_is_kept(build, tmp_path):
    (tmp_path / "out").write_text("old")
    with pytest.raises(UserError, match="--force"):
        build(TEXT)
    assert (tmp_path / "out").read_text() == "old"


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("\n \n", [], r"no text in .*c\.txt"),
        (b"a\n\xe9\n", [], r"c\.txt, line 2: not UTF-8"),
        ("#!rnn.py\ntrain = {}", [], "--dataset train"),
        (TEXT, ["--min-count", "9"], "None of the 6 characters is left"),
        (TEXT, ["--type", "bpe"], "--size 1000"),
        (TEXT, ["--type", "unigram", "--size", "999"], "Vocabulary size too high"),
        (TEXT, ["--type", "bpe", "--size", "10", "--trainer", "{'colour': 1}"], "colour"),
    ],
)
def test_mistakes_are_named(build, tmp_path, content, options, message):
    with pytest.raises(UserError, match=message):
        build(content, *options)
    assert not list(tmp_path.iterdir())


def test_a_table_gives_only_its_column_of_text(build, write):
    with pytest.raises(UserError, match=r"(?s)texts.csv.*no audio files.*--recordings"):
        build("file,text\nx.wav,ab\n", name="texts.csv")
    write("x.wav", "")
    assert build("file,text\nx.wav,ab\n", name="texts.csv").labels == ["@", "a", "b"]


def test_the_file_names_in_a_table_with_tabs_never_become_labels(build, tmp_path):
    table = "file\ttext\r\nx.wav\tab\r\n".encode("utf-16")
    (tmp_path / "x.wav").touch()
    with pytest.raises(UserError, match=r"c.txt looks like a table.*--recordings"):
        build(table)
    assert build(table, "--recordings", str(tmp_path)).labels == ["@", "a", "b"]


def test_force_does_not_replace_a_source(write):
    source = write("c.txt", "ab")
    with pytest.raises(UserError, match="the command reads it"):
        main(["build", source, "-o", source, "--force"])
    assert Path(source).read_text() == "ab"
