import os
import subprocess
import sys
import time

import pytest

from engine_torch.helpers import names, run, scores, write_config

RESUBMITS = "stop_for_resubmission_when_low_time_left, num_epochs = True, 3"

# As that of Sisyphus, it takes any failure of its command for an error.
WORKER = """
import signal, subprocess, sys
signal.signal(signal.SIGINT, signal.default_int_handler)
try:
    print("status", subprocess.call([sys.executable, *sys.argv[1:]], stdout=sys.stderr))
except KeyboardInterrupt:
    print("interrupted")
"""
TORCHRUN = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0"]


def verdict_of_worker(launcher=(), seconds_left=0):
    slurm = {"SLURM_JOB_ID": "1", "SLURM_JOB_END_TIME": str(int(time.time()) + seconds_left)}
    command = [sys.executable, "-c", WORKER, *launcher, "-m", "returnn_core", "run", "config.py"]
    options = {"capture_output": True, "text": True, "timeout": 500, "start_new_session": True}
    worker = subprocess.run(command, env=os.environ | slurm, **options)
    print(worker.stderr)
    return worker.stdout.strip()


@pytest.mark.parametrize("launcher", [[], TORCHRUN], ids=["alone", "torchrun"])
def test_the_worker_is_interrupted_once_the_epoch_is_saved(launcher):
    write_config(RESUBMITS, "torch_distributed = {}" * bool(launcher))
    assert verdict_of_worker(launcher) == "interrupted"
    assert names("*.pt") == ["epoch.001.opt.pt", "epoch.001.pt"]
    assert "dev_loss_ce" in scores()[1][1]


def test_a_signal_to_the_training_alone_reaches_the_worker_too():
    write_config(RESUBMITS, "epoch_start = lambda **_: os.kill(os.getpid(), signal.SIGUSR1)")
    assert verdict_of_worker(seconds_left=10**6) == "interrupted"
    assert len(names("*.partial")) == 1


def test_the_end_of_a_profile_is_no_reason_to_submit_again():
    write_config(RESUBMITS, "torch_profile = {'schedule': {'skip_first': 0, 'wait': 0, 'warmup': 1, 'active': 1}}")
    assert verdict_of_worker(seconds_left=10**6) == "status 0"


def test_the_safety_factor_sets_the_margin_and_the_last_epoch_needs_none(monkeypatch):
    monkeypatch.setenv("SLURM_JOB_ID", "1")
    monkeypatch.setenv("SLURM_JOB_END_TIME", str(int(time.time()) + 10**6))
    run(RESUBMITS, "stop_for_resubmission_safety_factor = 1e12", status=130)
    assert list(scores()) == [1]
    run(RESUBMITS, "stop_for_resubmission_safety_factor, num_epochs = 1e12, 2")
    run(RESUBMITS, "num_epochs = 4")
