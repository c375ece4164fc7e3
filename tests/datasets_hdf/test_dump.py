import os
import subprocess

import h5py
import numpy as np
import pytest

from datasets_hdf.helpers import contents, make_file, open_files, streams, values, with_classes
from returnn_core import Seq, Stream, UserError
from returnn_core.kit import read_literal
from returnn_core_datasets_hdf import HDFDatasetWriter, SimpleHDFWriter
from returnn_core_datasets_hdf.command import main
from support import cli_error, run_cli

TOKENS = Stream("int32", sparse=True, dim=2)


class Words:
    def __init__(self, streams, target_keys=None):
        self.streams = streams
        if target_keys:
            self.target_keys = target_keys

    def __len__(self):
        return 3

    def read(self, indices, epoch):
        return [Seq(f"wört-{n}", {key: self.value(key, n) for key in self.streams}) for n in indices]

    def value(self, key, n):
        return np.ones(n, "int32") if self.streams[key].has_time else np.array("é" * n)


def dump(path, dataset, **options):
    with HDFDatasetWriter(path) as writer:
        writer.dump_from_dataset(dataset, **options)
    return path


def test_a_dump_has_the_epochs_order_and_an_inclusive_end(tmp_path):
    with open_files(with_classes(tmp_path / "in.hdf"), seq_ordering="random") as dataset:
        path = dump(tmp_path / "out.hdf", dataset, epoch=2, start_seq=1, end_seq=2)
        assert [tag for tag, _ in contents(path)] == [seq.tag for seq in dataset.epoch(2)][1:]
        assert contents(dump(path, dataset, end_seq=0)) == contents(tmp_path / "in.hdf", seq_ordering="random")[:1]


def test_the_layout_is_that_of_returnn(tmp_path):
    keys = {"orth": TOKENS, "raw": Stream("string"), "z": TOKENS, "data": TOKENS, "note": Stream("string")}
    path = dump(tmp_path / "a.hdf", Words(keys))
    with h5py.File(path) as root:
        assert dict(root.attrs) == {"inputPattSize": 2}
        assert list(root) == ["inputs", "seqLengths", "seqTags", "targets"]
        assert root["seqTags"].dtype.itemsize == len("wört-0".encode()) + 1
        assert root["targets/size"].attrs["z"].tolist() == [2, 1]
    assert streams(path)["z"].labels == ["z-class-0", "z-class-1"]
    assert contents(path)[2] == ("wört-2", {"data": [1, 1], "note": ["éé".encode()], "z": [1, 1]})


@pytest.mark.parametrize(
    ("keys", "targets", "inputs", "stored"),
    [
        (["data"], None, True, []),
        (["data"], ["data"], False, ["classes"]),
        (["b", "a"], None, False, ["a", "b"]),
        (["b", "a"], ["b"], True, ["b"]),
        (["data", "classes"], ["data", "classes"], False, ["classes", "data"]),
    ],
)
def test_inputs_and_targets_are_told_apart(tmp_path, keys, targets, inputs, stored):
    path = dump(tmp_path / "a.hdf", Words(dict.fromkeys(keys, TOKENS), targets))
    with h5py.File(path) as root:
        assert ("inputs" in root, list(root["targets/data"])) == (inputs, stored)
        assert list(root["targets"]) == ["data", "labels", "size"]
        assert root["seqLengths"][...].tolist() == [[n] * len(keys) for n in range(3)]


def test_many_labels_and_byte_labels_are_stored(tmp_path):
    labels = [chr(n) for n in range(40_000)]
    path = dump(tmp_path / "a.hdf", Words({"k": Stream("int32", sparse=True, dim=len(labels), labels=labels)}))
    assert streams(path)["k"].labels == ["", *labels[1:]]


@pytest.mark.parametrize("options", [{"start_seq": 3}, {"start_seq": 2, "end_seq": 1}, {"epoch": 0}])
def test_a_failed_dump_keeps_the_old_file(tmp_path, options):
    (tmp_path / "a.hdf").write_text("old")
    writer = HDFDatasetWriter(tmp_path / "a.hdf")
    with pytest.raises(UserError, match=r"start_seq|no epoch 0"):
        writer.dump_from_dataset(Words({"data": TOKENS}), **options)
    writer.close()
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("a.hdf", "old")]


def test_the_command_as_a_sisyphus_job_calls_it(tmp_path):
    source = with_classes(tmp_path / "in.hdf")
    train = {"class": "HDFDataset", "files": [source], "partition_epoch": 2}
    (tmp_path / "dataset.config").write_text(f"#!rnn.py\r\ntrain = {train}\r\n", encoding="utf-8-sig")
    (tmp_path / "out.hdf").touch()
    arguments = ["hdf-dump", "dataset.config", "out.hdf", "--start_seq", 1, "--end_seq", 5, "--epoch", 3]
    run_cli(*arguments, cwd=tmp_path)
    assert "not empty" in cli_error(*arguments[:3], cwd=tmp_path)
    assert contents(tmp_path / "out.hdf") == contents(source)[1:2]


def test_the_command_calls_startup_callback_before_it_opens_the_dataset(tmp_path):
    source = make_file(tmp_path / "in.hdf")
    (tmp_path / "config.py").write_text(f"def startup_callback(config): config.set('train', {str(source)!r})")
    main([str(tmp_path / "config.py"), str(tmp_path / "out.hdf")])
    assert values(tmp_path / "out.hdf") == values(source)


@pytest.mark.parametrize("form", ["{0}", "{0},{0}", "{{'class': 'HDFDataset', 'files': [{0!r}]}}"])
def test_the_command_takes_a_dataset_as_text(tmp_path, form):
    source = make_file(tmp_path / "in.data")
    main([form.format(source), str(tmp_path / "out.hdf"), "--end_seq", "2", "++batching", "reverse"])
    assert values(tmp_path / "out.hdf") == values(source)[::-1]


@pytest.mark.parametrize(
    ("source", "out", "message"),
    [("a.confg", "out", "a.config"), ("a.config", "out", "not set `train`"), ("in.hdf", "no/out", "Cannot write")],
)
def test_the_command_explains_mistakes(tmp_path, monkeypatch, source, out, message):
    monkeypatch.chdir(tmp_path)
    make_file("in.hdf")
    (tmp_path / "a.config").write_text("#!rnn.py\ndev = {}\n")
    with pytest.raises(UserError, match=message):
        main([source, out])
    assert sorted(os.listdir()) == ["a.config", "in.hdf"]


IN_RETURNN = """
import numpy, pathlib
from returnn.datasets.hdf import HDFDataset, SimpleHDFWriter
with SimpleHDFWriter("simple.hdf", dim=2, extend_existing_file=True) as writer:
    writer.insert_batch(numpy.ones((1, 1, 2)), [1], ["theirs"], {"k": numpy.array([[5]])})
for path in pathlib.Path().glob("*.hdf"):
    data = HDFDataset(files=[str(path)])
    data.initialize()
    data.init_seq_order(1)
    data.load_seqs(0, data.num_seqs)
    keys = data.get_data_keys()
    seqs = [(data.get_tag(n), {key: data.get_data(n, key).tolist() for key in keys}) for n in range(data.num_seqs)]
    path.with_suffix(".txt").write_text(ascii(seqs))
"""


@pytest.mark.skipif("RETURNN_PYTHON" not in os.environ, reason="needs $RETURNN_PYTHON, a Python that has RETURNN")
def test_returnn_reads_and_extends_our_files(tmp_path):
    with SimpleHDFWriter(tmp_path / "simple.hdf", dim=2) as writer:
        writer.insert_batch(np.arange(12.0).reshape(2, 3, 2), [3, 1], ["a", "ü"], {"k": [[1, 2], [3, 4]]})
    with SimpleHDFWriter(tmp_path / "sparse.hdf", dim=2, ndim=1, labels=["é", "x"]) as writer:
        writer.insert_batch([[0, 1], [1, 0]], [2, 1], ["a", "b"])
    dump(tmp_path / "dump.hdf", Words({"data": TOKENS, "classes": TOKENS}), start_seq=1)
    dump(tmp_path / "no-inputs.hdf", Words({"data": TOKENS}, ["data"]), start_seq=1)
    expected = {path.stem: contents(path) for path in tmp_path.iterdir()}
    expected["simple"].append(("theirs", {"data": [[1, 1]], "k": [5]}))
    subprocess.run([os.environ["RETURNN_PYTHON"], "-c", IN_RETURNN], cwd=tmp_path, check=True, timeout=300)
    assert {path.stem: read_literal(path) for path in tmp_path.glob("*.txt")} == expected
    assert contents(tmp_path / "simple.hdf") == expected["simple"]
