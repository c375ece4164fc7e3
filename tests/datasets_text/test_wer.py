import json
import random
from pathlib import Path

import numpy as np
import pytest

from datasets_text.helpers import lm
from returnn_core import UserError
from returnn_core_datasets_text import ErrorCounts, count_errors
from returnn_core_datasets_text.commands.wer import main
from support import run_cli

REFS = "{\n'a': 'the green  river',\n'b': 'naïve boats',\n}\n"
HYPS = "{\n'b': [(-9.0, 'naive boats '), (-inf, ''), (-1.0, 'naïve boats')],\n'a': [\n(0, 'the river'),\n],\n}\n"


@pytest.fixture
def wer(write, capsys):
    def wer(references, hypotheses, *options):
        main([write("refs", references), write("hyps", hypotheses), *options])
        return capsys.readouterr().out

    return wer


def test_the_rate_is_printed_and_written_as_a_job_reads_it(write, tmp_path):
    result = run_cli("wer", write("r.py", REFS), write("h.py.gz", HYPS), "--out", tmp_path / "wer")
    assert result.stdout == (tmp_path / "wer").read_text() == "40.00\n"
    assert "WER 40.00% of 5 words: 1 substituted, 1 deleted, 0 inserted" in result.stderr


def test_json_has_both_rates_and_the_kinds_of_error(wer):
    assert json.loads(wer(REFS, HYPS, "--json")) == {
        "wer": 40.0,
        "cer": pytest.approx(100 * 7 / 26),
        "sequences": 2,
        "words": {"errors": 2, "substitutions": 1, "deletions": 1, "insertions": 0, "reference_length": 5},
        "characters": {"errors": 7, "substitutions": 1, "deletions": 6, "insertions": 0, "reference_length": 26},
    }
    assert wer(REFS, HYPS, "--cer") == "26.92\n"


def test_files_of_lines(wer):
    assert wer("\ufeffa\tthe green river\r\n\r\nb naïve boats", HYPS, "--format", "kaldi") == "40.00\n"
    assert wer("{noise} b\nc d\n", "{noise} x\n\n", "--format", "lines") == "75.00\n"


def test_blank_lines_at_the_end_and_marks_of_joined_files_do_not_count(wer):
    assert wer("a b\n\ufeffc\nd\n\n \n", "a b\nc\n\n\n", "--format", "lines") == "25.00\n"


def test_the_escapes_of_json_mean_their_characters(wer):
    assert wer(json.dumps({"a": "𠮷 野"}), "{'a': '𠮷 野'}") == "0.00\n"


@pytest.mark.parametrize(("text", "is_warned"), [("fu\u0308r a", True), ("für\xa0a", True), ("fur  a", False)])
def test_errors_that_cannot_be_seen_get_a_warning(wer, caplog, text, is_warned):
    assert wer("{'t': 'für a'}", repr({"t": text})) != "0.00\n"
    assert ("no-break spaces: 't'" in caplog.text) == is_warned


def test_references_from_a_dataset_or_a_config(write):
    spec = lm(write("c.txt", "the green river\nnaïve boats\n"))
    hypotheses = write("h.py", "{'line-0': 'the river', 'line-1': 'naïve boats'}")
    config = write("config.py", f"dev = {spec!r}")
    assert run_cli("wer", repr(spec), hypotheses, "--key", "data").stdout == "20.00\n"
    assert run_cli("wer", config, hypotheses, "--dataset", "dev", "--key", "data").stdout == "20.00\n"


def test_a_hypothesis_without_a_reference_is_left_out_with_a_warning(wer, caplog):
    assert wer("{'a': 'the river'}", HYPS) == "0.00\n"
    assert "no reference: 'b'" in caplog.text


@pytest.mark.parametrize(
    ("references", "hypotheses", "options", "message"),
    [
        (REFS, "{'a': ''}", [], "hyps against .*refs: 1 of 2 references have no hypothesis: 'b'"),
        ("{'a': 'x'}", HYPS, ["--expect-full"], "1 of 2 hypotheses have no reference: 'b'"),
        (REFS, "{'c': ''}", [], "2 of 2 references .* of the same data"),
        ("#!rnn.py\ndev = {}", HYPS, [], "refs looks like a config.*--dataset"),
        ("file\ttext\na.wav\tx\n", HYPS, [], "refs looks like a table.*--recordings"),
        ("{'a': ' '}", "{'a': 'x'}", [], "All references are empty"),
        (REFS, "{}", [], "hyps holds no texts"),
        (REFS, "", [], "hyps holds no texts"),
        (REFS, "{'a': [], 'b': ''}", [], r"hyps, entry 'a': found \[\]"),
        (REFS, "{\n'a': 'x',\n", [], "hyps, line 3"),
        (REFS, "{'a': __import__('os').getcwd()}", [], "plain literals"),
        (REFS, "a the river\n", [], "--format kaldi"),
        (REFS, "a x\na y\n", ["--format", "kaldi"], "hyps, line 2: the tag 'a'"),
        ("x\n", "x\ny\n", ["--format", "lines"], "no reference: 'line 2'"),
        (REFS, HYPS, ["--out", "/absent/wer"], "Cannot write /absent/wer"),
    ],
)
def test_mistakes_are_named(wer, references, hypotheses, options, message):
    with pytest.raises(UserError, match=message):
        wer(references, hypotheses, *options)


def distance(reference, hypothesis):
    row = list(range(len(hypothesis) + 1))
    for i, wanted in enumerate(reference, 1):
        above, row = row, [i]
        for j, found in enumerate(hypothesis):
            row.append(min(above[j] + (wanted != found), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def test_counts_fit_the_textbook_distance():
    generator = random.Random(0)
    for _ in range(200):
        reference, hypothesis = (generator.choices([-2, -1, 0, 7], k=generator.randrange(9)) for _ in range(2))
        counts = count_errors(np.array(reference), hypothesis)
        assert counts.errors == distance(reference, hypothesis)
        assert counts.insertions - counts.deletions == len(hypothesis) - len(reference)


def test_counts_add_up():
    assert count_errors("a b", "a c d") + count_errors("e", "") == ErrorCounts(1, 1, 1, 3)


def test_references_from_a_table_beside_its_recordings(write, capsys):
    for name in ("a.wav", "b.wav"):
        write(name, "")  # The texts need no audio.
    main([write("texts.csv", 'file,text\na.wav,"the green river"\nb.wav,naïve boats\n'), write("h.py", HYPS)])
    main([write("kaldi.tsv", "a\tthe green river\nb\tnaïve boats\n"), write("h.py", HYPS), "--format", "kaldi"])
    assert capsys.readouterr().out == "40.00\n40.00\n"


@pytest.mark.parametrize(
    ("name", "content", "flags"),
    [
        ("unicode.txt", "file\ttext\r\na.wav\tthe green river\r\nb.wav\tnaïve boats\r\n".encode("utf-16"), []),
        ("ansi.csv", "a.wav;the green river\r\nb.wav;naïve boats\r\n".encode("cp1252"), ["--encoding", "cp1252"]),
        ("own.csv", "Satz,Ton\nthe green river,a\nnaïve boats,b\n", ["--file-column", "Ton", "--text-column", "1"]),
    ],
)
def test_references_from_a_table_as_excel_saves_it(write, tmp_path, capsys, name, content, flags):
    (folder := tmp_path / "recordings").mkdir()
    for file in (folder / "a.wav", folder / "b.wav"):
        file.touch()
    main([write(name, content), write("h.py", HYPS), "--recordings", str(folder), *flags])
    assert capsys.readouterr().out == "40.00\n"


def test_a_fault_in_a_table_names_the_flag_that_mends_it(write):
    write("a.wav", "")
    with pytest.raises(UserError, match=r"(?s)t.csv, line 1: .* as --encoding"):
        main([write("t.csv", "a.wav;naïve".encode("cp1252")), write("h.py", HYPS)])


def test_files_in_the_wrong_place_are_named(write, tmp_path):
    hypotheses = write("h.py", HYPS)
    for arguments, message in [
        ([hypotheses, write("t.csv", "a.wav,x")], "references first"),
        ([write("t.xlsx", b"PK\x03\x04\xff"), hypotheses], "Save it as CSV"),
        ([str(tmp_path), hypotheses], "is a folder"),
        (["t.zip", hypotheses, "--encoding", "cp1252"], "Remove the flags for tables"),
        ([write("r.py", REFS), hypotheses, "--out", hypotheses], "the command reads it"),
    ]:
        with pytest.raises(UserError, match=message):
            main(arguments)
    assert Path(hypotheses).read_text() == HYPS
