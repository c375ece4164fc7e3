import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

import pytest

from cache import worker
from cache.helpers import before_each_block, copies, entries, use, wait_until
from returnn_core import UserError
from support import quick_forks

CONTEXT = quick_forks()


@pytest.fixture
def start():
    started = []

    def start_process(function, *before_pipe, after_pipe=()):
        ours, theirs = CONTEXT.Pipe()
        started.append(CONTEXT.Process(target=function, args=(*before_pipe, theirs, *after_pipe)))
        started[-1].start()
        theirs.close()
        return started[-1], ours

    yield start_process
    for process in started:
        process.kill()
        process.join()


def is_suspended(process):
    with suppress(OSError):
        return Path(f"/proc/{process.pid}/stat").read_text().rpartition(")")[2].split()[0] == "T"
    return False


@pytest.fixture
def suspended_copier(start, options, source):
    file = source(size=20000)
    process, pipe = start(worker.get_and_wait, options, file, after_pipe=[signal.SIGSTOP])
    wait_until(lambda: is_suspended(process))
    return file, process, pipe


def test_a_waiter_takes_over_when_the_copier_is_killed(new_cache, suspended_copier, caplog):
    file, process, _ = suspended_copier
    cache = new_cache(max_wait_seconds=600)
    with ThreadPoolExecutor(1) as pool:
        waiter = pool.submit(use, cache, file)
        wait_until(lambda: f"waiting for process {process.pid}" in caplog.text)
        assert not waiter.done() and copies(cache) == []
        process.kill()
        assert waiter.result(10) != file
    assert sorted(path.name for path in entries(cache)[0].iterdir()) == ["data", "info.json"]


def test_a_suspended_copier_keeps_its_lock_and_waiters_turn_to_the_source(new_cache, suspended_copier, caplog):
    file, process, pipe = suspended_copier
    assert use(new_cache(max_wait_seconds=0.05), file) == file
    assert f"process {process.pid} has locked it" in caplog.text
    with pytest.raises(UserError, match="Resume or end that process"):
        new_cache(max_wait_seconds=0, strict=True).get_file(file)
    assert new_cache(max_size=1, cleanup_files_always_older_than_days=0).cleanup().removed == 0
    os.kill(process.pid, signal.SIGCONT)
    assert Path(pipe.recv()).read_bytes() == file.read_bytes()


def test_a_reader_protects_its_file_while_suspended_and_no_longer_when_dead(new_cache, start, options, source):
    process, pipe = start(worker.get_and_wait, options, source())
    copy, tight = Path(pipe.recv()), new_cache(max_size=1)
    os.kill(process.pid, signal.SIGSTOP)
    assert tight.cleanup().removed == 0 and copy.exists()
    process.kill()
    process.join()
    assert tight.cleanup().removed == 1


def test_a_forked_child_does_not_keep_its_dead_parents_files(new_cache, start, options, source):
    process, pipe = start(worker.get_fork_and_die, options, source())
    assert pipe.recv() == "forked"
    wait_until(lambda: process.exitcode is not None)
    assert new_cache(max_size=1).cleanup().removed == 1
    pipe.send("end")


def test_threads_that_want_one_file_copy_it_once(new_cache, source, monkeypatch):
    cache, file = new_cache(), source()
    blocks = before_each_block(monkeypatch, lambda _: time.sleep(0.05))
    with ThreadPoolExecutor(6) as pool:
        assert len(set(pool.map(lambda _: use(cache, file), range(6)))) == 1
    assert len(blocks) == 2  # The content, and the end of the file.


def test_eight_processes_on_a_small_cache_while_some_are_killed_or_suspended(new_cache, start, options, source):
    size, room = 40000, 7
    files = [str(source(f"file-{i}", size)) for i in range(12)]
    options |= {"max_size": room * size, "max_wait_seconds": 0.05}
    signals, barrier = [signal.SIGKILL] * 2 + [signal.SIGSTOP] * 2 + [0] * 4, CONTEXT.Barrier(8)
    workers = [start(worker.read_many, options, files, i, barrier, after_pipe=[n]) for i, n in enumerate(signals)]
    processes = [process for process, _ in workers]
    cache = new_cache()

    def all_at_rest():
        return all(process.exitcode is not None or is_suspended(process) for process in processes)

    wait_until(all_at_rest)
    assert [process.exitcode for process in processes] == [-9, -9, None, None, 0, 0, 0, 0]
    stored = [path for entry in entries(cache) for path in (*entry.glob("partial-*"), *entry.glob("data/*"))]
    assert sum(path.stat().st_size for path in stored) <= room * size
    for process in processes[2:4]:
        os.kill(process.pid, signal.SIGCONT)
    assert sum(pipe.recv() for _, pipe in workers[2:]) > 40
    for file in files:
        assert use(new_cache(strict=True), file) != Path(file)
    assert len(entries(cache)) == len(copies(cache)) == room
