"""A small training to vary, and ways to run it: in this process, in a quick fork, and through real signals."""

import os
import sys
import time
from pathlib import Path
from textwrap import dedent

import torch

from returnn_core._cli.main import main
from returnn_core_training.scores.score_file import read_epochs
from support import quick_forks

CPUS_CAN_SHARD = hasattr(torch.cpu.Stream, "record_event")

BASE = '''
import os, signal, time
import numpy as np
import torch
from torch import nn
from returnn_core import Dim, Seq, Stream, Tensor, batch_dim
from returnn_core_engine_torch import ForwardCallback, convert_to_tensor, get_run_ctx, reduce_sum

seen = []


class Frames:
    """Sequence i has 2 + i % 5 frames of 3 features, each with one of 4 labels."""

    streams = {"data": Stream("float32", (3,)), "classes": Stream("int32", sparse=True, dim=4)}

    def __init__(self, size=12):
        self.size = size

    def __len__(self):
        return self.size

    def lengths(self):
        return dict.fromkeys(self.streams, 2 + np.arange(self.size) % 5)

    def read(self, indices, epoch):
        frames = {i: np.random.RandomState(i).randn(2 + i % 5, 3).astype("float32") for i in indices.tolist()}
        return [Seq(f"seq-{i}", {"data": x, "classes": x.argmax(1).astype("int32")}) for i, x in frames.items()]


backend, device = "torch", "cpu"
train = {"class": Frames, "seq_ordering": "random"}
dev = {"class": Frames, "size": 5}
extern_data = {"data": {"dim": 3}, "classes": {"dim": 4, "sparse": True}}
batch_size, max_seqs, num_epochs = None, 3, 2
optimizer, learning_rate = {"class": "adam"}, 0.05
model, learning_rate_file = "models/epoch", "learning_rates"


def get_model(**_):
    return nn.Sequential(nn.Linear(3, 5), nn.Dropout(0.2), nn.LayerNorm(5), nn.Linear(5, 4))


def cross_entropy(*, model, extern_data, **_):
    labels = extern_data["classes"]
    logits = model(extern_data["data"].raw_tensor).transpose(1, 2)
    loss = nn.functional.cross_entropy(logits, labels.raw_tensor.long(), reduction="none")
    get_run_ctx().mark_as_loss(loss, "ce", dims=labels.dims)


train_step = cross_entropy
'''

# One weight, which starts at 0 and whose gradient is `slope()`. Four steps make an epoch.
ONE_WEIGHT = """
optimizer, learning_rate, num_epochs, dev = {"class": "sgd"}, 1.0, 1, None
slope = lambda: 1.0

def get_model(**_):
    return nn.ParameterDict({"w": nn.Parameter(torch.zeros(()))})

def train_step(*, model, **_):
    seen.append(model["w"].item())
    get_run_ctx().mark_as_loss(model["w"] * slope(), "line")
"""


def write_config(*parts, base=BASE):
    Path("config.py").write_text("\n".join([base, *map(dedent, parts)]), encoding="utf-8")


def run(*parts, arguments=(), status=0):
    """Runs BASE with `parts` added, in this process. Returns the config's list `seen`."""
    write_config(*parts)
    assert main(["run", "config.py", *map(str, arguments)]) == status
    return sys.modules["__returnn_config__"].seen


def weights(path="models/epoch.002.pt"):
    return torch.load(path, weights_only=True)["model"]


def same_weights(first, second):
    return first.keys() == second.keys() and all(torch.equal(first[key], second[key]) for key in first)


def scores(path="learning_rates"):
    return {epoch: (data.learning_rate, data.scores) for epoch, data in read_epochs(str(path)).items()}


def names(pattern="*"):
    return sorted(path.name for path in Path("models").glob(pattern))


def start_fork(*arguments, **variables):
    """A real process that has torch imported already. Its output goes to output.txt."""
    process = quick_forks().Process(target=_run_forked, args=(os.getcwd(), arguments, variables))
    process.start()
    return process


def _run_forked(folder, arguments, variables):
    os.chdir(folder)
    os.environ.update(variables)
    output = os.open("output.txt", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
    os.dup2(output, 1)
    os.dup2(output, 2)
    sys.exit(main(["run", "config.py", *arguments]))


def exit_status(process):
    process.join(300)
    if process.is_alive():
        process.kill()
    return process.exitcode


def run_fork(*arguments, status=0, **variables):
    assert exit_status(start_fork(*arguments, **variables)) == status, Path("output.txt").read_text()


def wait_until(condition):
    deadline = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.01)
