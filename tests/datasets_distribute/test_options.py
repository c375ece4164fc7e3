import gzip
import json
from collections import namedtuple
from pathlib import Path

import numpy as np
import pytest

from datasets_distribute.helpers import all_tags, distribute, lines, streamed_lines, tags, write_files
from returnn_core import CachedFile, Stream, UserError, open_dataset
from returnn_core_datasets_audio import OggZipWriter
from returnn_core_datasets_hdf import SimpleHDFWriter

FORMS = {
    "list.txt": lambda files: "# comment\n\n" + "".join(f"  {file} \n" for file in files),
    "list.json": lambda files: json.dumps(files, indent=1),
    "list.py": lambda files: f"# comment\n{files!r}\n",
}


@pytest.mark.parametrize("name", FORMS)
@pytest.mark.parametrize("saved", ["plain", "windows", "gzip"])
def test_files_from_a_list_file(files, tmp_path, name, saved):
    text, path = FORMS[name](files), tmp_path / (name + ".gz" * (saved == "gzip"))
    content = ("\ufeff" + text.replace("\n", "\r\n") if saved == "windows" else text).encode()
    path.write_bytes(gzip.compress(content) if saved == "gzip" else content)
    with open_dataset(distribute(path)) as dataset:
        assert tags(dataset.epoch(1)) == all_tags([3] * 6)


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("l.txt", "# nothing\n", r"l\.txt lists no files"),
        ("l.txt", "/no/such.hdf", r"Entry 1 of 'files': The file /no/such\.hdf does not exist"),
        ("l.json", '[\n"a" "b"]', r"l\.json, line 2"),
        ("l.json", "[" * 100000, "nested too deeply"),
        ("l.json", '{"a": 1}', "Give a list"),
        ("l.json", "[[3]]", r"Entry 1 of 'files': Cannot use \[3\]"),
        ("l.py", "[__import__('os').getcwd()]", r"l\.py, line 1.*literals only"),
        ("l.py", "[()]", r"Cannot use \(\)"),
        ("l.py", "[{1: 'a', 'x': 'b'}]", "keys of different types"),
        ("l.hdf", "", r"\.txt, \.json or \.py"),
    ],
    ids=lambda value: value[:20],
)
def test_bad_lists(tmp_path, name, text, message):
    (tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=message):
        open_dataset(distribute(str(tmp_path / name)))


def test_entries_are_measured_whole_and_passed_on_unchanged(tmp_path):
    small, large = write_files(tmp_path, [1, 9])
    pair = namedtuple("pair", "x y")
    entries = [{"z": Path(small), "a": [pair(CachedFile(large), None)]}, (small, small), small, [small]]
    calls = []

    def get(given):
        calls.append(given)
        return lines([small])

    with open_dataset(distribute(lambda: entries, get, partition_epoch=2, use_worker_proc=False)) as dataset:
        dataset.epoch(1), dataset.epoch(2)
    assert calls == [entries[:1], entries[:1], entries[1:]] and calls[1][0] is entries[0]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seq_ordering": "sorted"}, "orders files"),
        ({"seq_ordering": "laplace:.10"}, "orders files"),
        ({"unique_seq_tags": True}, "'unique_seq_tags'"),
        ({"seq_order_seq_lens_file": "x"}, "'seq_order_seq_lens_file'"),
        ({"preload_next_n_sub_epochs": -1}, "'preload_next_n_sub_epochs'"),
        ({"get_sub_epoch_dataset": {}}, "has to be a function"),
        ({"get_sub_epoch_dataset": lambda f: None}, "returned None"),
        ({"get_sub_epoch_dataset": lambda f: lines(f, x=[{"partition_epoch": 2}])}, "partition_epoch=2"),
        ({"get_sub_epoch_dataset": lambda f: {"class": "HDFDataset", "files": f}}, "without seq_ordering"),
    ],
)
def test_refused_options(files, options, message):
    with pytest.raises(UserError, match=message):
        open_dataset({**distribute(files), **options})


def test_an_imposed_order_is_refused(files):
    with open_dataset(distribute(files)) as dataset:
        for order in ({"seq_list": ["0-0"]}, {"seq_order": [0]}):
            with pytest.raises(UserError, match="cannot follow an order"):
                dataset.epoch(1, **order)


def test_it_serves_as_a_dev_set_under_its_old_name(files):
    spec = {**distribute(files), "class": "ConcatFilesDataset"}
    with open_dataset(spec, defaults={"seq_ordering": "sorted"}) as dataset:
        assert tags(dataset.epoch(1)) == all_tags([3] * 6)
        assert dataset.streams == {"data": Stream("float32")}  # One axis of floats is not sparse.


@pytest.mark.parametrize("get", [lines, streamed_lines, distribute])
def test_its_own_filter_and_repeats_take_effect(files, tmp_path, get):
    (tmp_path / "keep").write_text("1-2\n0-1\nunknown\n")
    spec = distribute(files[:2], lambda f: get(f) | {"seq_ordering": "default"}, repeat_epoch=2)
    with open_dataset({**spec, "seq_list_filter_file": tmp_path / "keep"}) as dataset:
        assert tags(dataset.epoch(1)) == ["0-1", "1-2"] * 2


def test_repeats_get_their_own_random_draws(files):
    with open_dataset(distribute(files[:1], repeat_epoch=2)) as dataset:
        assert len({seq.data["data"][0] for seq in dataset.epoch(1)}) == 6


def test_a_filter_may_leave_an_epoch_empty(files, tmp_path, caplog):
    (tmp_path / "keep").write_text("5-0\n")
    with open_dataset(distribute(files, partition_epoch=2, seq_list_filter_file=tmp_path / "keep")) as dataset:
        assert [tags(dataset.epoch(n)) for n in (1, 2)] == [[], ["5-0"]] and "keeps 0 of 9" in caplog.text


def test_the_sub_datasets_filter_need_not_match_the_first_entry(files, tmp_path):
    (tmp_path / "keep").write_text("5-0\n")
    with open_dataset(distribute(files, lambda f: lines(f, seq_list_filter_file=tmp_path / "keep"))) as dataset:
        assert tags(dataset.epoch(1)) == ["5-0"]


@pytest.mark.parametrize("options", [{"skip_bad_seqs": 1}, {"get": lambda f: lines(f, skip_bad_seqs=1)}])
def test_bad_sequences_are_skipped_within_the_budget(files, options):
    Path(files[5]).write_text("bad fine")
    with open_dataset(distribute(files[4:], partition_epoch=2, **options)) as dataset:
        assert [len(tags(dataset.epoch(n))) for n in (1, 2)] == [3, 1]
    with open_dataset(distribute(files[4:])) as dataset, pytest.raises(UserError, match="A bad one"):
        tags(dataset.epoch(1))


@pytest.mark.parametrize(("cache", "message"), [(None, "pip install .*cache"), (object(), "cannot tell the size")])
def test_urls_need_a_cache_that_tells_sizes(monkeypatch, cache, message):
    monkeypatch.setattr("returnn_core_datasets_distribute.dataset.active_cache", lambda: cache)
    with pytest.raises(UserError, match=message):
        open_dataset(distribute(["nonesuch://bucket/a.hdf"]))


def test_the_first_entry_decides_the_keys_and_labels(tmp_path, caplog):
    ids = np.zeros((1, 2), "int32")
    for name, extra in (("a", None), ("b", {"more": ids})):
        with SimpleHDFWriter(tmp_path / name, 2, labels=[name, "z"], ndim=1) as writer:
            writer.insert_batch(ids, [2], [name], extra)

    def hdf(files):
        return {"class": "HDFDataset", "files": files, "seq_ordering": "default"}

    with open_dataset(distribute([tmp_path / "a", tmp_path / "b"], hdf, partition_epoch=2)) as dataset:
        assert [(seq.tag, list(seq.data)) for seq in dataset.epoch(2)] == [("b", ["data"])]
        assert dataset.streams["data"].labels == ["a", "z"]
    assert "the additional key 'more'" in caplog.text and "other labels for 'data'" in caplog.text


def test_a_segment_file_need_not_match_the_first_entry(tmp_path):
    for name in "ab":
        with OggZipWriter(tmp_path / f"{name}.zip") as writer:
            writer.add_text(name, "text")
    (tmp_path / "segments").write_text("b\n")

    def archives(files):
        options = {"audio": None, "targets": None, "segment_file": tmp_path / "segments"}
        return {"class": "OggZipDataset", "path": files, "seq_ordering": "default", **options}

    with open_dataset(distribute([tmp_path / "a.zip", tmp_path / "b.zip"], archives)) as dataset:
        assert tags(dataset.epoch(1)) == ["b"]


def test_the_whole_corpus_is_known_if_an_epoch_has_all_files(files):
    with open_dataset(distribute(files)) as dataset:
        assert list(dataset.whole_corpus().tags) == tags(dataset.epoch(1))
    with open_dataset(distribute(files, partition_epoch=2)) as dataset:
        assert dataset.whole_corpus() is None
