import gzip
import io
import struct

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays

from datasets_corpora.helpers import BYTES, RAMP, RATE, SAMPLES, encoded, read, samples, spec, tags, texts
from returnn_core import BadSequenceError, Stream, UserError, open_dataset
from returnn_core_datasets_corpora.kaldi.objects import read_array

FILES = {"wav.scp": "take long take.wav\n", "segments": "u0 take 0 1\n", "text": "u0 word\n"}
MATRICES = arrays(np.float32, array_shapes(min_dims=2, max_dims=2), elements=st.floats(-1e6, 1e6, width=32))


@pytest.fixture
def kaldi(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "long take.wav").write_bytes(encoded())

    def write_and_read(files, **options):
        for name, content in (FILES | files).items():
            if content is not None:
                (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return read("KaldiDirDataset", tmp_path, **options)

    return write_and_read


def binary(matrix):
    return b"\0BFM " + struct.pack("<bibi", 4, matrix.shape[0], 4, matrix.shape[1]) + matrix.tobytes()


def as_text(matrix):
    return (" [\n" + "\n".join(" ".join(map(repr, row)) for row in matrix.tolist()) + " ]\n").encode()


@given(
    st.lists(st.tuples(st.integers(0, RATE), st.integers(1, RATE), st.text("ab ü\xa0\u2028|")), min_size=1, max_size=4),
    st.sampled_from([" ", "\t", "  "]),
    st.sampled_from(["\n", "\r\n", " \n\n"]),
)
def test_segments_give_their_windows_and_texts(kaldi, rows, gap, end):
    segments = [[f"u{i}", "take", f"{a / RATE}", f"{(a + size) / RATE}"] for i, (a, size, _) in enumerate(rows)]
    text = "\ufeff" + "".join(reversed([f"u{i}{gap}{row[2]}{end}" for i, row in enumerate(rows)]))
    seqs = kaldi({"segments": "".join(gap.join(cells) + end for cells in segments), "text": text})
    assert texts(seqs) == [words.strip(" ") for _, _, words in rows]
    for seq, (start, size, _) in zip(seqs, rows, strict=True):
        assert np.array_equal(samples(seq), RAMP[start : start + size])


def test_a_segment_may_choose_a_channel_and_run_to_the_end(kaldi):
    stereo = encoded(np.stack([RAMP, -RAMP], 1))
    (seq,) = kaldi({"long take.wav": stereo, "segments": "u0 take 1.5 -1 1"}, seq_ordering="sorted")
    assert np.array_equal(samples(seq), -RAMP[12000:])


@given(st.lists(MATRICES, min_size=1, max_size=3), st.sampled_from([binary, as_text]))
def test_matrices_follow_each_other(matrices, write):
    file = io.BytesIO(b"".join(map(write, matrices)))
    for matrix in matrices:
        assert np.array_equal(read_array(file), matrix)
    assert not file.read()


@given(st.sampled_from(["feats", "feats_cm", "feats_cm2", "feats_cm3", "feats_text", "ali", "xvector"]), st.data())
def test_a_cut_object_is_refused_and_an_altered_one_never_crashes(name, data):
    file = io.BytesIO((SAMPLES / "kaldi" / f"{name}.ark").read_bytes()[len("utt0 ") :])
    read_array(file)
    content = bytearray(file.getvalue()[: file.tell()].removesuffix(b"]\n"))
    position = data.draw(st.integers(0, len(content) - 1))
    with pytest.raises(BadSequenceError):
        read_array(io.BytesIO(content[:position]))
    content[position % 24] = data.draw(st.integers(0, 255))
    try:
        with np.errstate(all="ignore"):
            assert read_array(io.BytesIO(content)).size <= len(content)
    except BadSequenceError as error:
        assert "byte" in str(error) or "size" in str(error)


def test_features_need_no_audio_and_leave_shell_lines_alone(kaldi):
    matrix = np.arange(12, dtype=np.float32).reshape(4, 3)
    files = {"wav.scp": "take touch ran |", "a.ark": b"u0 " + binary(matrix), "feats.scp": "u0 a.ark:3[2:5]"}
    (seq,) = kaldi(files, audio=None)
    assert np.array_equal(seq.data["data"], matrix[2:])
    (seq,) = kaldi(files, audio=None, stored_features=False)
    assert set(seq.data) == {"orth", "raw"}


def test_gzipped_alignments_as_text_and_a_missing_one(kaldi, caplog):
    files = {"segments": "u0 take 0 1\nu1 take 0 1\nu2 take 0 1", "text": None}
    files |= {"ali.1.gz": gzip.compress(b"u2 5 6 \n"), "ali.2.gz": gzip.compress(b"u0 1 1 2 \n")}
    seqs = kaldi(files, arrays={"ali": "ali.*.gz"}, skip_bad_seqs=1)
    assert [(seq.tag, seq.data["ali"].tolist()) for seq in seqs] == [("u0", [1, 1, 2]), ("u2", [5, 6])]
    assert "has nothing for 'u1'" in caplog.text


def test_streams_of_arrays(corpora):
    options = {"arrays": {"ali": "ali.scp", "speaker": "xvector.scp"}, "dims": {"ali": 18, "speaker": 5}}
    with open_dataset(spec("KaldiDirDataset", "kaldi", audio=None, **options)) as dataset:
        assert dataset.streams["data"] == Stream("float32", [5])
        assert dataset.streams["ali"] == Stream("int32", sparse=True, dim=18)
        assert dataset.streams["speaker"] == Stream("float32", [5], has_time=False)


def test_sorting_goes_by_utt2dur(corpora):
    (corpora / "kaldi" / "utt2dur").write_text("utt0 3\nutt1 1\nutt2 4\nutt3 2\n")
    assert tags(read("KaldiDirDataset", "kaldi", seq_ordering="sorted")) == ["utt1", "utt3", "utt0", "utt2"]


ARK = b"u0 " + binary(np.ones((4, 3), np.float32)) + b"u1 " + binary(np.ones((4, 2), np.float32))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"wav.scp": "take touch ran |"}, r"wav\.scp, line 1: 'touch ran \|' is a shell line"),
        ({"wav.scp": "take"}, "line 1: '' is no local file"),
        ({"wav.scp": "take gone.wav"}, r"sequence 'u0': cannot read gone\.wav"),
        ({"wav.scp": "take text:2"}, "byte 2 starts no audio"),
        ({"wav.scp": None}, r"has no wav\.scp"),
        ({"segments": "u0 take 0 1\nu0 take 1 2"}, "line 2: 'u0' is on line 1 too"),
        ({"segments": "u0 take 0,5 1"}, "line 1: 'take 0,5 1' is no segment"),
        ({"segments": "u0 other 0 1"}, "line 1: 'other' is not in"),
        ({"segments": "u0 take 1 0.5"}, "runs from 1 to 0.5"),
        ({"segments": "u0 take 1 3"}, "the audio lasts 2 s"),
        ({"text": "u1 word"}, "text has no line for 'u0'"),
        ({"text": None}, "has no file 'text'"),
        ({"feats.scp": "u0 touch ran |"}, "is a shell line"),
        ({"feats.scp": "u0 gone.ark:3"}, r"feats\.scp: The file gone\.ark does not exist"),
        ({"feats.scp": "u0 a.ark:4", "a.ark": ARK}, r"a\.ark: byte 4 starts no matrix"),
        ({"feats.scp": "u0 a.ark:4", "a.ark": "u0 12 13\n"}, r"a\.ark: byte 4 starts no matrix"),
        ({"feats.scp": "u0 a.ark:3", "a.ark": ARK[:40]}, "the file ends before the 48 bytes"),
        ({"feats.scp": "u0 a.ark:3[0:1,0:3]", "a.ark": ARK}, r"selects no part of an array of the shape \(4, 3\)"),
        ({"feats.scp": "u0 a.ark:3\nu1 a.ark:69", "a.ark": ARK, "text": "u0\nu1"}, r"\(4, 2\) instead of \(time, 3\)"),
    ],
)
def test_faults(kaldi, tmp_path, files, message):
    options = {"audio": None} if "feats.scp" in files else {}
    with pytest.raises(UserError, match=message):
        kaldi(files, targets=BYTES, **options)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    "numbers",
    [
        struct.pack("<" + "bi" * 7, *(n for v in [2, 2, 1, 2, 2, 3, 4] for n in (4, v))),
        struct.pack("<bibibibf", 4, 1, 4, 1, 4, 7, 4, 0.5),
    ],
    ids=["nested lists", "posteriors"],
)
def test_what_only_starts_like_an_alignment_is_refused(kaldi, numbers):
    with pytest.raises(UserError, match="posteriors or a list of lists"):
        kaldi({"a.ark": b"u0 \0B" + numbers, "a.scp": "u0 a.ark:3"}, arrays={"labels": "a.scp"})


def test_an_ark_of_audio_needs_its_scp_file(tmp_path):
    (tmp_path / "wav.ark").write_bytes(b"u0 " + encoded())
    with pytest.raises(UserError, match="For audio, name its scp file"):
        read("KaldiDirDataset", tmp_path / "wav.ark")
