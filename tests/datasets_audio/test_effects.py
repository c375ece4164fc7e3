import numpy as np
import pytest

from datasets_audio.helpers import RAW, audio_archive, encoded, noise, read_all
from returnn_core import UserError
from returnn_core_datasets_audio import AudioFeatures


def tone(hertz, rate):
    return 0.5 * np.sin(2 * np.pi * hertz * np.arange(rate) / rate)


def strongest_hertz(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def apply(samples, rate, seed=0, **options):
    features = AudioFeatures(**RAW, **options)
    result = features.get_audio_features(samples, rate, random_state=np.random.RandomState(seed))[..., 0]
    features.close()
    return result


@pytest.fixture
def sounds(tmp_path):
    def dataset(*recordings, rate=8000):
        files = {str(i): encoded(samples, rate, "WAV", "FLOAT") for i, samples in enumerate(recordings)}
        path = audio_archive(tmp_path / "sounds.zip", files, len(recordings[0]) / rate)
        return {"class": "OggZipDataset", "path": path, "audio": RAW | {"sample_rate": rate}, "targets": None}

    return dataset


def test_resampling_and_mixing_down():
    stereo = np.stack([tone(200, 44100) * 0.5, tone(200, 44100) * 1.5], axis=1)
    result = apply(stereo, 44100, sample_rate=16000, resample=True, mix_down=True)
    np.testing.assert_allclose(result[100:-100], tone(200, 16000)[100:-100], atol=1e-4)


def test_speed_changes_length_and_pitch_by_one_of_the_factors():
    results = [apply(tone(400, 8000), 8000, seed, speed=[0.8, 1.0, 1.25]) for seed in range(20)]
    assert {(len(r), round(strongest_hertz(r, 8000))) for r in results} == {(10000, 320), (8000, 400), (6400, 500)}


@pytest.mark.parametrize("noise_frames", [1000, 30000])
def test_noise_has_the_ratio_that_is_asked_for(sounds, noise_frames):
    speech = tone(400, 8000)
    options = {"dataset": sounds(noise(noise_frames)), "snr": [5, 15]}
    added = [apply(speech, 8000, seed, noise=options) - speech for seed in range(12)]
    ratios = [10 * np.log10(np.mean(speech**2) / np.mean(samples**2)) for samples in added]
    assert 5 <= min(ratios) < 8
    assert 12 < max(ratios) <= 15
    assert all(samples[-100:].std() > 0.01 for samples in added)


def test_noise_is_resampled_and_comes_with_its_probability(sounds):
    speech = tone(400, 8000).astype(np.float32)
    options = {"dataset": sounds(tone(1000, 16000), rate=16000), "snr": 0, "probability": 0.5}
    added = [apply(speech, 8000, seed, noise=options) - speech for seed in range(10)]
    assert {strongest_hertz(samples, 8000) for samples in added} == {0, 1000}


def test_reverberation_keeps_the_timing_and_the_power(sounds):
    response = np.zeros(400)
    response[[50, 350]] = 0.8, 0.4
    click = np.zeros((1000, 2))
    click[100] = 1
    wanted = np.zeros((1000, 2))
    wanted[100], wanted[400] = 2 / 5**0.5, 1 / 5**0.5
    result = apply(click, 8000, num_channels=2, reverb={"dataset": sounds(response)})
    np.testing.assert_allclose(result, wanted, atol=1e-6)


def test_draws_depend_on_epoch_and_tag_but_not_on_order(tmp_path, sounds):
    path = audio_archive(tmp_path / "a.zip", dict.fromkeys("123", encoded(tone(400, 8000))))
    dataset = sounds(noise(9000), noise(9000, seed=1))
    audio = RAW | {"speed": [0.9, 1.1], "reverb": {"dataset": dataset}, "noise": {"dataset": dataset}}

    def contents(**options):
        return {tag: data["data"].tobytes() for tag, data in read_all(path, audio, **options).items()}

    assert contents() == contents(seq_ordering="reverse")
    assert len({*contents().values(), *contents(epoch=2).values()}) == 6


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"resample": True}, "Set sample_rate"),
        ({"resample": 16000}, "give the rate as sample_rate"),
        ({"mix_down": True, "num_channels": 2}, "mix_down leaves one channel"),
        ({"speed": [0, 1]}, r"speed is \[0, 1\]"),
        ({"speed": True}, "speed is True"),
        ({"noise": "musan"}, "Use a dict with 'dataset'"),
        ({"noise": {}}, "needs the option 'dataset'"),
        ({"noise": {"dataset": {}, "snrs": 3}}, "Did you mean 'snr'"),
        ({"noise": {"dataset": {}, "snr": [9, 3]}}, "snr is"),
        ({"reverb": {"dataset": {}, "probability": 50}}, "reverb: probability is 50"),
        ({"reverb": {"dataset": {"class": "HDFDataset"}}}, "sample rate of its dataset is not known"),
    ],
)
def test_wrong_options(options, message):
    with pytest.raises(UserError, match=message):
        AudioFeatures(**RAW, **options)


def test_wrong_datasets(sounds):
    with pytest.raises(UserError, match="samples of one channel"):
        AudioFeatures(noise={"dataset": sounds(noise(800)) | {"audio": {"sample_rate": 8000}}})
    with pytest.raises(UserError, match="reverb: 'tag-0' is empty or silent"):
        apply(tone(400, 8000), 8000, reverb={"dataset": sounds(np.zeros(800))})
