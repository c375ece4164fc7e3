"""What differs on a GPU or a cluster: the reading thread, the default device, each rank's GPU, and locks."""

import types
from pathlib import Path

import pytest
import torch

from engine_torch.helpers import run, write_config
from engine_torch.ranks import RANKS, distributed, run_ranks
from returnn_core import UserError
from returnn_core_engine_torch.distributed import devices
from returnn_core_engine_torch.distributed.launch import find_launch

NOTES_THREAD = """
import threading

class Noting(Frames):
    def read(self, indices, epoch):
        seen.append(threading.current_thread() is threading.main_thread())
        return super().read(indices, epoch)

train, dev, device, num_data_threads = {"class": Noting}, None, "cuda", 0
"""

NOTES_DEFAULT_DEVICE = """
import returnn_core_frontend as rf

def note(place):
    seen.append((place, rf.zeros([]).raw_tensor.device.type))

class Noting(Frames):
    def read(self, indices, epoch):
        note("read")
        return super().read(indices, epoch)

def get_model(build=get_model, **_):
    note("get_model")
    return build()

def train_step(**kwargs):
    note("step")
    cross_entropy(**kwargs)

train, dev, device = {"class": Noting}, None, "cuda"
"""


@pytest.mark.cuda
def test_without_data_threads_a_dataset_is_read_in_the_main_thread():
    assert set(run(NOTES_THREAD)) == {True}


@pytest.mark.cuda
@pytest.mark.parametrize("threads", [0, 2])
def test_the_gpu_is_the_default_device_in_steps_only(threads):
    seen = run(NOTES_DEFAULT_DEVICE, f"num_data_threads = {threads}")
    assert set(seen) == {("get_model", "cpu"), ("read", "cpu"), ("step", "cuda")}


@pytest.fixture
def second_rank(monkeypatch):
    """Rank 1 of 2 under plain srun. Returns a function that gives its device on a machine with so many GPUs."""
    monkeypatch.delenv("LOCAL_RANK", raising=False)
    for name, value in {"RANK": "1", "WORLD_SIZE": "2", "SLURM_LOCALID": "1"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)

    def device(name, gpus):
        monkeypatch.setattr(torch.cuda, "device_count", lambda: gpus)
        return devices.device_of_rank(name, find_launch())

    return device


def test_slurm_numbers_the_gpus_unless_it_has_hidden_the_others(second_rank):
    assert second_rank("gpu", gpus=2) == torch.device("cuda:1")
    assert second_rank("gpu", gpus=1) == torch.device("cuda:0")


def test_two_ranks_on_one_gpu_are_refused_for_nccl(second_rank, monkeypatch):
    monkeypatch.setattr(torch.distributed, "get_backend_config", lambda: "cpu:gloo,cuda:nccl")
    monkeypatch.setattr(torch.cuda, "get_device_properties", lambda device: types.SimpleNamespace(uuid=device.index))
    first_has_gpu_0 = types.SimpleNamespace(all_gather=lambda own, purpose: [(own[0], "0"), own])
    devices.refuse_shared_gpu(second_rank("gpu", gpus=2), first_has_gpu_0)
    with pytest.raises(UserError, match=r"ranks \[0, 1\] have all taken the GPU cuda:0"):
        devices.refuse_shared_gpu(second_rank("cuda:0", gpus=2), first_has_gpu_0)


def test_a_failure_of_gloo_names_its_variable():
    write_config(RANKS, distributed("grad"), "os.environ['GLOO_SOCKET_IFNAME'] = 'absent0'")
    assert "Set GLOO_SOCKET_IFNAME" in run_ranks(1, status=1)


def test_a_lock_that_names_another_machine_gets_a_warning(capsys):
    Path("models").mkdir()
    Path("models/.returnn-core.lock").write_text("process 7 on another-node, since Monday")
    run("num_epochs = 1")
    output = "".join(capsys.readouterr())
    assert "process 7 on another-node" in output and "one machine only" in output
