import json
import subprocess

from support import CLI, CONFORMANCE_FILES, cli_error, run_cli

BPE = (CONFORMANCE_FILES / "bpe.vocab", "++bpe_file", CONFORMANCE_FILES / "bpe.codes")


def encode(*arguments, stdin, **options):
    return run_cli("vocab", "encode", *arguments, stdin=stdin, **options).stdout.splitlines()


def test_each_line_gives_a_line_of_labels():
    assert encode(*BPE, stdin="\ufeffthe slowest\r\n\r\nseven") == ["the slow@@ e@@ s@@ t", "", "seven"]


def test_a_dict_with_ids():
    assert encode("{'class': 'Utf8ByteTargets'}", "++seq_postfix", "[0]", "--ids", stdin="é\n") == ["195 169 0"]


def test_json_is_utf8_in_any_locale():
    [line] = encode(CONFORMANCE_FILES / "spm.model", "--json", stdin="naïve\n", env={"PYTHONIOENCODING": "ascii"})
    assert json.loads(line) == {"text": "naïve", "labels": ["▁naïve"], "ids": [25]}


def test_sampling_follows_the_seed():
    arguments, text = (CONFORMANCE_FILES / "bpe.vocab", "++breadth_prob", "0.5"), "little green letter\n" * 5
    first = encode(*arguments, stdin=text)
    assert encode(*arguments, "--seed", "0", stdin=text) == first != encode(*arguments, "--seed", "1", stdin=text)
    assert {line.replace("@@ ", "") for line in first} == {"little green letter"}


def test_all_segmentations():
    assert encode(*BPE, "--all", stdin="ing Ж\n") == ["ing\ting", "ing\tin@@ g", "ing\ti@@ n@@ g", "Ж\t"]
    assert encode(CONFORMANCE_FILES / "spm.model", "--all", stdin="a\n") == ["a\t▁a", "a\t▁ a"]


def test_mistakes_are_named():
    words = ("vocab", "encode", CONFORMANCE_FILES / "bpe.vocab")
    assert "Add ++bpe_file" in cli_error(*words, "--all")
    assert "line 2: 'Ж' is not in" in cli_error(*words, "++unknown_label", "None", stdin="the\nЖ\n")
    result = subprocess.run([*CLI, *words], input=b"the\ncaf\xe9\n", capture_output=True)
    assert (result.returncode, result.stdout) == (1, b"the\n") and b"line 2: this is not UTF-8" in result.stderr
