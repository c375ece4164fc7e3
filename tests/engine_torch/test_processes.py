"""Locks, signals, supervision and crashes, with real processes."""

import os
import signal
import subprocess
import time
from pathlib import Path

import psutil
import pytest

from engine_torch.helpers import exit_status, names, run, run_fork, start_fork, wait_until, write_config
from support import CLI

HANG = """
def train_step(**kwargs):
    open("in-step", "w").close()
    while not os.path.exists("go"):
        time.sleep(0.01)
    cross_entropy(**kwargs)
"""


def output():
    return Path("output.txt").read_text()


def is_gone(process):
    try:
        # Its files stay open until its last thread has ended.
        return process.status() == psutil.STATUS_ZOMBIE and process.num_threads() <= 1
    except psutil.NoSuchProcess:
        return True


def test_a_second_run_is_refused_until_the_first_is_killed(error_of):
    write_config(HANG)
    first = start_fork()
    try:
        wait_until(Path("in-step").exists)
        assert f"process {first.pid} on " in error_of()
        assert "writing the checkpoints in models" in error_of("model, learning_rate_file = 'models/other', None")
        assert "Another run is writing learning_rates" in error_of("model = 'other/epoch'")
    finally:
        first.kill()
        first.join()
    run()


def test_a_second_signal_ends_the_process_at_once():
    write_config(HANG)
    process = start_fork()
    wait_until(Path("in-step").exists)
    process.terminate()
    wait_until(lambda: "Stopping after this step" in output())
    time.sleep(0.1)  # Within 50 ms it would count as an echo of the first.
    process.terminate()
    assert exit_status(process) == 143
    assert not names("epoch*")


def test_a_signal_during_start_up_gives_the_same_status():
    write_config("get_model = lambda **_: signal.raise_signal(signal.SIGUSR1)")
    run_fork(status=138)


def test_a_native_crash_prints_the_stacks():
    write_config("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))", "def train_step(**_): os.abort()")
    run_fork(status=-signal.SIGABRT)
    assert "in train_step" in output()


def test_a_stall_shows_the_stacks_of_all_processes():
    worker = """
    import subprocess, sys
    stall_report_minutes = 0.002
    code = "from returnn_core.kit import get_registry as r; r().set_up_process()\\n"
    code += "def idle(): print(flush=True); input()\\nidle()"
    child = subprocess.Popen([sys.executable, "-c", code], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    child.stdout.readline()
    """
    write_config(HANG, worker)
    process = start_fork()
    try:
        wait_until(lambda: Path("in-step").exists() and "in train_step" in output() and "in idle" in output())
    finally:
        Path("go").touch()
    assert exit_status(process) == 0


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_data_workers_leave_a_stop_to_the_training_and_never_outlive_it(number):
    workers = """
    os.setsid()
    train = {"class": "MultiProcDataset", "dataset": train, "num_workers": 1, "buffer_size": 2}
    """
    write_config(HANG, workers)
    process = start_fork()
    wait_until(Path("in-step").exists)
    children = psutil.Process(process.pid).children(recursive=True)
    if number == signal.SIGKILL:
        process.kill()
    else:
        os.killpg(process.pid, number)
        Path("go").touch()
    assert exit_status(process) == (-9 if number == signal.SIGKILL else 143)
    assert names("*.partial") == ([] if number == signal.SIGKILL else ["epoch.001.step1.partial"])
    wait_until(lambda: all(map(is_gone, children)))
    assert children


@pytest.fixture
def supervised():
    started = []

    def start(*parts):
        write_config("use_train_proc_manager = True", *parts)
        with open("output.txt", "a") as file:
            command = [*CLI, "run", "config.py"]
            started.append(subprocess.Popen(command, stdout=file, stderr=file, start_new_session=True))
        return started[-1]

    yield start
    for process in started:
        process.kill()
        process.wait()


def test_the_supervisor_restarts_only_after_progress(supervised):
    # The crash would race a write in the background.
    crash = "save_in_background = False\ndef epoch_start(*, epoch, **_):\n    if epoch == 2: os._exit(7)"
    assert supervised(crash).wait() == 7
    assert output().count("Epoch 2 begins") == 2
    assert output().count("Starting it again") == 1


def test_the_supervisor_goes_on_after_an_exit_with_0_before_the_last_epoch(supervised):
    leave = "def epoch_start(*, epoch, **_):\n    seen.append(epoch)\n    if seen[0] < epoch: raise SystemExit"
    assert supervised(leave).wait() == 0
    assert output().count("Starting it again") == 1
    assert "epoch.002.pt" in names()


def test_the_supervisor_ends_with_early_stopping(supervised):
    keys = "best_score, early_stopping = {'key': 'dev_loss_ce'}, {'patience': 1}"
    assert supervised(keys, "num_epochs, learning_rate = 5, 0.0").wait() == 0
    assert output().count("ended by early_stopping") == 1


def test_a_signal_to_the_supervised_group_counts_once(supervised):
    supervisor = supervised(HANG)
    wait_until(Path("in-step").exists)
    os.killpg(supervisor.pid, signal.SIGUSR1)
    wait_until(lambda: "Stopping after this step" in output())
    Path("go").touch()
    assert supervisor.wait() == 138
    assert names("*.partial") == ["epoch.001.step1.partial"]


def test_the_child_does_not_outlive_a_killed_supervisor(supervised):
    supervisor = supervised(HANG)
    wait_until(Path("in-step").exists)
    (child,) = psutil.Process(supervisor.pid).children()
    supervisor.kill()
    wait_until(lambda: is_gone(child))
    run()
