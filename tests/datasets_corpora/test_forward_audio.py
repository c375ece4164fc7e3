"""`++forward_data` with audio files."""

import sys
from pathlib import Path

import numpy as np
import pytest
import soundfile

from returnn_core._cli.main import main

CONFIG = """
import torch
from returnn_core_engine_torch import ForwardCallback, get_run_ctx

backend, task, batch_size, allow_random_model_init = "torch", "forward", None, True
audio = {"features": "log_mel_filterbank", "num_feature_filters": 7}
own = {"class": "OggZipDataset", "path": "absent.zip", "audio": audio | {"speed": 2.0}, "targets": None}
train = forward_data = own
key, seen = "data", {}
%s
extern_data = {key: {"dim": 7}, "classes": {"dim": 3, "sparse": True}}
get_model = lambda **_: torch.nn.Identity()
forward_step = lambda extern_data, **_: get_run_ctx().mark_as_default_output(extern_data[key])

class forward_callback(ForwardCallback):
    def process_seq(self, *, seq_tag, outputs):
        seen[seq_tag] = outputs["output"].raw_tensor.shape
"""
JOINED = "key = 'audio'; dev = {'class': 'MetaDataset', 'datasets': {'a': own}, 'data_map': {key: ('a', 'data')}}"


@pytest.fixture(autouse=True)
def recordings(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("new").mkdir()
    for name, samples in {"new/a.wav": 8000, "new/b.flac": 4000}.items():
        soundfile.write(name, np.sin(np.arange(samples)) / 2, 8000)


@pytest.mark.parametrize("change", ["", JOINED])
@pytest.mark.parametrize(("given", "tags"), [("new", "ab"), ("new/a.wav", "a"), ("new/a.wav,new/b.flac", "ab")])
def test_files_get_the_features_of_the_configs_dataset_without_augmentation(change, given, tags):
    Path("config.py").write_text(CONFIG % change)
    assert main(["run", "config.py", "++forward_data", given]) == 0
    assert sys.modules["__returnn_config__"].seen == {tag: {"a": (101, 7), "b": (51, 7)}[tag] for tag in tags}


@pytest.mark.parametrize(
    ("change", "given", "message"),
    [("del train", "new", "no dataset of the config has `audio` options"), ("del forward_data", "new/c.wav", "c.wav")],
)
def test_mistakes(change, given, message, capsys):
    Path("config.py").write_text(CONFIG % change)
    assert main(["run", "config.py", "++forward_data", given]) == 1
    assert message in capsys.readouterr().err
