import json
import threading

import pytest

from returnn_core.kit import stage, staged
from returnn_core_training.commands import stage_times
from returnn_core_training.commands.stage_times import recording_stages
from support import CONFORMANCE_FILES, cli_error, run_cli

CONFIG = f"""
from returnn_core import CachedFile

FILES = {str(CONFORMANCE_FILES)!r}
print("noise from the config")

def halve(audio, **_):
    return audio / 2

train = {{
    "class": "OggZipDataset",
    "path": CachedFile(FILES + "/speech.ogg.zip"),
    "audio": {{"features": "log_mel_filterbank", "pre_process": halve}},
    "targets": {{"class": "Utf8ByteTargets"}},
}}
eval_datasets = {{"static": {{"class": "StaticDataset", "data": [{{"data": [1.0] * n}} for n in (1, 3, 2, 2, 4)]}}}}
file_cache_opts = {{"cache_directory": "cache"}}
batch_size = None
max_seqs = 2
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    return tmp_path / "config.py"


def profile(config, *arguments):
    return json.loads(run_cli("profile", config, "--json", *arguments, cwd=config.parent).stdout)


def test_each_stage_of_an_audio_set_is_timed(config):
    stages = profile(config)["stages"]
    assert list(stages) == ["open", "copy", "read", "decode", "callbacks", "features", "labels", "padding"]
    assert all(spent["seconds"] > 0 and spent["cpu_seconds"] > 0 for spent in stages.values())


def test_counts_and_padding_are_those_of_the_batches(config):
    report = profile(config, "--dataset", "static")
    assert (report["batches"], report["seqs"], report["frames"], report["whole_epoch"]) == (3, 5, {"data": 12}, True)
    assert report["padding"] == {"data": pytest.approx(2 / 14)}
    assert report["stages"]["decode"] == {"cpu_seconds": 0, "seconds": 0}


def test_a_function_in_torch_batching_forms_the_batches(config):
    config.write_text(CONFIG + "backend = 'torch'\ndef torch_batching(dataset, **_): return [list(dataset)]")
    report = profile(config, "--dataset", "static")
    assert (report["batches"], report["seqs"]) == (1, 5)


def test_text_says_that_it_stopped_early(config):
    text = run_cli("profile", config, "--dataset", "static", "--seconds", 0, "++max_seqs", 3).stdout
    assert text.startswith("Dataset 'static', epoch 1 (stopped before its end)")
    assert "Read 1 batches of 3 sequences" in text
    assert "Padding: 33.3% of data" in text


def test_an_unknown_dataset_gets_the_nearest_name(config):
    assert "has no dataset 'trian'. Name one with --dataset. Did you mean 'train'?" in cli_error(
        "profile", config, "--dataset", "trian"
    )


def test_time_counts_for_the_innermost_stage_of_its_own_thread(monkeypatch):
    class Clock(threading.local):
        now = 0.0

        def perf_counter(self):
            return self.now

        def thread_time(self):
            return self.now / 2

    def spend(name, seconds):
        with stage(name):
            clock.now += seconds

    def items():
        clock.now += 16
        yield spend("inner", 2)

    monkeypatch.setattr(stage_times, "time", clock := Clock())
    with recording_stages() as times, stage("outer"):
        for _ in staged("items", items()):
            clock.now += 1
        thread = threading.Thread(target=spend, args=("inner", 4))
        thread.start()
        thread.join()
    spend("later", 8)
    assert {name: (spent.seconds, spent.cpu_seconds) for name, spent in times.items()} == {
        "outer": (1, 0.5),
        "items": (16, 8),
        "inner": (6, 3),
    }
