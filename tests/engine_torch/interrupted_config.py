#!rnn.py
"""A training in which everything that resuming could get wrong matters. tools/kill_and_resume.py runs it too.

$DATA picks the dataset, and $FILES is the folder with the input files of the conformance cases.
$INTERRUPT is "<signal>:<place>:<n>": the process signals itself the n-th time that it comes to "step", "eval" or
"file" (just before it renames or removes one).
With $SWAP, callbacks swap an average of the weights in for each evaluation.
With $STEER, it has a moving average, a frozen layer that is not saved, state of its own, and stops early.
"""

import os
import random
import signal
import sys
from pathlib import Path

import numpy as np
import torch
from torch import nn

from returnn_core_engine_torch import ForwardCallback, get_run_ctx

FILES = os.environ["FILES"]
_signal, _place, _count = os.environ.get("INTERRUPT", "::0").split(":")
_visits = []


def _visit(place):
    if place == _place:
        _visits.append(place)
        if len(_visits) == int(_count):
            os.kill(os.getpid(), signal.Signals[_signal])


def _on_audit_event(event, arguments):
    if event in ("os.rename", "os.remove") and os.path.exists(arguments[0]):
        _visit("file")


if _place == "file":
    sys.addaudithook(_on_audit_event)


def _hdf(files):
    return {"class": "HDFDataset", "files": files, "seq_ordering": "random"}


def _perturb(audio, sample_rate, random_state):
    positions = np.arange(0, len(audio) - 1, random_state.uniform(0.9, 1.1))
    return np.interp(positions, np.arange(len(audio)), audio) + random_state.normal(0, 0.01, len(positions))


def _noisy_stream(seqs, *, rng, **_):
    for seq in seqs:
        if rng.random() < 0.9:
            seq["data"].raw_tensor = seq["data"].raw_tensor + np.float32(rng.normal())
            yield seq


_features = [f"{FILES}/dist-feat{i}.hdf" for i in range(8)]
_speech = {
    "class": "OggZipDataset",
    "path": f"{FILES}/speech.ogg.zip",
    "audio": {"features": "log_mel_filterbank", "num_feature_filters": 32, "pre_process": _perturb},
    "targets": None,
    "seq_ordering": "laplace:2",
}
train = {
    "hdf": _hdf(_features) | {"partition_epoch": 2},
    "meta": {
        "class": "MetaDataset",
        "datasets": {"speech": _speech},
        "data_map": {"data": ("speech", "data")},
        "seq_order_control_dataset": "speech",
    },
    "distribute": {
        "class": "DistributeFilesDataset",
        "files": _features,
        "get_sub_epoch_dataset": _hdf,
        "partition_epoch": 2,
        "seq_ordering": "random",
    },
    "stream": {"class": "PostprocessingDataset", "dataset": _hdf(_features[:4]), "map_seq_stream": _noisy_stream},
}[os.environ["DATA"]]
dev = _hdf([f"{FILES}/dist-feat8.hdf"])
eval_datasets = {"other": _hdf([f"{FILES}/dist-feat9.hdf"])}

backend, device = "torch", "cpu"
extern_data = {"data": {"dim": 32}}
batch_size, max_seqs, num_epochs = None, 2, 4
optimizer = {"class": "adamw", "weight_decay": 0.1}
accum_grad_multiple_step, gradient_noise, log_grad_norm = 2, 0.01, True
learning_rate, learning_rate_control, newbob_relative_error_threshold = 0.01, "newbob", -0.5
model, learning_rate_file = "models/epoch", "learning_rates"
cleanup_old_models = {"keep_last_n": 2, "keep_best_n": 0, "keep": []}
save_interval_steps = 3


def dynamic_learning_rate(*, global_train_step, learning_rate, **_):
    return learning_rate * min(1, (global_train_step + 1) / 10)


def get_model(**_):
    random.seed(1)
    np.random.seed(1)
    network = nn.Sequential(nn.BatchNorm1d(32), nn.Conv1d(32, 8, 1), nn.Dropout(0.3), nn.Conv1d(8, 32, 1))
    if "SWAP" in os.environ:
        network.register_buffer("average", network[1].weight.detach().clone())
        network.register_buffer("swaps", torch.zeros(()))
    if "STEER" in os.environ:
        network[1].requires_grad_(False)
    return network


def _swap_average(*, model, dataset_name, **_):
    if dataset_name != "train":
        own = model[1].weight.detach().clone()
        model[1].weight.data.copy_(model.average)
        model.average.copy_(own)
        model.swaps += 1


if "SWAP" in os.environ:
    epoch_start = epoch_end = _swap_average
    save_interval = 2

_counts = {"steps": 0}
if "STEER" in os.environ:
    weight_average, save_frozen_weights, saved_state = {"decay": 0.9}, False, {"counts": _counts}
    best_score, early_stopping = {"key": "dev_loss_steps"}, {"patience": 4}


def train_step(*, model, extern_data, **_):
    context, data = get_run_ctx(), extern_data["data"]
    _visit("step" if context.train_flag else "eval")
    if "SWAP" in os.environ and context.train_flag:
        model.average.lerp_(model[1].weight.detach(), 0.1)
    if "STEER" in os.environ:
        _counts["steps"] += 1
        context.mark_as_loss(torch.tensor(float(_counts["steps"])), "steps", as_error=True)
    features = data.raw_tensor.transpose(1, 2) / 30
    noise = random.random() * np.random.rand() * torch.randn_like(features)  # In evaluation too.
    context.mark_as_loss((model(features + noise) - features).square().mean(1), "mse", dims=data.dims[:2])


forward_data = _hdf(_features)


def forward_step(*, model, extern_data, **_):
    data = extern_data["data"]
    _visit("step")
    get_run_ctx().mark_as_output(model(data.raw_tensor.transpose(1, 2)).transpose(1, 2), "output", dims=data.dims)


class forward_callback(ForwardCallback):
    def init(self, **_):
        Path("outputs").write_bytes(b"")

    def process_seq(self, *, seq_tag, outputs, **_):
        with open("outputs", "ab") as file:
            file.write(seq_tag.encode() + outputs["output"].raw_tensor.tobytes())
