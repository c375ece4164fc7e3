"""A small set-up as i6_core lays it out: a Bliss corpus, a recipe package, and generated configs."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import soundfile

PITCHES = {"low": 300, "high": 2000}

RECIPE = """
import json, os, signal, time
import torch
import returnn.frontend as rf
from returnn.forward_iface import ForwardCallbackIface
from returnn.tensor import batch_dim


class Model(torch.nn.Linear):
    def __init__(self, *, classes, **kwargs):
        super().__init__(8, classes)

    def forward(self, data):
        lengths = data.dims[1].dyn_size_ext.raw_tensor
        return super().forward(data.raw_tensor.sum(1) / lengths[:, None]).log_softmax(-1)


def train_step(*, model, extern_data, scale, **kwargs):
    context = rf.get_run_ctx()
    if context.train_flag and str(context.step) == os.environ.get("KILL_AT_STEP"):
        # The last epoch is saved in the background, and its scores follow.
        while open("learning_rates").read().count("dev_loss_ce") < context.epoch - 1:
            time.sleep(0.05)
        os.kill(os.getpid(), signal.SIGKILL)
    words = extern_data["classes"]
    loss = torch.nn.functional.nll_loss(model(extern_data["data"]), words.raw_tensor[:, 0].long(), reduction="sum")
    count = rf.reduce_sum(words.dims[1].dyn_size_ext, axis=batch_dim)
    context.mark_as_loss(name="ce", loss=loss, scale=scale, custom_inv_norm_factor=count, use_normalized_loss=True)


def forward_step(*, model, extern_data, **kwargs):
    rf.get_run_ctx().mark_as_output(name="log_probs", tensor=model(extern_data["data"]))


class Callback(ForwardCallbackIface):
    def init(self, *, model):
        self.best = {}

    def process_seq(self, *, seq_tag, outputs):
        self.best[seq_tag] = int(outputs["log_probs"].raw_tensor.argmax())

    def finish(self):
        with open("best.json", "w") as file:
            json.dump(self.best, file)
"""

_PROLOG = """#!rnn.py


import resource
import sys

try:
    resource.setrlimit(resource.RLIMIT_STACK, (2**29, -1))
except Exception as exc:
    print(f"resource.setrlimit {type(exc).__name__}: {exc}")
sys.setrecursionlimit(10**6)


def cf(filename):
    return filename


"""

_EPILOG = """config = json.loads('{{"num_epochs": 4, "cleanup_old_models": {{"keep": [1]}}}}')

locals().update(**config)

import os
import sys

sys.path.insert(0, {recipes!r})
sys.path.insert(1, {root!r})
from returnn.tf.util.data import Dim, batch_dim, single_step_dim, SpatialDim, FeatureDim
from returnn.tf.util.data import ImplicitDynSizeDim, ImplicitSparseDim

extern_data = {{
    "data": {{"dim_tags": (batch_dim, SpatialDim("time"), FeatureDim("audio", 8))}},
    "classes": {{"dim": 2, "sparse": True, "available_for_inference": False}},
}}
get_model = __import__("functools").partial(__import__("recipe", fromlist=["Model"]).Model, **{{"classes": 2}})
train_step = __import__("functools").partial(__import__("recipe").train_step, **{{"scale": 0.5}})
from recipe import forward_step, Callback as forward_callback

# -*- mode: python; tab-width: 4 -*-
"""

# What ReturnnTrainingJob adds, then what the user has set.
TRAINING = {
    "task": "train",
    "target": "classes",
    "learning_rate_file": "learning_rates",
    "log": ["./returnn.log"],
    "log_verbosity": 3,
    "save_interval": 1,
    "backend": "torch",
    "batch_size": 1000,
    "max_seqs": 4,
    "optimizer": {"class": "adamw", "epsilon": 1e-8, "weight_decay": 0.01},
    "cache_size": "0",
    "learning_rates": [0.1, 0.1, 0.05, 0.05],
    "behavior_version": 16,
    "torch_dataloader_opts": {"num_workers": 0},
}


def write_config(folder, root, **keys):
    """In a job's own folder. Returns the path."""
    (recipes := Path.cwd() / "recipes").mkdir(exist_ok=True)
    (recipes / "recipe.py").write_text(RECIPE)
    lines = "".join(f"{key} = {value!r}\n" for key, value in sorted(keys.items()))
    path = Path(folder).absolute() / "returnn.config"
    path.parent.mkdir(exist_ok=True)
    path.write_text(_PROLOG + "import json\n" + lines + _EPILOG.format(recipes=str(recipes), root=str(root)))
    return path


def write_corpus():
    """Twelve tones, each being the word for its pitch. Returns each tag's class."""
    classes, recordings = {}, ""
    for number in range(12):
        word, samples = list(PITCHES)[number % 2], np.arange(2400 + 80 * number)
        soundfile.write(f"{number}.wav", 0.5 * np.sin(2 * np.pi * (PITCHES[word] + 5 * number) * samples / 8000), 8000)
        segment = f'<segment name="1" start="0" end="{len(samples) / 8000}"><orth>{word}</orth></segment>'
        recordings += f'<recording name="r{number}" audio="{Path.cwd()}/{number}.wav">{segment}</recording>'
        classes[f"tones/r{number}/1"] = number % 2
    Path("corpus.xml").write_text(f'<corpus name="tones">{recordings}</corpus>')
    Path("vocab").write_text(repr({word: index for index, word in enumerate(PITCHES)}))
    return classes


def archive(**audio):
    return {
        "class": "OggZipDataset",
        "path": [os.path.abspath("out.ogg.zip")],
        "audio": {"features": "log_mel_filterbank", "num_feature_filters": 8, **audio},
        "targets": {"vocab_file": os.path.abspath("vocab"), "unknown_label": None},
    }


def job(*command, python=sys.executable, cwd=None, status=0, **variables):
    result = subprocess.run([python, *command], cwd=cwd, env=os.environ | variables, capture_output=True, text=True)
    assert result.returncode == status, result.stdout[-3000:] + result.stderr[-3000:]
    return result


def read_scores(path):
    """As GetBestEpochJob reads them."""
    names = {"EpochData": lambda learningRate, error: error, "nan": np.nan, "inf": np.inf, "np": np}
    return eval(Path(path).read_text(), names)
