import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_corpora.helpers import BYTES, RAMP, RATE, encoded, read, samples, tags, texts, write_lines, write_tar
from returnn_core import UserError

LINE = {"audio_filepath": "a.wav", "duration": 2, "text": "word"}


@pytest.fixture
def nemo(tmp_path):
    (tmp_path / "a.wav").write_bytes(encoded())
    return lambda *lines, **options: read("NemoManifestDataset", write_lines(tmp_path / "m.json", lines), **options)


@given(
    st.lists(
        st.tuples(st.integers(0, RATE), st.integers(1, RATE), st.text(st.characters(min_codepoint=1, codec="utf-8"))),
        min_size=1,
        max_size=4,
    )
)
def test_each_line_gives_its_window_and_its_text(nemo, rows):
    seqs = nemo(*(LINE | {"offset": start / RATE, "duration": size / RATE, "text": text} for start, size, text in rows))
    assert texts(seqs) == [text for _, _, text in rows]
    for seq, (start, size, _) in zip(seqs, rows, strict=True):
        assert np.array_equal(samples(seq), RAMP[start : start + size])


def test_a_rounded_duration_cuts_nothing_but_a_shorter_one_does(nemo):
    seqs = nemo(*(LINE | {"duration": duration} for duration in (1.96, 2.04, 0.5)))
    assert [len(samples(seq)) for seq in seqs] == [16000, 16000, 4000]


def test_the_other_fields(nemo, tmp_path):
    (tmp_path / "a.txt").write_text("from a\r\nfile\r\n")
    seqs = nemo(
        {"audio_filename": "a.wav", "duration": "2.0", "text_filepath": "a.txt", "score": float("nan")},
        LINE | {"_skipme": "low score"},
        LINE | {"offset": 1.5, "duration": 0.5, "text": None, "normalized_text": "normal", "_skipme": 0},
    )
    assert (tags(seqs), texts(seqs)) == (["a.wav", "a.wav@1.5"], ["from a file", "normal"])
    assert texts(nemo(LINE | {"answer": "Wort"}, LINE | {"normalized_text": "x"}, text_field="answer")) == ["Wort", ""]


def test_a_path_may_start_at_the_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(encoded())
    (tmp_path / "lists").mkdir()
    (seq,) = read("NemoManifestDataset", write_lines(tmp_path / "lists" / "m.json", [LINE]))
    assert np.array_equal(samples(seq), RAMP)


def test_buckets_have_shards_of_equal_number(tmp_path):
    for number in 1, 2:
        folder = tmp_path / f"bucket{number}"
        folder.mkdir()
        write_tar(folder / "audio_0.tar", {f"{number}-sub1.wav": encoded(RAMP[:RATE] / number)})
        line = {"audio_filepath": f"{number}-sub1.wav", "duration": 1, "source_audio_offset": 0.5, "shard_id": 0}
        write_lines(folder / "m.json", [line])
    for path in [f"{tmp_path}/*/m.json"], [f"{tmp_path}/*/m.json", f"{tmp_path}/*/*.tar"]:
        assert [samples(seq)[100] * 32768 for seq in read("NemoManifestDataset", path)] == [100, 50]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ({"audio_filepath": "a.wav"}, "line 2: .*missing required field `duration`"),
        ({"duration": 1}, "line 2: the field audio_filepath is missing"),
        (LINE | {"duration": "1,5"}, r"line 2: .*\$\.duration"),
        (LINE | {"offset": -1}, r"line 2: .*\$\.offset"),
        (LINE | {"offset": 1.9, "duration": 1}, "line 2, .*should reach from 1.9 s to 2.9 s"),
        (LINE | {"audio_filepath": "gone.wav"}, "line 2, .*cannot read .*gone.wav"),
        (LINE | {"audio_filepath": "touch ran |"}, "line 2, .*commands are never run"),
        (LINE | {"shard_id": 3}, "no audio_3.tar beside it"),
    ],
)
def test_faults(nemo, line, message):
    with pytest.raises(UserError, match=message):
        nemo(LINE, line)
    assert not os.path.exists("ran")


def test_a_misnamed_text_field_is_an_error(nemo):
    with pytest.raises(UserError, match=r"No line of .* has the field 'text'. Set text_field. Did you mean 'Text'"):
        nemo({"audio_filepath": "a.wav", "duration": 2, "Text": "word"}, targets=BYTES)


def test_a_line_without_a_text_gets_a_warning(nemo, caplog):
    assert texts(nemo(LINE, LINE | {"text": None}, targets=BYTES)) == ["word", ""]
    assert "1 lines have no 'text'" in caplog.text
    assert "m.json, line 2" in caplog.text


def test_a_member_that_is_absent_can_be_skipped(nemo, tmp_path):
    write_tar(tmp_path / "audio_0.tar", {"a.wav": encoded()})
    lines = [LINE | {"shard_id": 0, "audio_filepath": name} for name in ("b.wav", "a.wav")]
    with pytest.raises(UserError, match=r"audio_0\.tar has no member 'b\.wav'"):
        nemo(*lines)
    assert tags(nemo(*lines, skip_bad_seqs=1)) == ["a.wav"]
