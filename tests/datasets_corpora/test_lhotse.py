import gzip
import os
import shutil
import struct

import h5py
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_corpora.helpers import BYTES, RAMP, RATE, encoded, read, samples, texts, write_lines
from returnn_core import UserError

SOURCE = {"type": "file", "channels": [0], "source": "a.wav"}
RECORDING = {"id": "a", "sources": [SOURCE], "sampling_rate": RATE, "duration": 2}
CUT = {"id": "c", "type": "MonoCut", "start": 0, "duration": 1, "channel": 0, "recording": RECORDING}
PADDING = {"id": "p", "type": "PaddingCut", "duration": 0.5, "sampling_rate": RATE, "feat_value": -23}
FRAMES = np.arange(400, dtype=np.float32).reshape(200, 2)
FEATURES = {"num_features": 2, "frame_shift": 0.01, "sampling_rate": RATE, "start": 0}
FEATURES |= {"storage_type": "numpy_files", "storage_path": ".", "storage_key": "a.npy"}


@pytest.fixture
def cuts(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "a.wav").write_bytes(encoded())
    np.save("a.npy", FRAMES)
    return lambda *lines, **options: read("LhotseDataset", write_lines(tmp_path / "c.jsonl", lines), **options)


def recorded(**fields):
    return CUT | {"recording": RECORDING | fields}


def mix(*tracks):
    return {"id": "m", "type": "MixedCut", "tracks": list(tracks)}


@given(st.lists(st.tuples(st.integers(0, 2 * RATE), st.integers(1, 2 * RATE - 40)), min_size=1, max_size=4))
def test_times_are_rounded_half_up(cuts, halves):
    seqs = cuts(*(CUT | {"start": start / 2 / RATE, "duration": size / 2 / RATE} for start, size in halves))
    for seq, (start, size) in zip(seqs, halves, strict=True):
        assert np.array_equal(samples(seq), RAMP[(start + 1) // 2 :][: (size + 1) // 2])


def test_each_channel_may_have_a_file(cuts, tmp_path):
    (tmp_path / "b.wav").write_bytes(encoded(-RAMP))
    cut = recorded(sources=[SOURCE, SOURCE | {"channels": [3], "source": "b.wav"}])
    assert np.array_equal(samples(cuts(cut | {"channel": 3})[0]), -RAMP[:RATE])
    audio = {"features": "raw", "num_channels": 2, "peak_normalization": False}
    (seq,) = cuts(cut | {"channel": [0, 3], "type": "MultiCut"}, audio=audio)
    assert np.array_equal(seq.data["data"][:, :, 0].T, [RAMP[:RATE], -RAMP[:RATE]])


def test_speed_moves_the_window(cuts):
    cut = recorded(transforms=[{"name": "Speed", "kwargs": {"factor": 1.25}}], duration=1.6) | {"start": 0.4}
    (seq,) = cuts(cut)
    np.testing.assert_allclose(samples(seq)[20:-20] * 32768, (4000 + 1.25 * np.arange(RATE))[20:-20], rtol=2e-3)


def test_a_muted_track_is_silent_but_may_set_the_level(cuts):
    speech, noise = (CUT | {"supervisions": [{"text": text}]} for text in ("speech", "noise"))
    (seq,) = cuts(mix({"cut": speech, "mute": True}, {"cut": noise, "snr": 20}))
    np.testing.assert_allclose(samples(seq), RAMP[:RATE] / 10, rtol=1e-5)
    assert texts([seq]) == ["noise"]


def test_windows_and_padding_of_features(cuts):
    cut = CUT | {"start": 0.5, "features": FEATURES}
    padded = mix({"cut": PADDING}, {"cut": cut, "offset": 0.5}, {"cut": PADDING, "offset": 1.5})
    window, one_more, both = cuts(cut, cut | {"duration": 1.51}, padded, audio=None)
    assert np.array_equal(window.data["data"], FRAMES[50:150])
    assert np.array_equal(one_more.data["data"], FRAMES[[*range(50, 200), 199]])
    assert np.array_equal(both.data["data"], np.pad(FRAMES[50:150], [(50, 50), (0, 0)], constant_values=-23))


@pytest.mark.parametrize(("kind", "path"), [("numpy_hdf5", "a.h5"), ("kaldiio", "a.ark:2"), ("kaldiio", "a.scp")])
def test_features_in_a_file_of_many(cuts, tmp_path, kind, path):
    with h5py.File("a.h5", "w") as file:
        file["a"] = FRAMES
    (tmp_path / "a.ark").write_bytes(b"a \0BFM " + struct.pack("<bibi", 4, 200, 4, 2) + FRAMES.tobytes())
    (tmp_path / "a.scp").write_text("a a.ark:2\n")
    features = FEATURES | {"storage_type": kind, "storage_path": path, "storage_key": "a"}
    (seq,) = cuts(CUT | {"start": 0.5, "features": features}, audio=None)
    assert np.array_equal(seq.data["data"], FRAMES[50:150])
    absent = features | {"storage_key": "b", "storage_path": path.replace(":2", ":3")}
    with pytest.raises(UserError, match=r"line 1, .*a\.(h5|ark|scp).*skip_bad_seqs"):
        cuts(CUT | {"features": absent}, audio=None)


def test_cuts_without_a_text_get_a_warning(cuts, caplog):
    said = [[{"text": "a"}], [{"text": ""}], [{}], []]
    assert texts(cuts(*(CUT | {"supervisions": each} for each in said), targets=BYTES)) == ["a", "", "", ""]
    assert "2 entries of" in caplog.text


def test_an_empty_manifest_of_supervisions_does_not_give_the_whole_recordings(corpora):
    with pytest.raises(UserError, match=r"supervisions\.jsonl holds no sequences"):
        read("LhotseDataset", ["lhotse/recordings.jsonl.gz", write_lines(corpora / "supervisions.jsonl", [])])


def test_what_is_not_read_is_not_refused(cuts):
    cut = recorded(sources=[SOURCE | {"type": "command"}]) | {"features": FEATURES}
    assert np.array_equal(cuts(cut, audio=None)[0].data["data"], FRAMES[:100])
    cut = CUT | {"features": FEATURES | {"storage_type": "lilcom_url"}}
    assert len(samples(cuts(cut)[0])) == RATE
    assert set(cuts(cut, audio=None, stored_features=False)[0].data) == {"orth", "raw"}


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (recorded(sources=[SOURCE | {"type": "command", "source": "touch ran"}]), "'command' is a shell line"),
        (recorded(sources=[SOURCE | {"type": "url"}]), "'url' is a URL"),
        (recorded(sources=[SOURCE | {"type": "memory"}]), "'memory' is not supported"),
        (recorded(sources=[SOURCE | {"type": "shar"}]), "is in a Shar tar"),
        (recorded(transforms=[{"name": "Tempo", "kwargs": {"factor": 1.1}}]), "transform 'Tempo' is not supported"),
        (recorded(transforms=[{"name": "Speed", "kwargs": {"factor": 1, "new": 1}}]), "unknown field `new`"),
        (mix({"cut": recorded(transforms=[{"name": "Narrowband"}])}), "'Narrowband' is not supported"),
        (mix({"cut": CUT}) | {"transforms": [{"name": "Volume"}]}, "'Volume' of a whole mix"),
        (mix({"cut": CUT, "snr": 3}), "none is the reference"),
        (mix({"cut": CUT}, {"cut": PADDING, "offset": 1e6}), "more than the limit"),
        (recorded(sampling_rate=16000), r"a\.wav has 8000 Hz, but the manifest says 16000"),
        (recorded(sources=[SOURCE | {"channels": [0, 1]}]), r"1 channel\(s\), but the manifest lists \[0, 1\]"),
        (recorded(duration=3) | {"duration": 3}, "the manifest says 3 s, but the audio gives 2 s"),
        (recorded(sources=[SOURCE | {"source": "gone.wav"}]), r"gone\.wav: .* Relative paths start at /"),
        (CUT | {"channel": 1}, "it wants channel 1"),
        (CUT | {"type": "VideoCut"}, "its type is 'VideoCut'"),
        ({"id": "c", "type": "MonoCut", "duration": 1}, "needs start, duration and channel"),
        (CUT | {"recording": None}, "it has no recording"),
    ],
)
def test_faults_of_audio(cuts, cut, message):
    with pytest.raises(UserError, match=rf"c\.jsonl, line 2, .*{message}"):
        cuts(CUT | {"id": "fine"}, cut)
    assert not os.path.exists("ran")


@pytest.mark.parametrize(
    ("cut", "message"),
    [
        (CUT | {"features": FEATURES | {"storage_type": "lilcom_url"}}, "'lilcom_url' is not supported"),
        (CUT | {"features": FEATURES | {"storage_key": "gone.npy"}}, r"gone\.npy does not exist"),
        (CUT | {"features": FEATURES, "duration": 3}, "should have 300 frames, but 200"),
        (mix(*2 * [{"cut": CUT | {"features": FEATURES}}]), "mixing the stored features"),
        (CUT, "it has no stored features"),
    ],
)
def test_faults_of_features(cuts, cut, message):
    with pytest.raises(UserError, match=rf"c\.jsonl, line 2, .*{message}"):
        cuts(CUT | {"id": "fine", "features": FEATURES}, cut, audio=None)


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("lhotse/supervisions.jsonl.gz", "line 1: there is no recording 'utt0'"),
        ("lhotse/recordings.jsonl.gz", "has no supervision with a text"),
        ("cuts.yaml", "YAML manifests are not supported"),
        ("nemo/manifest.json", "Use the class NemoManifestDataset"),
        ("audio", "it is no Shar folder"),
        ("shar/*.tar", "path names only tars"),
        (["shar/cuts.000000.jsonl.gz", "shar/*.tar"], r"recording\.000001\.tar, but not the cuts"),
    ],
)
def test_faults_of_the_path(corpora, path, message):
    with pytest.raises(UserError, match=message):
        read("LhotseDataset", path, targets=BYTES)


def test_a_shard_that_does_not_fit_its_tar_is_refused(corpora):
    manifest = corpora / "shar" / "cuts.000000.jsonl.gz"
    lines = gzip.decompress(manifest.read_bytes()).splitlines(keepends=True)
    for changed in lines[:2], lines[::-1]:
        manifest.write_bytes(gzip.compress(b"".join(changed)))
        with pytest.raises(UserError, match=r"recording\.000000\.tar does not hold a pair"):
            read("LhotseDataset", "shar")
    shutil.move(manifest, corpora)
    with pytest.raises(UserError, match=r"has recording\.000000\.tar, but not the cuts"):
        read("LhotseDataset", "shar")
    with pytest.raises(UserError, match=r"should be in recording\.000000\.tar"):
        read("LhotseDataset", manifest.name)


def test_stored_filter_banks_are_mixed_as_energies(cuts):
    np.save("a.npy", np.log(np.full((200, 2), 4.0)))
    cut = CUT | {"features": FEATURES | {"type": "kaldi-fbank"}}
    padding = PADDING | {"num_features": 2, "frame_shift": 0.01}
    mixed, silent = cuts(mix({"cut": cut}, {"cut": cut, "offset": 0.5, "snr": 10}), padding, audio=None)
    np.testing.assert_allclose(np.exp(mixed.data["data"]).T, 2 * [np.repeat([4, 4.4, 0.4], 50)], rtol=1e-6)
    assert silent.data["data"].tolist() == 50 * [[-23, -23]]
