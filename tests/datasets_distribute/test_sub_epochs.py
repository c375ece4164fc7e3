import gc
import os
import pickle
import subprocess
import sys
import threading
import tracemalloc
from pathlib import Path

import pytest

from datasets_distribute.helpers import (
    Lines,
    all_tags,
    cached_lines,
    distribute,
    lines,
    open_files,
    shuffled_lines,
    streamed_lines,
    tags,
    wait_until,
    write_files,
)
from returnn_core import Config, UserError, open_dataset
from returnn_core.kit import Batching, Cursor, global_config_ctx, iter_batches, log
from returnn_core.testing import check_dataset
from support import ROOT


def idle():
    return not any(thread.name == "sub-epoch-opener" for thread in threading.enumerate())


@pytest.mark.parametrize("get", [shuffled_lines, streamed_lines])
def test_it_keeps_the_dataset_contract(files, get):
    check_dataset(distribute(files, get))


@pytest.mark.parametrize(
    ("options", "ahead"), [({}, 1), ({"use_worker_proc": False}, 0), ({"preload_next_n_sub_epochs": 3}, 3)]
)
def test_only_the_current_and_next_sub_epochs_are_open(files, options, ahead, caplog):
    with open_dataset(distribute(files, partition_epoch=6, **options), name="train") as dataset:
        assert open_files() == [] and idle()
        for number in (1, 2, 6):
            dataset.epoch(number)
            wait_until(idle)
            assert open_files() == sorted(f"{(number - 1 + i) % 6}.lines" for i in range(ahead + 1))
    assert open_files() == [] and f"Dataset 'train', epoch 2: 1 files: {files[1]}" in caplog.text


def test_the_next_sub_epoch_is_opened_once_and_not_by_the_caller(files):
    callers = []
    with open_dataset(distribute(files, lambda f: callers.append(threading.current_thread()) or lines(f))) as dataset:
        for number in (1, 2, 2, 3):
            tags(dataset.epoch(number))
        wait_until(idle)
    assert [caller is threading.current_thread() for caller in callers] == [True, True, False, False, False]


@pytest.mark.parametrize("get", [shuffled_lines, streamed_lines])
def test_epochs_can_be_asked_for_in_any_order_and_read_later(files, get):
    spec = distribute(files, get, partition_epoch=3, seq_ordering="random")
    with open_dataset(spec) as dataset:
        expected = {number: tags(dataset.epoch(number)) for number in range(1, 8)}
    with open_dataset(spec) as dataset:
        asked = [dataset.epoch(number) for number in (5, 5, 1, 7, 2, 1, 6)]
        assert [tags(epoch) for epoch in asked] == [expected[epoch.number] for epoch in asked]
        under_way = iter(dataset.epoch(3))
        first = next(under_way)
        dataset.epoch(7)
        assert [first.tag, *tags(under_way)] == expected[3]
        with pickle.loads(pickle.dumps(dataset)) as copy:
            assert tags(copy.epoch(4)) == expected[4]
    with pytest.raises(UserError, match="closed"):
        tags(asked[0])


def test_resuming_jumps_and_batches_come_from_the_fast_path(files):
    with open_dataset(distribute(files, partition_epoch=2, use_worker_proc=False)) as dataset:
        (batch,) = iter_batches(dataset.epoch(2), Batching(batch_size=100), start=Cursor(7))
    assert batch.tags == ["5-1", "5-2"] and Lines.reads == ["padded", "5-1", "5-2"]


def test_a_background_error_surfaces_with_its_epoch_and_may_pass(files):
    failing = [files[1]]

    def get(entries):
        if entries == failing:
            raise ZeroDivisionError("the user's own")
        return lines(entries)

    with open_dataset(distribute(files, get, partition_epoch=6)) as dataset:
        epoch = dataset.epoch(1)
        wait_until(idle)
        assert len(tags(epoch)) == 3
        failing.clear()
        with pytest.raises(ZeroDivisionError, match="the user's own"):
            dataset.epoch(2)
        assert tags(dataset.epoch(2)) == ["1-0", "1-1", "1-2"]


def test_a_sub_epoch_with_other_streams_is_an_error(files):
    wide = str(Path(files[1]).rename(Path(files[1]).with_name("wide")))
    with open_dataset(distribute([files[0], wide], partition_epoch=2)) as dataset:
        dataset.epoch(1)
        with pytest.raises(UserError, match=r"epoch 2 .*wide.*0\.lines.*dtype of 'data' is 'float64', not 'float32'"):
            dataset.epoch(2)


def test_closing_does_not_wait_for_a_stuck_opener(files, monkeypatch):
    monkeypatch.setattr("returnn_core_datasets_distribute.sub_epochs._STOP_SECONDS", 0.01)
    stuck, go_on = threading.Event(), threading.Event()

    def get(entries):
        if entries == files[1:2]:
            stuck.set()
            go_on.wait()
        return lines(entries)

    with open_dataset(distribute(files, get, partition_epoch=6)) as dataset:
        dataset.epoch(1)
        stuck.wait()
    assert not idle()
    go_on.set()
    wait_until(idle)
    assert open_files() == []


def joined_lines(files):
    members = {"datasets": {"a": lines(files), "b": lines(files)}, "seq_ordering": "random"}
    return {"class": "MetaDataset", "data_map": {"data": ("a", "data"), "more": ("b", "data")}, **members}


@pytest.mark.parametrize("get", [lines, joined_lines])
def test_memory_stays_flat(tmp_path, monkeypatch, get):
    monkeypatch.setattr("returnn_core_datasets_distribute.sub_epochs._WARM_UP_SEQS", 2)  # Tracing is slow.
    monkeypatch.setattr(log, "disabled", True)  # pytest keeps log records.
    files, sizes = write_files(tmp_path, [500] * 5), []
    with open_dataset(distribute(files, get, partition_epoch=5, seq_ordering="random")) as dataset:
        gc.collect()
        gc.disable()  # Large arrays in reference cycles would wait for a rare full collection.
        tracemalloc.start()
        try:
            for number in range(1, 51):
                assert len(dataset.epoch(number)) == 500
                wait_until(idle)
                Lines.reads.clear()
                sizes.append(tracemalloc.get_traced_memory()[0])
        finally:
            tracemalloc.stop()
            gc.enable()
    assert sizes[-1] < 2 * sizes[4]


@pytest.fixture
def cache_options(tmp_path):
    options = {"cache_directory": str(tmp_path / "cache"), "cleanup_disk_usage_wanted_free_ratio": 0}
    with global_config_ctx(Config({"file_cache_opts": options})):
        yield options


def cached(folder):
    return sorted(path.name for path in Path(folder).rglob("*.lines"))


def test_describing_streams_copies_nothing_and_the_next_files_are_copied_ahead(files, cache_options):
    with open_dataset(distribute(files, cached_lines, partition_epoch=3)) as dataset:
        assert not os.path.exists(cache_options["cache_directory"])
        dataset.epoch(1)
        wait_until(idle)
        assert cached(cache_options["cache_directory"]) == [f"{i}.lines" for i in range(4)]


@pytest.mark.parametrize(("parts", "ahead"), [(10, 1), (15, 2), (30, 1)])
def test_a_corpus_of_ten_times_max_size_is_read_from_copies_alone(tmp_path, cache_options, caplog, parts, ahead):
    cache_options.update(max_size=3 * 40, strict=True)
    files, seen = write_files(tmp_path / "data", [4] * 30), []
    spec = distribute(files, cached_lines, partition_epoch=parts, preload_next_n_sub_epochs=ahead)
    with open_dataset({**spec, "seq_ordering": "random"}) as dataset:
        for number in range(1, parts + 1):
            seen += tags(dataset.epoch(number))
            wait_until(idle)
            assert len(cached(tmp_path / "cache")) <= 3
            assert all("/cache/" in file for source in Lines.alive for file in source.files)
    assert sorted(seen) == all_tags([4] * 30) and caplog.text.count("copying") <= 30 + 3


def test_the_datasets_own_cache_options_win(files, tmp_path, cache_options):
    spec = distribute(files, cached_lines, file_cache_opts={"cache_directory": str(tmp_path / "own")})
    with open_dataset(spec) as dataset:
        dataset.epoch(1)
    assert len(cached(tmp_path / "own")) == 6 and not (tmp_path / "cache").exists()


ENDLESS_COPY = """
import os, sys, threading, time
from datasets_distribute.helpers import cached_lines, distribute
from returnn_core import open_dataset

copying, real = threading.Event(), os.sendfile

def sendfile(target, source, offset, count):
    if threading.current_thread() is threading.main_thread():
        return real(target, source, offset, count)
    copying.set()
    time.sleep(0.01)
    return real(target, source, offset, 1)

os.sendfile = sendfile
dataset = open_dataset(distribute(sys.argv[2:], cached_lines, partition_epoch=2))
dataset.epoch(1)
copying.wait()
if sys.argv[1] == "close":
    dataset.close()
"""


@pytest.mark.parametrize("ending", ["close", "exit"])
def test_a_long_copy_delays_neither_closing_nor_exit_and_leaves_nothing(files, tmp_path, ending):
    os.truncate(files[1], 10**6)
    command = [sys.executable, "-c", ENDLESS_COPY, ending, *files[:2]]
    result = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stderr) == (0, "")
    assert cached(tmp_path / "tmp") == ["0.lines"] and not list((tmp_path / "tmp").rglob("partial-*"))


FORKING = """
import os, sys, threading
from datasets_distribute.helpers import cached_lines, distribute, tags
from returnn_core import open_dataset

opening, forked = threading.Event(), threading.Event()

def get(files):
    if threading.current_thread().name == "sub-epoch-opener":
        opening.set()
        forked.wait()
    return cached_lines(files)

with open_dataset(distribute(sys.argv[1:], get, partition_epoch=6)) as dataset:
    first = dataset.epoch(1)
    opening.wait()
    if os.fork():
        os.wait()
    forked.set()
    print(*tags(first), *tags(dataset.epoch(2)), flush=True)
"""


def test_a_forked_child_opens_sub_epochs_of_its_own(files):
    command = [sys.executable, "-c", FORKING, *files]
    result = subprocess.run(command, cwd=ROOT / "tests", capture_output=True, text=True, timeout=120)
    assert (result.returncode, result.stdout) == (0, "0-0 0-1 0-2 1-0 1-1 1-2\n" * 2)
