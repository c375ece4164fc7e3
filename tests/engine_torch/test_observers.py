import re
import sys
import time
from pathlib import Path

import pytest

from engine_torch.helpers import names, run, run_fork, scores, write_config
from returnn_core.kit import get_registry

PLUGIN = """
from returnn_core import hookimpl
from returnn_core_engine_torch import Observer

@hookimpl
def offer_engine_observers():
    return {"recorder": {"torch": "recorder:Recorder"}, "for_another_engine": {"other": "absent:nothing"}}

class Recorder(Observer):
    def __init__(self, config): self.note = config.typed_value("seen").append
    def run_started(self, run): self.note(run.device)
    def pass_started(self, current): self.note(current.dataset_name)
    def step_ended(self, current, step): self.note((current.steps, step.global_step, list(step.losses)))
    def pass_ended(self, current): self.note(current.frames["data"])
    def checkpoint_saved(self, path): self.note(path)
    def epoch_ended(self, epoch, scores): self.note(sorted(scores))
    def close(self): self.note("closed")
"""


def test_an_outside_plugin_follows_the_run(monkeypatch, request):
    Path("recorder.py").write_text(PLUGIN)
    (info := Path("recorder-1.dist-info")).mkdir()
    (info / "METADATA").write_text("Name: recorder\nVersion: 1\n")
    (info / "entry_points.txt").write_text("[returnn_core]\nrecorder = recorder\n")
    monkeypatch.syspath_prepend(Path.cwd())
    get_registry.cache_clear()
    request.addfinalizer(get_registry.cache_clear)
    assert run("num_epochs, max_seqs = 1, 6") == [
        *("cpu", "train", (1, 0, ["ce"]), (2, 1, ["ce"]), 45, "models/epoch.001.pt"),
        *("dev", (1, 2, ["ce"]), 20, ["dev_loss_ce", "train_loss_ce"], "closed"),
    ]


def test_the_log():
    run("log, log_verbosity, log_batch_size, watch_memory, train = 'run.log', 5, True, True, {'class': Frames}")
    text = Path("run.log").read_text()
    assert re.search(r"train, step 0: ce [\d.]+, rate 0.05, num_seqs 3, max_size:data 4, sum_size:data 9,", text)
    assert re.search(r"Epoch 2, dev: ce [\d.]+; 2 steps in .* waiting for data [\d.]+%, padding 16.7% of data", text)
    assert re.search(r"Resident memory: \d+ MiB", text)


def test_waiting_for_data_is_measured(capsys):
    run("""
    num_epochs, num_data_threads, read = 1, 0, Frames.read
    Frames.read = lambda *arguments: time.sleep(0.02) or read(*arguments)
    """)
    assert float(re.search(r"waiting for data ([\d.]+)%", capsys.readouterr().out)[1]) > 0


def test_tensorboard():
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    run("use_tensorboard, tensorboard_opts = True, {'log_every_n_train_steps': 3}")
    events = EventAccumulator(str(next(Path("runs").iterdir()))).Reload()
    assert [event.step for event in events.Scalars("train/ce")] == [0, 3, 6]
    assert events.Scalars("dev/ce")[-1].value == pytest.approx(scores()[2][1]["dev_loss_ce"])


def test_lovely_tensors(monkeypatch, capsys):
    write_config("use_lovely_tensors, epoch_end = True, lambda **_: print(torch.ones(20, 30))")
    run_fork()
    assert "tensor[20, 30] n=600" in Path("output.txt").read_text()
    monkeypatch.setitem(sys.modules, "lovely_tensors", None)
    run("use_lovely_tensors = True")
    assert "warning: use_lovely_tensors has no effect" in capsys.readouterr().out


def test_a_slurm_job_stops_between_epochs_when_its_time_runs_out(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time())))
    run("stop_for_resubmission_when_low_time_left, num_epochs = True, 3", status=130)
    assert names("*.pt") == ["epoch.001.opt.pt", "epoch.001.pt"]
    monkeypatch.delenv("SLURM_JOB_END_TIME")
    Path("squeue").write_text("#!/bin/sh\necho 1-00:00:00\n")
    Path("squeue").chmod(0o755)
    monkeypatch.setenv("PATH", str(Path.cwd()))
    run("stop_for_resubmission_when_low_time_left, num_epochs = True, 3")
