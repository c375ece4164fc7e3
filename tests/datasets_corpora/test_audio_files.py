import pytest

from datasets_corpora.helpers import BYTES, RAMP, encoded, read, samples, tags, texts
from returnn_core import CachedFile, UserError


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for length, name in enumerate(["ann/1.wav", "ann/2.flac", "bob/1.WAV"], 1):
        path = tmp_path / "speech" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(encoded(RAMP[:length], path.suffix[1:].upper()))
    (tmp_path / "speech" / "notes.txt").write_text("no audio")


@pytest.mark.parametrize(
    ("path", "options", "expected"),
    [
        ("speech", {}, {"ann/1": 1, "ann/2": 2, "bob/1": 3}),
        (["speech/bob", "speech/ann/1.wav"], {}, {"bob/1": 3, "ann/1": 1}),
        (["speech/bob", CachedFile("speech/ann/1.wav")], {}, {"bob/1": 3, "ann/1": 1}),
        (CachedFile("speech/ann"), {}, {"1": 1, "2": 2}),
        ("speech/**/*.flac", {}, {"2": 2}),
        ("speech/**/*.flac", {"root": "speech"}, {"ann/2": 2}),
        ({"first": "speech/bob/1.WAV"}, {}, {"first": 3}),
    ],
)
def test_tags_start_at_the_root(path, options, expected):
    seqs = read("AudioFilesDataset", path, **options)
    assert [(seq.tag, len(samples(seq))) for seq in seqs] == list(expected.items())


def test_a_table_gives_order_texts_and_tags(tmp_path, caplog):
    (tmp_path / "t.csv").write_text('Nr;Datei;Satz\r\n7;bob\\1.WAV;"fünf; sechs"\r\n8;2;zwei\r\n', "cp1252")
    options = {"file_column": "Datei", "text_column": 3, "tag_column": "Nr", "encoding": "cp1252"}
    seqs = read("AudioFilesDataset", "speech", transcripts="t.csv", targets=BYTES, **options)
    assert (tags(seqs), texts(seqs)) == (["7", "8"], ["fünf; sechs", "zwei"])
    assert [len(samples(seq)) for seq in seqs] == [3, 2]
    assert "1 audio files have no row" in caplog.text


def test_a_blank_may_separate_names_and_texts(tmp_path):
    (tmp_path / "t.txt").write_text('bob/1 "well, yes; no\n\nann/1\n2  two words \n')
    seqs = read("AudioFilesDataset", "speech", transcripts="t.txt")
    assert (tags(seqs), texts(seqs)) == (["bob/1", "ann/1", "ann/2"], ['"well, yes; no', "", "two words"])


@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("speech", {"targets": BYTES}, "targets needs texts"),
        ("speech", {"text_column": 2}, "text_column needs texts"),
        ("speach", {}, "Did you mean speech"),
        ("speech/*.mp3", {}, "No file matches"),
        ("speech/notes.txt", {}, r"notes\.txt: cannot decode"),
    ],
)
def test_faults(path, options, message):
    with pytest.raises(UserError, match=message):
        read("AudioFilesDataset", path, **options)
