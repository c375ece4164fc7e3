import csv
import io
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_audio.helpers import RAW, encoded, noise, read_all, texts
from returnn_core import UserError
from returnn_core_datasets_audio import Transcript, read_transcripts
from returnn_core_datasets_audio.commands.make_archive import main
from returnn_core_datasets_audio.transcripts.tables import split_rows
from support import cli_error, run_cli

TEXTS = {"a": 'café, "two"', "sub/b": "=1+1"}
CLEAN = 'file,text\na.wav,"café, ""two"""\nsub/b.flac,=1+1\n'


def tone(rate):
    return 0.5 * np.sin(2 * np.pi * 200 * np.arange(rate // 4) / rate)


@pytest.fixture(autouse=True)
def workplace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("audio/sub").mkdir(parents=True)
    Path("audio/a.wav").write_bytes(encoded(tone(8000), 8000, "WAV"))
    Path("audio/sub/b.flac").write_bytes(encoded(np.stack([tone(44100) / 2, tone(44100) * 1.5], 1), 44100, "FLAC"))


def make(table, *flags):
    Path("t.csv").write_bytes(table if isinstance(table, bytes) else table.encode())
    assert main(["audio", "t.csv", "--output", "out.zip", "--format", "keep", *flags]) == 0
    return "out.zip"


def test_resampling_and_mixing_through_the_command_line():
    Path("t.csv").write_text(CLEAN, "utf-8")
    result = run_cli("make-archive", "audio", "t.csv", "--output", "out.zip", "--sample-rate", 16000, "--mono")
    assert "2 at 16000 Hz with 1 channel" in result.stdout
    assert texts("out.zip") == TEXTS
    for data in read_all("out.zip", RAW | {"sample_rate": 16000}).values():
        np.testing.assert_allclose(data["data"][100:-100, 0], tone(16000)[100:-100], atol=0.05)
    assert "nowhere is not a folder" in cli_error("make-archive", "nowhere", "t.csv", "--output", "new.zip")


@pytest.mark.parametrize(
    ("table", "flags"),
    [
        ("\ufeff" + CLEAN.replace("\n", "\r\n"), []),
        (CLEAN.replace("\n", "\r").rstrip(), []),
        (CLEAN.encode("cp1252"), ["--encoding", "cp1252"]),
        ('File Name\tTranscript\r\na.wav\t"café, ""two"""\r\nsub\\b.flac\t=1+1\r\n'.encode("utf-16"), []),
        ('sep=;\nText;Speaker;Path;;\n"café, ""two""";x;a.wav;;\n;;;;\n=1+1;;b.flac;;\n', []),
        ('Recordings of May,\n\n file , text \n a.wav , "café,\n""two""" \n\naudio/sub/b.flac, =1+1\n', []),
        ('a\tcafé,\xa0"two"\nb\t=1+1\n', []),
        ('a|raw|café, "two"\nb|raw|=1+1\n', ["--text-column", "3"]),
        (CLEAN.replace("file,text", "Datei,Satz"), ["--file-column", "datei", "--text-column", "Satz"]),
        (CLEAN.replace("text", '"said, as heard"'), ["--text-column", "said, as heard"]),
        (CLEAN, ["--file-column", "1", "--text-column", "2"]),
        ('café, "two"\ta\n=1+1\tb\n', ["--file-column", "2"]),
        ('café, "two"\ta\n=1+1\tb\n', ["--text-column", "1"]),
        (CLEAN.replace("sub/", "file,text\nsub/"), []),
    ],
)
def test_tables_as_people_save_them(table, flags):
    assert texts(make(table, *flags)) == TEXTS


def test_quotation_marks_in_unquoted_tsv_are_text():
    assert texts(make('path\tsentence\na.wav\t"Go\nb.flac\thome"\n')) == {"a": '"Go', "sub/b": 'home"'}


def test_links_are_followed_but_not_in_circles(caplog):
    Path("audio/sub").rename("elsewhere")
    Path("audio/sub").symlink_to("../elsewhere")
    Path("elsewhere/back").symlink_to("../audio")
    assert texts(make("a,x\nb,y\n")) == {"a": "x", "sub/b": "y"}
    assert "left out" not in caplog.text


def test_own_tags_and_warnings(caplog):
    assert texts(make("key,file,text\n007,a.wav,\n", "--tag-column", "key")) == {"007": ""}
    assert "left out: 'sub/b.flac'" in caplog.text
    assert "have no text: '007'" in caplog.text


@given(
    st.lists(st.lists(st.text('ab ",;\t|é', min_size=1).map(lambda s: f"{s}x".strip()), min_size=1), max_size=4),
    st.sampled_from(",;\t|"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_rows_equal_what_the_csv_module_wrote(rows, delimiter, quoting):
    csv.writer(text := io.StringIO(), delimiter=delimiter, quoting=quoting, lineterminator="\n").writerows(rows)
    assert [row.cells for row in split_rows(text.getvalue(), delimiter, "t.csv")] == rows


@pytest.mark.parametrize(
    ("table", "flags", "message"),
    [
        ("file,text\naa.wav,x\nb,y\nb,z\n", [], r"line 2.*Did you mean 'a\.wav'.*\n.*line 4.*on line 3 too"),
        ("aa.wav,x\nb,y\n", [], "line 1.*no audio file 'aa.wav'"),
        ("file,text\na.wav,one, two\n", [], "line 2: the row has 3 cells"),
        ("a.wav,one\nb.flac,one, two\n", ["--text-column", "2"], "line 2: the row has 3 cells"),
        ("file,text\na.wav one\n", [], "line 2.*no audio file"),
        ('file,text\na.wav,"one\nb.flac,two"\n', [], "line 2: a quoted cell runs on"),
        ("Datei,Satz,Wer\nq,x,y\n", [], "--file-column"),
        (CLEAN, ["--tag-column", "key"], "'key'"),
        (CLEAN, ["--text-column", "file"], "column 1 would hold both"),
        ("file,text\n", [], "no rows"),
        (CLEAN.encode("cp1252"), [], "line 2.*--encoding cp1252"),
        (b"PK\3\4", [], "is a workbook"),
        (CLEAN, ["--mono"], "cannot resample or mix"),
        (CLEAN, ["--format", "ogg", "--sample-rate", "16"], "--sample-rate is 16"),
    ],
)
def test_bad_input_writes_nothing(table, flags, message):
    with pytest.raises(UserError, match=message):
        make(table, *flags)
    assert not list(Path().glob("out*"))


def test_ambiguous_and_damaged_audio_files():
    Path("audio/a.ogg").write_bytes(encoded(noise(4000))[:-9])
    with pytest.raises(UserError, match=r"'a' could be any of 'a\.ogg', 'a\.wav'"):
        make("a,x\n")
    with pytest.raises(UserError, match=r"audio/a\.ogg: the Ogg stream is cut short"):
        make("b,x\na.ogg,x\n")
    assert not list(Path().glob("out*"))


def test_quotations_over_rows_with_spaces_in_their_names():
    for name in ("take 1", "take 2"):
        Path(f"audio/{name}.wav").write_bytes(Path("audio/a.wav").read_bytes())
    with pytest.raises(UserError, match="line 2: a quoted cell runs on"):
        make('file, text\ntake 1, "Come in\ntake 2, and sit"\n')
    with pytest.raises(UserError, match="line 3: a quotation mark opens a cell"):
        make('file,text\ntake 1,Come\ntake 2,"in" and sit\n')
    table = 'file\ttext\ntake 1.wav\t"Come in\ntake 2.wav\tand sit"\na\t"Yes"\n'
    assert texts(make(table)) == {"take 1": '"Come in', "take 2": 'and sit"', "a": '"Yes"'}


def test_unknown_headings_give_one_message():
    table = "key,seconds,clip,words\na,1,a.wav,x\nb,1,b.flac,y\n"
    with pytest.raises(UserError, match=r"^t\.csv, line 1: .*'clip', 'words'.*--file-column and --text-column.*$"):
        make(table)
    assert texts(make(table.replace("clip,words", "wav,wrd"))) == {"a": "x", "sub/b": "y"}


def test_the_reader_of_tables_names_options_instead_of_flags():
    Path("t.csv").write_text("Datei;Satz\nb.flac;zwei\n")
    assert read_transcripts("t.csv", "audio", file_column="Datei", text_column=2) == [
        Transcript("sub/b", "zwei", "sub/b.flac")
    ]
    with pytest.raises(UserError, match="name them with file_column and text_column"):
        read_transcripts("t.csv", "audio")


@pytest.mark.parametrize(("form", "peak", "error"), [("flac", 8000, 1e-4), ("wav", 1.2, 1e-4), ("ogg", 8000, 0.1)])
def test_floats_beyond_one_keep_their_shape(caplog, form, peak, error):
    Path("audio/a.wav").write_bytes(encoded(2 * peak * tone(8000), 8000, "WAV", "FLOAT"))
    data = read_all(make("a,x\n", "--format", form), RAW)["a"]["data"]
    np.testing.assert_allclose(data[:, 0], 2 * tone(8000), atol=error)
    assert "scaled to a peak of 1: 'a'" in caplog.text
