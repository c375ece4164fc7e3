"""Our datasets, read through the classic protocol."""

import pickle
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat.user_datasets import HDFDataset, WithEnergy, init_dataset
from returnn_core import CachedFile, UserError, open_dataset
from returnn_core.kit import IndexedEpoch
from support import CONFORMANCE_FILES, ROOT

FILES = [str(CONFORMANCE_FILES / f"dist-feat{number}.hdf") for number in range(3)]
HDF = {"class": "HDFDataset", "files": FILES}
TEXT_ONLY = {"path": str(CONFORMANCE_FILES / "part1.zip"), "audio": None, "targets": {"class": "Utf8ByteTargets"}}


def tags(dataset, epoch=1, **order):
    dataset.init_seq_order(epoch=epoch, **order)
    found = []
    while dataset.is_less_than_num_seqs(position := len(found)):
        dataset.load_seqs(position, position + 1)
        found.append(dataset.get_tag(position))
    return found


def own_seqs(spec, epoch=1):
    with open_dataset(spec) as dataset:
        return list(dataset.epoch(epoch))


def test_the_recorded_dataset_cases_pass_through_the_classic_protocol(root, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(root))
    command = [sys.executable, ROOT / "tests/conformance/datasets/check.py", "--impl", "returnn"]
    cases = len(list(ROOT.glob("tests/conformance/datasets/cases/*.json")))
    assert subprocess.run(command, capture_output=True, text=True).stdout == f"{cases} passed, 0 failed\n"


def test_description_and_size():
    dataset = init_dataset(HDF | {"files": FILES[:1]})
    assert isinstance(dataset, HDFDataset)
    assert (dataset.epoch, dataset.num_seqs, dataset.is_less_than_num_seqs(0), dataset.have_seqs()) == (None, 0, 0, 1)
    assert (dataset.num_inputs, dataset.num_outputs, dataset.get_target_list()) == (32, {"data": (32, 2)}, [])
    dataset.init_seq_order(epoch=1)
    assert dataset.len_info() == "HDFDataset, sequences: 2, frames: 19"
    assert (dataset.get_seq_length(0)["data"], dataset.get_estimated_seq_length(1)) == (9, 10)
    assert (dataset.get_complete_frac(0), dataset.estimated_num_seqs) == (0.5, 2)


def test_what_scripts_get_from_returnn_at_the_edges():
    dataset = HDFDataset(FILES, False, seq_ordering="random", partition_epoch=2)
    assert (dataset.num_seqs, dataset.labels["data"], dataset.window) == (0, [], 1)
    assert tags(dataset, 0) == tags(dataset, 1)
    assert dataset.len_info().startswith("HDFDataset, sequences: 12, ")
    assert HDFDataset([CONFORMANCE_FILES / "extra.hdf"]).num_outputs["score"] == (1, 1)
    mix = {"datasets": {"a": HDF, "b": HDF}, "data_map": {("a", "data"): "data", ("b", "data"): "data"}}
    assert init_dataset({"class": "CombinedDataset", **mix}).get_total_num_seqs() == 24


def test_a_dataset_without_access_by_index_lacks_those_members(tmp_path):
    first, second = (seq.tag for seq in own_seqs(HDF)[:2])
    (tmp_path / "list").write_text(f"{first};{second}\n")
    (tmp_path / "lens").write_text(repr({first: 9, second: 10}))
    joined = {"class": "ConcatSeqsDataset", "dataset": HDF, "seq_list_file": "list", "seq_len_file": "lens"}
    for spec in (joined, {"class": "PostprocessingDataset", "dataset": joined, "map_seq": lambda seq, **_: seq}):
        dataset = init_dataset(spec)
        assert dataset.len_info().endswith("sequences: 1, frames: unknown")
        assert not dataset.have_get_corpus_seq()
        with pytest.raises(NotImplementedError):
            dataset.get_corpus_seq(0)


def test_extra_options_win_and_defaults_yield():
    def order(**options):
        return tags(init_dataset(HDF | {"seq_ordering": "reverse"}, **options))

    assert order(default_kwargs={"seq_ordering": "default"}) == order(extra_kwargs={"seq_ordering": "default"})[::-1]


@pytest.fixture(scope="module")
def shuffled():
    spec = HDF | {"seq_ordering": "random"}
    return init_dataset(spec), own_seqs(spec, 2)


@given(st.lists(st.integers(0, 11), max_size=12))
def test_positions_can_be_read_in_any_order(shuffled, positions):
    dataset, expected = shuffled
    dataset.init_seq_order(epoch=2)
    for position in positions:
        assert dataset.get_tag(position) == expected[position].tag
        np.testing.assert_array_equal(dataset.get_input_data(position), expected[position].data["data"])


def test_imposed_orders_and_corpus_access():
    dataset = HDFDataset(FILES, seq_ordering="sorted")
    stored = dataset.get_all_tags()
    assert tags(dataset, seq_order=[3, 0]) == tags(dataset, None, seq_list=[stored[3], stored[0]])
    assert (dataset.get_current_seq_order(), dataset.get_corpus_seq_idx(0)) == ([3, 0], 3)
    np.testing.assert_array_equal(dataset.get_corpus_seq(3).features["data"], dataset.get_data(0, "data"))
    np.testing.assert_array_equal(dataset.get_data_by_seq_tag(stored[0], "data"), dataset.get_data(1, "data"))


def test_added_files_and_assigned_options_take_effect_and_survive_pickling():
    dataset = HDFDataset()
    for file in FILES:
        dataset.add_file(file)
    dataset.initialize()
    dataset.seq_ordering, dataset.partition_epoch = "reverse", 2
    expected = [seq.tag for seq in own_seqs(HDF | {"seq_ordering": "reverse", "partition_epoch": 2})]
    assert tags(dataset) == tags(pickle.loads(pickle.dumps(dataset))) == [seq.tag for seq in own_seqs(dataset)]
    assert tags(dataset) == expected


def test_classes_and_objects_in_our_dicts_keep_the_fast_paths():
    members = {"object": HDFDataset(files=[CachedFile(file) for file in FILES]), "class": HDF | {"class": HDFDataset}}
    spec = {
        "class": "MetaDataset",
        "datasets": members,
        "data_map": {"data": ("object", "data"), "b": ("class", "data")},
    }
    with open_dataset(spec) as dataset:
        epoch = dataset.epoch(1)
        assert isinstance(epoch, IndexedEpoch)
        assert set(epoch.lengths()) == {"data", "b"}


def test_an_object_keeps_its_order_but_takes_its_shard():
    with open_dataset(HDFDataset(FILES), defaults={"seq_ordering": "reverse", "_num_shards": 2}) as dataset:
        assert [seq.tag for seq in dataset.epoch(1)] == [seq.tag for seq in own_seqs(HDF)][:6]


def test_a_subclass_of_a_stock_class_is_not_bypassed():
    with open_dataset({"class": WithEnergy, "files": FILES, "seq_ordering": "reverse"}) as dataset:
        assert (dataset.streams["energy"].shape, dataset.streams["energy"].dtype) == ((1,), "float32")
        seqs = list(dataset.epoch(1))
    assert [seq.tag for seq in seqs] == [seq.tag for seq in own_seqs(HDF)][::-1]
    np.testing.assert_allclose(seqs[0].data["energy"][:, 0], np.square(seqs[0].data["data"], dtype=float).sum(1), 1e-5)


def test_members_vocabularies_and_text():
    members = {"zip": {"class": "OggZipDataset", **TEXT_ONLY}, "unused": {"class": "Broken"}}
    spec = {"datasets": members, "data_map": {"labels": ("zip", "classes")}, "seq_order_control_dataset": "zip"}
    dataset = init_dataset({"class": "MetaDataset", **spec})
    member = dataset.datasets["zip"]
    member.init_seq_order(epoch=1)
    text = member.get_data(0, "raw").item()
    assert member.targets.get_seq(text) == member.get_data(0, "classes").tolist()
    assert dataset.serialize_data("labels", member.get_data(0, "orth")) == text
    assert member.serialize_data("orth", [0xC3, 0xA4]) == "ä"


def test_a_stream_has_no_size_and_no_way_back():
    def every_other(seqs, **_):
        yield from list(seqs)[::2]

    dataset = init_dataset({"class": "PostprocessingDataset", "dataset": HDF, "map_seq_stream": every_other})
    dataset.init_seq_order(epoch=1)
    for lacking in (lambda: dataset.num_seqs, dataset.get_all_tags, dataset.get_current_seq_order):
        with pytest.raises(NotImplementedError):
            lacking()
    dataset.load_seqs(2, 4)
    assert dataset.get_tag(3) == own_seqs(HDF)[6].tag
    with pytest.raises(UserError, match="rising order"):
        dataset.get_tag(1)
    assert (dataset.is_less_than_num_seqs(5), dataset.is_less_than_num_seqs(6), dataset.num_seqs) == (True, False, 6)


def test_freeing_resources_stops_the_readers_and_leaves_the_object_usable():
    before, dataset = set(threading.enumerate()), init_dataset(HDF)
    dataset.init_seq_order(epoch=1)
    first = dataset.get_tag(0)
    dataset.finish_epoch(free_resources=True)
    assert set(threading.enumerate()) <= before
    assert tags(dataset)[0] == first


def test_mistakes():
    with pytest.raises(UserError, match="Did you mean 'partition_epoch'"):
        HDFDataset(files=FILES, partion_epoch=2)
    with pytest.raises(UserError, match=r"absent\.hdf"):
        HDFDataset(FILES).add_file("absent.hdf")
    with pytest.raises(UserError, match=r"^Dataset 'HDFDatset'.*Did you mean 'HDFDataset'"):
        init_dataset(HDF | {"class": "HDFDatset"})
    dataset = init_dataset(HDF)
    with pytest.raises(UserError, match=r"init_seq_order\(epoch=1\)"):
        dataset.get_data(0, "data")
    dataset.init_seq_order(epoch=1)
    with pytest.raises(UserError, match="no position 12"):
        dataset.get_data(12, "data")
    with pytest.raises(UserError, match="Did you mean 'data'"):
        dataset.get_data(0, "dat")
