"""What `check` reports was measured: lengths, the peak of memory, and the batch size that fits."""

import gc
import json
import types

import pytest
import torch

from engine_torch.helpers import run, write_config
from engine_torch.test_command_check import assert_each_once, check
from returnn_core._cli.main import main

# An index lists durations, which the frames follow and the labels do not. Few sequences are long.
SPEECH = """
class Speech(Frames):
    lengths = property()

    def sort_lengths(self):
        return np.where(np.arange(self.size) == 30, 90.0, 2 + np.arange(self.size) % 5)

    def read(self, indices, epoch):
        frames = (10 * self.sort_lengths()).astype(int)
        data = lambda i: {"data": np.zeros((frames[i], 3), "float32"), "classes": np.zeros(4 + i % 2, "int32")}
        return [Seq(f"seq-{i}", data(i)) for i in indices.tolist()]

train, dev = {"class": Speech, "size": 1000}, None
"""

WIDE = """
device, dev, num_epochs, model, learning_rate_file = "cuda", None, 1, None, None
train, batch_size, max_seqs = {"class": Frames, "size": 200, "seq_ordering": "sorted"}, 240, None
get_model = lambda **_: nn.Sequential(nn.Linear(3, 256), nn.Tanh(), nn.Linear(256, 256), nn.Tanh(), nn.Linear(256, 4))
"""

RUNS_OUT_OF_MEMORY = """
def train_step(*, model, extern_data, **_):
    if extern_data["classes"].raw_tensor.numel() > room:
        raise torch.OutOfMemoryError("no room")
    cross_entropy(model=model, extern_data=extern_data)
"""


@pytest.fixture
def check_step(capfd):
    """In this process, which has the GPU."""

    def report(*parts, status=0):
        write_config(*parts)
        capfd.readouterr()
        assert main(["check", "config.py", "--step", "--json"]) == status
        return json.loads(capfd.readouterr().out)

    return report


def test_lengths_are_those_of_real_sequences():
    quick = check(SPEECH)["datasets"]["train"]["keys"]
    deep = check(SPEECH, flags=["--deep"])["datasets"]["train"]["keys"]
    assert quick["classes"]["lengths"] == deep["classes"]["lengths"] == {"min": 4, "median": 4, "mean": 4.5, "max": 5}
    assert quick["classes"]["padding"] is None
    assert (quick["data"]["lengths"]["min"], quick["data"]["lengths"]["max"]) == (20, 900)
    assert quick["data"]["padding"] == deep["data"]["padding"]


def test_batches_of_a_function_are_not_guessed():
    result = check("torch_batching = lambda dataset, **_: ([seq] for seq in dataset)", flags=["--step"])
    assert result["datasets"]["train"]["batches_per_epoch"] is None
    assert result["steps"]["train"]["seqs"] == 1
    assert_each_once(result["warnings"], "runs on the first batch")


def test_a_training_without_an_update_gets_a_warning():
    assert check("accum_grad_multiple_step = 4")["warnings"] == []
    assert_each_once(check("accum_grad_multiple_step = 5")["warnings"], "An epoch has 4 batches")


@pytest.mark.cuda
@pytest.mark.parametrize(
    "keys", ["", "accum_grad_multiple_step = 2", "torch_amp, grad_scaler = 'float16', {'init_scale': 2.0**16}"]
)
def test_the_peak_is_that_of_the_training(keys, check_step):
    same_batches = "train['size'], max_seqs = 1200, 40"

    def grows_by(measure):
        gc.collect()
        before = torch.cuda.memory_allocated()
        return measure() - before

    needed = grows_by(lambda: (run(WIDE, same_batches, keys), torch.cuda.max_memory_allocated())[1])
    reported = grows_by(lambda: check_step(WIDE, same_batches, keys)["steps"]["train"]["peak_gpu_bytes"])
    assert reported == pytest.approx(needed, rel=0.05)


@pytest.mark.cuda
@pytest.mark.parametrize(("room", "status"), [(700, 0), (100, 1)])
def test_the_largest_batch_size_is_found_above_and_below_the_configs(room, status, check_step):
    fitting = check_step(WIDE, RUNS_OUT_OF_MEMORY, f"room = {room}", status=status)["fitting"]
    assert (fitting["dataset"], fitting["key"]) == ("train", "batch_size")
    assert fitting["value"] == pytest.approx(room, rel=0.04)
    run(WIDE, RUNS_OUT_OF_MEMORY, f"room, batch_size = {room}, {fitting['value']}")


@pytest.mark.cuda
def test_the_ends_of_the_search(check_step, monkeypatch):
    assert check_step(WIDE, "max_seqs = 50")["fitting"]["value"] is None
    assert "even in a batch of its own" in check_step(WIDE, RUNS_OUT_OF_MEMORY, "room = 5", status=1)["faults"][-1]

    by_key = "batch_size = {'data': 240}"
    peak = check_step(WIDE, by_key)["steps"]["train"]["peak_gpu_bytes"]
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _: types.SimpleNamespace(total_memory=1.3 * peak))
    assert 240 < check_step(WIDE, by_key)["fitting"]["value"]["data"] < 1200


def test_an_override_that_nothing_reads_gets_a_warning():
    result = check(flags=["++layer_count", "3", "++max_seqs", "2"])
    assert_each_once(result["warnings"], "The override of 'layer_count' has no effect")
