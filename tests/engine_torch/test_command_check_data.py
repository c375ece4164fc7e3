import functools
import http.server
import os
import threading
from pathlib import Path

import numpy as np
import pytest

from engine_torch.test_command_check import assert_each_once, check
from returnn_core_datasets_audio import OggZipWriter
from returnn_core_datasets_hdf import SimpleHDFWriter

DATA_ONLY = """
from returnn_core import CachedFile
extern_data, dev, file_cache_opts = {"data": {"dim": 3}}, None, {"cache_directory": "cache"}
hdf = lambda *files, **more: {"class": "HDFDataset", "files": list(files), **more}

def distribute(files):
    sub = lambda files: hdf(*map(CachedFile, files), seq_ordering="default")
    options = {"files": files, "partition_epoch": len(files), "get_sub_epoch_dataset": sub}
    return {"class": "DistributeFilesDataset", **options}
"""

COUNTING = """
class Counting(Frames):
    def tags(self):
        return [f"seq-{i % (self.size - 2)}" for i in range(self.size)]

    def read(self, indices, epoch):
        with open("reads", "a") as file:
            file.write("x" * len(indices))
        return super().read(indices, epoch)
"""


def write_hdf(name, numbers=range(3)):
    writer = SimpleHDFWriter(name, dim=3)
    for number in numbers:
        writer.insert_batch(np.ones((1, 2, 3), "float32"), [2], [f"seq-{number}"])
    writer.close()


def write_shards(count=4):
    for number in range(count):
        write_hdf(f"{number}.hdf", range(3 * number, 3 * number + 3))
    return [f"{number}.hdf" for number in range(count)]


def cut(name):
    Path(name).write_bytes(Path(name).read_bytes()[:200])


@pytest.mark.parametrize(
    "wrapper",
    [
        "{'class': 'ConcatDataset', 'datasets': [a, b, c]}",
        "{'class': 'MetaDataset', 'datasets': all3, 'data_map': {k: (k, 'data') for k in all3}}",
        "{'class': 'CombinedDataset', 'datasets': all3, 'data_map': {(k, 'data'): 'data' for k in all3}}",
    ],
)
def test_every_bad_file_inside_a_wrapper_is_named(wrapper):
    write_shards(2)
    cut("1.hdf")
    Path("empty.zip").touch()
    members = """
    a = hdf("0.hdf", "1.hdf", "absent.hdf", seq_list_filter_file="absent.list")
    b = {"class": "OggZipDataset", "path": ["empty.zip", CachedFile("absent.zip")], "audio": None, "targets": None}
    c = {"class": "LmDataset", "corpus_file": ["one.txt", "two.txt"], "orth_vocab": {"class": "Utf8ByteTargets"}}
    all3 = {"data": a, "b": b, "c": c}
    """
    faults = check(DATA_ONLY, members, f"train, dev = {wrapper}, hdf('dev.hdf')", status=1)["faults"]
    names = ("1.hdf is cut", "absent.hdf", "absent.list", "empty.zip", "absent.zip", "one.txt", "two.txt", "dev.hdf")
    assert_each_once(faults, *names)


@pytest.mark.parametrize(
    "wrapper",
    [
        "inner",
        "{'class': 'PostprocessingDataset', 'dataset': inner, 'map_seq_stream': lambda seqs, **_: seqs}",
        "{'class': 'MultiProcDataset', 'dataset': inner, 'num_workers': 1}",
        "{'class': 'VariableDataset', 'get_dataset': lambda epoch, **_: hdf(f'{epoch - 1}.hdf')}",
    ],
)
def test_files_of_later_epochs_are_opened_and_not_copied(wrapper):
    files = write_shards()
    cut("1.hdf")
    cut("3.hdf")
    faults = check(DATA_ONLY, f"inner = distribute({files})\ntrain, num_epochs = {wrapper}, 4", status=1)["faults"]
    assert_each_once(faults, "1.hdf", "3.hdf")
    assert not Path("cache").exists()


def test_a_damaged_vocabulary_hides_neither_damaged_data_nor_a_damaged_list():
    for name in ("bad.vocab", "bad.zip", "bad.txt.gz", "bad.list.gz"):
        Path(name).write_text("{ neither this nor that")
    sets = """
    words = {"vocab_file": "bad.vocab"}
    train = {"class": "OggZipDataset", "path": "bad.zip", "audio": None, "targets": words}
    dev = {"class": "LmDataset", "corpus_file": "bad.txt.gz", "orth_vocab": words}
    dev["seq_list_filter_file"] = "bad.list.gz"
    """
    faults = check(DATA_ONLY, sets, status=1)["faults"]
    assert_each_once(faults, "targets: ", "orth_vocab: ", "bad.zip", "bad.txt.gz", "bad.list.gz")


def test_missing_entries_do_not_hide_damaged_ones():
    files = write_shards()
    os.remove("0.hdf")
    os.remove("2.hdf")
    cut("3.hdf")
    faults = check(DATA_ONLY, f"train = distribute({files})", status=1)["faults"]
    assert_each_once(faults, "file 0.hdf", "file 2.hdf", "3.hdf is cut")


def test_a_sites_cache_program_is_not_called(monkeypatch):
    write_shards(1)
    Path("cf").write_text("#!/bin/sh\ntouch called\n")
    Path("cf").chmod(0o755)
    monkeypatch.setenv("PATH", f"{os.getcwd()}:{os.environ['PATH']}")
    check(DATA_ONLY, "train = hdf('0.hdf', use_cache_manager=True)")
    assert not Path("called").exists()


def test_large_files_behind_urls_are_not_downloaded():
    write_shards(1)
    with open("1.hdf", "wb") as file:
        file.truncate(300_000_000)
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=os.getcwd())
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        urls = [f"http://127.0.0.1:{server.server_port}/{number}.hdf" for number in range(3)]
        try:
            result = check(DATA_ONLY, f"train = hdf(*map(CachedFile, {urls}))", status=1)
        finally:
            server.shutdown()
    assert_each_once(result["faults"], "/2.hdf")
    assert_each_once(result["warnings"], "--deep downloads them all")
    assert sum(path.stat().st_size for path in Path("cache").rglob("*")) < 1e6


def test_tags_that_do_not_join_are_found_for_each_member_and_epoch():
    write_hdf("all.hdf", range(4))
    write_hdf("early.hdf", range(3))
    write_hdf("twice.hdf", [0, 1, 2, 2, 3])
    meta = """
    members = {"data": hdf("all.hdf"), "early": hdf("early.hdf"), "twice": hdf("twice.hdf")}
    train = {"class": "MetaDataset", "datasets": members, "data_map": {k: (k, "data") for k in members}}
    train["partition_epoch"] = 2
    """
    assert_each_once(check(DATA_ONLY, meta, status=1)["faults"], "missing: 'seq-3'", "more than once: 'seq-2'")


def test_tags_repeated_across_members_and_epochs_are_warnings():
    write_shards(2)
    sets = """
    train = distribute(["0.hdf", "1.hdf", "0.hdf"])
    dev = {"class": "ConcatDataset", "datasets": [hdf("1.hdf"), hdf("1.hdf")]}
    eval = hdf("1.hdf", "1.hdf", unique_seq_tags=True)
    """
    assert_each_once(
        check(DATA_ONLY, sets)["warnings"],
        "3 tags in more than one epoch of a pass, such as 'seq-0'",
        "'dev' has 3 tags more than once: 'seq-3'",
        "3 of 6 sequences (50.0%) are lost to unique_seq_tags",
    )


def test_a_large_corpus_is_hardly_read_and_its_repeated_tags_are_found():
    result = check(COUNTING, "train, max_seqs = {'class': Counting, 'size': 1_000_100}, 100")
    assert_each_once(result["warnings"], "stores 2 tags more than once: 'seq-0', 'seq-1'")
    train = result["datasets"]["train"]
    assert (train["batches_per_epoch"], train["estimated"]) == (10_001, False)
    assert train["keys"]["data"]["lengths"] == {"min": 2, "median": 4, "mean": 4, "max": 6}
    assert Path("reads").stat().st_size < 200


@pytest.mark.parametrize("has_index", [True, False])
def test_unknown_lengths_are_estimated_from_a_sample(has_index):
    unknown = """
    del Frames.lengths
    train, dev, batch_size, max_seqs = {"class": Counting, "size": 3000, "seq_ordering": "random"}, None, 40, None
    """
    index = "Counting.sort_lengths = lambda self: 10 * (2 + np.arange(self.size) % 5)" * has_index
    quick = check(COUNTING, unknown, index)["datasets"]["train"]
    assert Path("reads").stat().st_size < 200
    deep = check(COUNTING, unknown, index, flags=["--deep"])["datasets"]["train"]
    assert quick["estimated"] and not deep["estimated"]
    assert quick["batches_per_epoch"] == pytest.approx(deep["batches_per_epoch"], rel=0 if has_index else 0.1)


@pytest.mark.parametrize("streamed", [False, True])
def test_deep_lists_every_bad_sequence(streamed):
    flawed = """
    from returnn_core import BadSequenceError

    class Flawed(Frames):
        def read(self, indices, epoch):
            if bad := {150, 151, 901} & set(indices.tolist()):
                raise BadSequenceError(f"number {min(bad)} is cut.")
            seqs = {seq.tag: seq for seq in super().read(indices, epoch)}
            for tag, key, value in [("seq-300", "data", np.nan), ("seq-950", "classes", 4)]:
                if tag in seqs:
                    seqs[tag].data[key][0] = value
            return list(seqs.values())

    train = {"class": Flawed, "size": 1000, "partition_epoch": 2}
    """
    wrapper = "train = {'class': 'PostprocessingDataset', 'dataset': train, 'map_seq_stream': lambda s, **_: s}"
    faults = check(flawed, wrapper * streamed, flags=["--deep"], status=1)["faults"]
    assert_each_once(faults, "number 150", "number 151", "number 901", "'seq-300' has values", "the label 4")


def test_damaged_audio_is_a_warning_within_skip_bad_seqs():
    with OggZipWriter("speech.zip") as writer:
        for number in range(3):
            writer.add(f"seq-{number}", "text", np.full(800, number / 8), 8000, file=f"{number}.wav")
    content = bytearray(Path("speech.zip").read_bytes())
    content[content.index(b"1.wav") + 30] ^= 255
    Path("speech.zip").write_bytes(content)
    speech = """
    train = {"class": "OggZipDataset", "path": "speech.zip", "audio": {"features": "raw"}, "targets": None}
    extern_data = {"data": {"dim": 1}}
    """
    assert_each_once(check(DATA_ONLY, speech, flags=["--deep"], status=1)["faults"], "'seq-1'")
    assert_each_once(check(DATA_ONLY, speech, "skip_bad_seqs = 1", flags=["--deep"])["warnings"], "'seq-1'")
