"""The life and death of worker processes."""

import os
import signal
import subprocess
import sys
import textwrap
import threading
import time
from contextlib import suppress
from pathlib import Path

import pytest

from datasets_meta.helpers import multi_proc, names, post, seqs_of, table, tags_of
from returnn_core import UserError, open_dataset
from returnn_core.kit import load_config

needs_proc = pytest.mark.skipif(sys.platform != "linux", reason="looks processes up in /proc")


def children(pid):
    found = []
    for stat in Path("/proc").glob("[0-9]*/stat"):
        with suppress(OSError):
            if int(stat.read_text().rpartition(")")[2].split()[1]) == pid:
                found.append(int(stat.parent.name))
    return found


def running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def wait_until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.fixture
def script(tmp_path):
    """Starts a script, without a main guard, in a process group of its own."""
    started = []

    def start(text):
        head = f"import sys\nsys.path.append({str(Path(__file__).parent.parent)!r})\n"
        head += "from datasets_meta.helpers import *\n"
        (tmp_path / "script.py").write_text(head + textwrap.dedent(text))
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
        started.append(subprocess.Popen([sys.executable, "-u", tmp_path / "script.py"], process_group=0, **pipes))
        return started[-1]

    yield start
    for process in started:
        with process:
            process.kill()


def test_config_functions_classes_and_values_arrive_without_running_the_config_again(tmp_path, monkeypatch):
    (tmp_path / "heavy_model.py").write_text("class Model: pass\n")
    (tmp_path / "config.py").write_text(
        textwrap.dedent(f"""
        import dataclasses, faulthandler, sys, threading
        import heavy_model
        from returnn_core import get_global_config

        notes = open({str(tmp_path / "notes")!r}, "a")
        print("ran", file=notes, flush=True)
        lock, model, offset = threading.Lock(), heavy_model.Model(), 10

        @dataclasses.dataclass
        class Scale:
            factor: int

        scale = Scale(2)

        def map_seq(seq, *, epoch, **_):
            if epoch == 2:
                print("late", file=notes)
            if epoch == 3:
                get_global_config().typed_value("lock").acquire()
            light = not {{"heavy_model", "torch"}} & sys.modules.keys()
            found = [config.int("offset", 0) * scale.factor, get_global_config().value("run", ""), light]
            seq["text"].raw_tensor = repr([*found, faulthandler.is_enabled()])
            return seq
        """)
    )
    monkeypatch.syspath_prepend(tmp_path)
    config = load_config([tmp_path / "config.py"], [("offset", "21"), ("run", "007")])
    nested = multi_proc(post(table(1), map_seq=config.typed_value("map_seq"), num_workers=1), 1)
    with config.typed_value("notes"), open_dataset(nested) as dataset:
        assert [str(seq.data["text"]) for seq in dataset.epoch(1)] == ["[42, '007', True, True]"]
        with pytest.raises(UserError, match=r"The open file '.*notes' cannot be used in a worker"):
            list(dataset.epoch(2))
        with pytest.raises(UserError, match=r"The config key 'lock' .* cannot be used in a worker"):
            list(dataset.epoch(3))
    assert (tmp_path / "notes").read_text() == "ran\n"


def test_a_callback_that_cannot_be_sent_is_refused():
    lock = threading.Lock()
    with pytest.raises(UserError, match=r"Cannot send map_seq to worker processes: .*lock"):
        open_dataset(post(table(1), map_seq=lambda seq, **_: lock, num_workers=1))


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (lambda *_: 1 / 0, r"(?s)Worker 0 of the dataset .* failed.*test_workers.py.*ZeroDivisionError"),
        (lambda *_: os.kill(os.getpid(), signal.SIGKILL), "killed by SIGKILL. The machine may be out of memory"),
        (lambda *_: os._exit(3), "ended unasked, with status 3"),
    ],
)
def test_a_fault_while_reading_is_reported(fault, message):
    with pytest.raises(RuntimeError, match=message):
        seqs_of(multi_proc(table(50, reads=fault), 1))


@needs_proc
def test_a_worker_that_dies_while_starting_is_reported_although_another_hangs(tmp_path):
    def first_dies():
        try:
            (tmp_path / "first").mkdir()
        except FileExistsError:
            time.sleep(3600)
        os.kill(os.getpid(), signal.SIGKILL)

    before = children(os.getpid())
    with pytest.raises(RuntimeError, match="killed by SIGKILL"):
        open_dataset(multi_proc({"class": first_dies}))
    assert set(children(os.getpid())) <= set(before)


@needs_proc
def test_closing_lets_workers_tidy_up_even_with_full_queues_and_can_be_repeated(tmp_path):
    before = children(os.getpid())
    inner = post(table(500, closed=lambda: (tmp_path / "closed").touch()), map_seq_stream=lambda seqs, **_: seqs)
    dataset = open_dataset(multi_proc(inner, 1))
    abandoned = iter(dataset.epoch(1))
    assert next(abandoned).tag == "s0"
    dataset.close()
    dataset.close()
    assert (tmp_path / "closed").exists()
    assert set(children(os.getpid())) <= set(before)
    with pytest.raises(UserError, match="is closed"):
        list(abandoned)


def test_workers_outlive_the_thread_that_opened_the_dataset():
    opened = []
    thread = threading.Thread(target=lambda: opened.append(open_dataset(multi_proc(table(3), 1))))
    thread.start()
    thread.join()
    with opened[0] as dataset:
        assert [seq.tag for seq in dataset.epoch(1)] == tags_of(table(3)) == names(3)


def test_signals_to_the_group_are_left_to_the_parent_from_the_start(script):
    process = script("""
        import os, signal, threading, time
        numbers = signal.SIGINT, signal.SIGTERM, signal.SIGUSR1
        for number in numbers:
            signal.signal(number, lambda *_: None)

        def pester():
            for number in numbers * 100_000:
                os.killpg(0, number)
                time.sleep(0.005)

        threading.Thread(target=pester, daemon=True).start()
        print("main")
        print(*tags_of(multi_proc(table(3, reads=lambda *_: time.sleep(0.05)), 1)))
        os._exit(0)
    """)
    assert process.communicate(timeout=120)[0] == "main\ns0 s1 s2\n"
    assert process.returncode == 0


@needs_proc
def test_nested_workers_die_with_a_killed_parent_even_if_they_hold_the_interpreter_lock(script):
    process = script("""
        def stuck(seq, **_):
            import ctypes
            print("stuck")
            ctypes.PyDLL(None).sleep(120)

        tags_of(multi_proc(post(table(1), map_seq=stuck, num_workers=1), 1))
    """)
    assert process.stdout.readline() == "stuck\n"
    (child,) = children(process.pid)
    (grandchild,) = children(child)
    process.kill()
    wait_until(lambda: not running(child) and not running(grandchild))


def test_a_script_that_never_closes_its_dataset_still_ends(script):
    process = script("""
        dataset = open_dataset(post(table(500), map_seq_stream=unchanged, num_workers=1))
        unfinished = iter(dataset.epoch(1))
        print(next(unfinished).tag)
    """)
    assert process.communicate(timeout=120)[0] == "s0\n"
    assert process.returncode == 0
