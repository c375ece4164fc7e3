import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import pytest

from datasets_rasr.trainers import fake, scripted
from returnn_core import UserError, open_dataset

SEND_PID_AND_HANG = "send(name=str(os.getpid())); time.sleep(600)"


@pytest.fixture(autouse=True)
def no_temporary_file_remains(tmp_path, monkeypatch):
    (folder := tmp_path / "tmp").mkdir()
    monkeypatch.setenv("TMPDIR", str(folder))
    monkeypatch.setattr(tempfile, "tempdir", None)
    yield
    assert list(folder.iterdir()) == []


def is_running(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    except OSError:
        return False


def ends(pid):
    deadline = time.monotonic() + 60
    while is_running(pid) and time.monotonic() < deadline:
        time.sleep(0.02)
    return not is_running(pid)


def behind_a_shell(spec, line='"$@"; exit $?'):
    return spec | {"sprintTrainerExecPath": ["/bin/sh", "-c", line, "sh", *spec["sprintTrainerExecPath"]]}


@pytest.mark.parametrize(
    ("settings", "count", "message"),
    [
        (["fake-die-after=2"], 2, "exit status 1 before it had finished"),
        (["fake-die-after=2", "fake-die-how=silent"], 2, "exit status 0 before it had finished"),
        (["fake-die-after=1", "fake-die-how=kill"], 1, "killed by signal 9"),
        (["fake-late-status=3"], 3, "exit status 3 after its last segment"),
        (["fake-die-after=0"], 0, "exit status 1 before it had finished"),
    ],
)
def test_a_death_is_an_error_with_command_and_status(tmp_path, settings, count, message):
    read = []
    spec = fake(tmp_path, *settings)
    with pytest.raises(UserError, match=f"{message}.*fake_nn_trainer.py"), open_dataset(spec) as dataset:
        for seq in dataset.epoch(1):
            read.append(seq.tag)
    assert len(read) == count


def test_a_death_is_noticed_while_a_grandchild_holds_the_pipe():
    with pytest.raises(UserError, match="exit status 4"):
        open_dataset(behind_a_shell(scripted(""), "sleep 600 & exit 4"))


@pytest.mark.parametrize("program", ["sh", "/etc/passwd"])
def test_a_program_that_cannot_start(program):
    with pytest.raises(UserError, match=f"cannot be started.*PATH is not searched.*{program}"):
        open_dataset(scripted("") | {"sprintTrainerExecPath": program})


@pytest.mark.parametrize("script", ["", "control.exit()", "control.pipe.close()"])
def test_a_hang_is_an_error(script):
    with pytest.raises(UserError, match=r"(?s)sent nothing for 0\.5 seconds.*sleep\(600\)"):
        open_dataset(scripted(f"{script}\ntime.sleep(600)", timeout=0.5))


def test_abandoning_an_epoch_or_closing_the_dataset_ends_rasr():
    with open_dataset(behind_a_shell(scripted(SEND_PID_AND_HANG))) as dataset:
        abandoned, unfinished = iter(dataset.epoch(1)), iter(dataset.epoch(2))
        first, second = next(abandoned).tag, next(unfinished).tag
        del abandoned
        assert ends(first)
        assert is_running(second)
    assert ends(second)
    with pytest.raises(UserError, match="killed by signal 9"):
        next(unfinished)


@pytest.mark.parametrize("killed", [False, True])
def test_rasr_ends_with_its_parent(killed):
    program = f"""
import returnn_core, sys
seqs = iter(returnn_core.open_dataset({behind_a_shell(scripted(SEND_PID_AND_HANG))!r}).epoch(1))
print(next(seqs).tag, flush=True)
sys.stdin.read()
"""
    with subprocess.Popen([sys.executable, "-c", program], stdin=subprocess.PIPE, stdout=subprocess.PIPE) as parent:
        pid = int(parent.stdout.readline())
        assert is_running(pid)
        if killed:
            os.kill(parent.pid, signal.SIGKILL)
    assert ends(pid)
