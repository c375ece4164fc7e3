import io
import shutil
import subprocess
import sys
import types

import numpy as np
import pytest
import soundfile
from hypothesis import given
from hypothesis import strategies as st
from scipy import fft, ndimage, signal

from datasets_audio.helpers import RAW, audio_archive, encoded, noise, read_all
from returnn_core import BadSequenceError, UserError
from returnn_core_datasets_audio import AudioFeatures, augmentation

NO_EFFECTS = {f"rnd_{name}_switch": 0 for name in ("zoom", "stretch", "pitch")}


def features(audio, rate=8000, **options):
    return AudioFeatures(**options).get_audio_features(audio, rate)


def raw(audio, **options):
    return features(np.array(audio, float), **RAW | options)


@pytest.mark.filterwarnings("ignore:Empty filters")
@pytest.mark.parametrize(("rate", "center"), [(8000, True), (16000, False), (22050, True)])
def test_spectral_features_equal_scipy_with_librosas_filters(rate, center):
    # The rest of librosa compiles for half a minute on import. The conformance cases were recorded with it.
    filters = pytest.importorskip("librosa.filters")
    audio = noise(4 * rate) * np.linspace(0, 2, 4 * rate) ** 4 / 16 + 0.3 * np.sin(np.arange(4 * rate) / 3)
    size, step = int(0.025 * rate), int(0.01 * rate)
    hann = signal.get_window("hann", size)

    def frames(length, center):
        return np.lib.stride_tricks.sliding_window_view(np.pad(audio, center * (length // 2)), length)[::step]

    def mel(bands, center=True, **limits):
        power = np.abs(fft.rfft(frames(size, center) * hann)) ** 2
        return power @ filters.mel(sr=rate, n_fft=size, n_mels=bands, **limits).T

    def top_80(decibels):
        return decibels.clip(decibels.max() - 80)

    def check(wanted, tolerance, name, **options):
        settings = {"num_feature_filters": wanted.shape[1], "feature_options": options, "peak_normalization": False}
        actual = features(audio, rate, features=name, **settings)
        assert actual.dtype == np.float32
        np.testing.assert_allclose(actual, wanted, atol=tolerance, rtol=0)

    log_mel = np.log(mel(80).clip(1e-3))
    check(log_mel, 2e-4, "log_mel_filterbank")
    check(top_80(20 * np.log10(np.abs(log_mel).clip(1e-5))), 2e-2, "log_log_mel_filterbank")
    limits = {"fmin": 60, "fmax": 3500, "center": center}
    check(20 * np.log10(mel(30, **limits).clip(1e-9)), 1e-4, "db_mel_filterbank", min_amp=1e-9, **limits)
    mfcc = fft.dct(top_80(10 * np.log10(mel(64, **limits).clip(1e-10))), norm="ortho")[:, :13]
    mfcc[:, 0] = np.sqrt(np.mean(frames(size, center) ** 2, axis=1))
    check(mfcc, 2e-3, "mfcc", n_mels=64, **limits)
    linear = fft.rfft(frames(600, center) * np.pad(hann, ((600 - size) // 2, (601 - size) // 2)))
    check(np.abs(linear[:, 1:]), 1e-4, "linear_spectrogram", center=center)


@pytest.mark.parametrize("place", ["archive", "folder", "bytes"])
def test_normalised_decibels_of_vorbis_have_the_bits_of_libsndfile_scipy_and_librosa(place, tmp_path):
    filters = pytest.importorskip("librosa.filters").mel(sr=8000, n_fft=200, n_mels=40)
    content = encoded(noise(8000) * np.linspace(0, 1, 8000) ** 4 + 0.3 * np.sin(np.arange(8000) / 3))
    audio = soundfile.read(io.BytesIO(content))[0]
    frames = np.lib.stride_tricks.sliding_window_view(np.pad(audio / abs(audio).max(), 100), 200)[::80]
    power = np.abs(fft.rfft(frames * signal.get_window("hann", 200))) ** 2
    bands = (20 * np.log10((filters @ power.T).clip(1e-10))).astype(np.float32)
    bands -= bands.mean(axis=1, keepdims=True)
    bands /= bands.std(axis=1, keepdims=True)

    options = {"features": "db_mel_filterbank", "norm_mean": "per_seq", "norm_std_dev": "per_seq"}
    path = audio_archive(tmp_path / "tone.zip", {"a.ogg": content})
    if place == "folder":
        shutil.unpack_archive(path, tmp_path)
        path = tmp_path / "tone"
    if place == "bytes":
        actual = AudioFeatures(**options).get_audio_features_from_raw_bytes(content)
    else:
        actual = read_all(path, options)["tag-a.ogg"]["data"]
    np.testing.assert_array_equal(actual, bands.T)


@given(st.integers(9, 30), st.integers(1, 4))
def test_deltas_equal_scipys(frames, orders):
    audio = noise(frames)
    wanted = [audio, *(signal.savgol_filter(audio, 9, order, deriv=order) for order in range(1, orders + 1))]
    np.testing.assert_allclose(raw(audio, with_delta=orders), np.transpose(wanted), atol=1e-6)


def test_preemphasis_runs_along_time_in_each_channel():
    result = raw([[1, 10], [2, 20], [4, 40]], preemphasis=0.5, num_channels=2)
    assert result[..., 0].tolist() == [[1, 10], [1.5, 15], [3, 30]]


def test_the_peak_is_taken_over_all_channels_after_preemphasis():
    result = raw([[1, 0], [1, -4], [0, 0]], preemphasis=1, num_channels=2, peak_normalization=True)
    assert result[..., 0].tolist() == [[0.25, 0], [0, -1], [-0.25, 1]]


@pytest.mark.parametrize("name", ["raw", "mfcc", "log_mel_filterbank", "log_log_mel_filterbank", "db_mel_filterbank"])
@pytest.mark.parametrize("frames", [0, 1, 2000])
def test_silence_gives_finite_features(name, frames):
    result = features(np.zeros(frames), features=name, norm_mean="per_seq", norm_std_dev="per_seq", join_frames=2)
    assert len(result) == (1 + (frames if name == "raw" else 1 + frames // 80)) // 2
    np.testing.assert_allclose(result, 0, atol=1e-2)


def test_vectors_have_the_size_before_joining():
    result = raw([3, 5, 7], norm_mean=[1], norm_std_dev=np.array([2]), join_frames=2)
    assert result.tolist() == [[1, 2], [3, 3]]


def test_joined_channels_lie_in_storage_order_as_in_returnn():
    assert raw([[1, 2], [3, 4], [5, 6]], num_channels=2, join_frames=3).tolist() == [[[1, 2, 3], [4, 5, 6]]]


def test_statistics_from_a_file_as_people_save_it(tmp_path):
    (tmp_path / "mean.txt").write_bytes(b"\xef\xbb\xbf# means\r\n 1.0 \r\n\r\n-2e0\r\n")
    assert raw([1] * 9, with_delta=True, norm_mean=str(tmp_path / "mean.txt"))[0] == pytest.approx([0, 2], abs=1e-6)
    (tmp_path / "mean.txt").write_text("1\n0,5\n")
    with pytest.raises(UserError, match=r"mean\.txt, line 2"):
        AudioFeatures(norm_mean=tmp_path / "mean.txt")


def test_callbacks_get_their_arguments_and_cannot_change_the_callers_samples():
    generator, audio = np.random.RandomState(1), np.array([1, 2, 3, 4], np.float64)

    def pre_process(*, audio, sample_rate, random_state):
        assert (audio.dtype, sample_rate, random_state) == (np.float64, 8000, generator)
        audio *= 2
        return audio

    def extract(*, audio, sample_rate, window_len, step_len, num_feature_filters, random_state, offset):
        assert (audio.dtype, window_len, step_len, random_state) == (np.float64, 0.025, 0.01, generator)
        return audio.reshape(-1, num_feature_filters) + offset

    extractor = AudioFeatures(
        features=extract,
        feature_options={"offset": 1},
        num_feature_filters=2,
        peak_normalization=False,
        pre_process=pre_process,
        post_process=lambda values, *, seq_name: values * len(seq_name),
        random_state=generator,
    )
    assert extractor.get_audio_features(audio, 8000, "ab").tolist() == [[6, 10], [14, 18]]
    assert audio.tolist() == [1, 2, 3, 4]


def test_features_from_the_bytes_of_a_file():
    extractor, content = AudioFeatures(with_delta=2, join_frames=2), encoded(noise(4000), 8000, "WAV", "FLOAT")
    wanted = extractor.get_audio_features(noise(4000), 8000)
    assert wanted.shape == (26, extractor.get_feature_dimension()) == (26, 240)
    for source in (content, io.BytesIO(content)):
        np.testing.assert_array_equal(extractor.get_audio_features_from_raw_bytes(source), wanted)


@pytest.mark.parametrize("seed", range(8))
def test_random_permute_draws_in_the_stated_order(monkeypatch, seed):
    # Stand-ins that show their arguments: librosa's own effects take many seconds to compile.
    effects = types.SimpleNamespace(
        time_stretch=lambda y, rate: y + rate, pitch_shift=lambda y, sr, n_steps: y * n_steps
    )
    monkeypatch.setitem(sys.modules, "librosa.effects", effects)
    monkeypatch.setattr(augmentation, "find_spec", lambda name: True)
    draws = np.random.RandomState(seed)
    wanted = noise(100) * draws.uniform(0.8, 1)
    if draws.uniform() < 0.6:
        wanted = ndimage.zoom(wanted, draws.uniform(0.9, 1.1), order=3)
    if draws.uniform() < 0.6:
        wanted = wanted + draws.uniform(0.9, 1.2)
    if draws.uniform() < 0.6:
        wanted = wanted * draws.uniform(-1, 1)
    actual = raw(noise(100), random_permute=dict.fromkeys(NO_EFFECTS, 0.6), random_state=np.random.RandomState(seed))
    np.testing.assert_allclose(actual[:, 0], wanted, atol=1e-6)


def test_zoom_keeps_the_channels():
    options = NO_EFFECTS | {"rnd_zoom_switch": 1, "rnd_zoom_lower": 2, "rnd_zoom_upper": 2}
    assert raw(noise(50, 2), num_channels=2, random_permute=options).shape == (100, 2, 1)


def test_effects_without_librosa_say_how_to_install_it(monkeypatch):
    monkeypatch.setitem(sys.modules, "librosa", None)
    with pytest.raises(UserError, match=r"pip install .*datasets.audio.*\[effects\]"):
        AudioFeatures(random_permute=True)
    assert AudioFeatures(random_permute=NO_EFFECTS).is_random


def test_ordinary_features_import_no_heavy_library():
    script = (
        "import sys, numpy, returnn_core_datasets_audio as audio; audio.OggZipDataset;"
        "audio.AudioFeatures(with_delta=2).get_audio_features(numpy.ones(4000), 8000);"
        "print([name for name in ('scipy', 'librosa', 'torch') if name in sys.modules])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"features": "log_mel_filterbanks"}, "Did you mean 'log_mel_filterbank'"),
        ({"features": "f0"}, "'f0' is not supported"),
        ({"raw_ogg_opts": {"a": 1}}, "raw_ogg_opts is not supported"),
        ({"feature_options": {"n_mel": 3}}, "Did you mean 'n_mels'"),
        ({"feature_options": {"n_mels": 30}}, "40 values from 30 bands"),
        ({"feature_options": {"fmin": 5000}}, "fmin=5000"),
        ({"feature_options": {"fmin": "60"}}, "fmin='60'"),
        ({"features": "db_mel_filterbank", "feature_options": {"min_amp": 0}}, "min_amp=0"),
        ({"features": "log_mel_filterbank", "feature_options": {"fmin": 60}}, "no option 'fmin'"),
        ({"features": "linear_spectrogram", "num_feature_filters": 101}, "even"),
        ({"features": "linear_spectrogram"}, "at least half the window"),
        ({"features": "raw", "num_feature_filters": 3}, "one dimension"),
        ({"num_channels": 2}, "'raw' only"),
        ({"window_len": 0}, "window_len is 0"),
        ({"step_len": 1e-6}, "shorter than one sample"),
        ({"with_delta": -1}, "with_delta is -1"),
        ({"norm_mean": [0, 1]}, "2 values, but the features have 40"),
        ({"norm_std_dev": 0}, "has a 0"),
        ({"norm_mean": np.nan}, "NaN"),
        ({"random_permute": {"rnd_zoom_swich": 0}}, "Did you mean 'rnd_zoom_switch'"),
        ({"pre_process": lambda **_: None}, "'pre_process' returned None"),
        ({"post_process": lambda values, **_: values[:, :3]}, r"'post_process' returned the shape \(26, 3\)"),
    ],
)
def test_wrong_options_are_refused_by_name(options, message):
    with pytest.raises(UserError, match=message):
        features(noise(2000), **options)


@pytest.mark.parametrize(
    ("audio", "options", "message"),
    [
        (noise(2000), {"sample_rate": 16000}, "8000 Hz, but sample_rate is 16000"),
        (noise(2000, 2), {}, "2 channel"),
        (noise(2000), {"features": "raw", "num_channels": 2}, "1 channel"),
        (noise(639), {"with_delta": 1}, "needs 9 frames, but there are 8"),
        (noise(199), {"feature_options": {"center": False}}, "fewer than one window"),
    ],
)
def test_unfit_audio_is_a_fault_of_its_sequence(audio, options, message):
    with pytest.raises(BadSequenceError, match=message):
        features(audio, **options)
