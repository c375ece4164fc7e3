"""Generated datasets in the classic way, and what all classic datasets share: shards, copies and members."""

import copy
import gc
import pickle
import weakref
from pathlib import Path

import h5py
import numpy as np
import pytest

import returnn_core_compat
from returnn_core import UserError, open_dataset
from support import CONFORMANCE_FILES

returnn_core_compat.install()

from returnn.datasets.basic import DatasetSeq, convert_data_dims, init_dataset  # noqa: E402
from returnn.datasets.cached2 import CachedDataset2  # noqa: E402
from returnn.datasets.generating import DummyDataset, GeneratingDataset, Task12AXDataset  # noqa: E402


class Noise(GeneratingDataset):
    def __init__(self, length=2, **kwargs):
        super().__init__(input_dim=3, output_dim=5, **kwargs)
        self.length = length

    def generate_seq(self, seq_idx):
        return DatasetSeq(seq_idx, self.random.rand(self.length, 3), targets=np.array([seq_idx % 5]))


class Doubled(Task12AXDataset):
    def generate_seq(self, seq_idx):
        seq = super().generate_seq(seq_idx)
        seq.features["data"] *= 2
        return seq


class Passing(CachedDataset2):
    def __init__(self, dataset, **kwargs):
        super().__init__(**kwargs)
        self.member = init_dataset(dataset, parent_dataset=self)
        self.num_outputs = self.member.num_outputs

    def init_seq_order(self, epoch=None, seq_list=None, seq_order=None):
        if epoch != self.epoch:
            self.member.init_seq_order(epoch)
        return super().init_seq_order(epoch)

    def _collect_single_seq(self, seq_idx):
        if not self.member.is_less_than_num_seqs(seq_idx):
            return None
        return DatasetSeq(seq_idx, self.member.get_data(seq_idx, "data"), seq_tag=self.member.get_tag(seq_idx))


def tags(dataset, epoch=1):
    dataset.init_seq_order(epoch=epoch)
    found = []
    while dataset.is_less_than_num_seqs(len(found)):
        found.append(dataset.get_tag(len(found)))
    return found


def test_a_subclass_gets_the_corpus_index_and_a_generator_seeded_for_it():
    with open_dataset({"class": Noise, "num_seqs": 7, "seq_ordering": "reverse"}) as dataset:
        seq = next(iter(dataset.epoch(3)))
        assert {key: (s.dtype, s.dim) for key, s in dataset.streams.items()} == {
            "data": ("float64", 3),
            "classes": ("int64", 5),
        }
    assert (seq.tag, seq.data["classes"].tolist()) == ("seq-6", [1])
    np.testing.assert_array_equal(seq.data["data"], np.random.RandomState([3, 6]).rand(2, 3))


def test_a_subclass_knows_its_size_at_once_or_has_no_end():
    finite, endless = Noise(num_seqs=7), Noise()
    assert (finite.num_seqs, finite.num_inputs, finite.num_outputs) == (7, 3, {"classes": (5, 1), "data": (3, 2)})
    endless.init_seq_order(epoch=1)
    endless.load_seqs(100, 101)
    assert (endless.get_tag(100), endless.estimated_num_seqs) == ("seq-100", None)
    collected = weakref.ref(finite)
    del finite
    gc.collect()
    assert collected() is None


def test_an_override_of_a_stock_class_builds_on_its_sequences():
    options = {"num_seqs": 4, "seq_ordering": "random"}
    with open_dataset({"class": Doubled, **options}) as doubled, open_dataset(Task12AXDataset(**options)) as stock:
        for ours, theirs in zip(doubled.epoch(2), stock.epoch(2), strict=True):
            assert (ours.tag, ours.data["data"].tolist()) == (theirs.tag, (2 * theirs.data["data"]).tolist())
    dummy = DummyDataset(1, 3, 4)
    assert (isinstance(dummy, GeneratingDataset), dummy.generate_seq(1).features["classes"].tolist()) == (True, [0, 1])


def test_mistakes_in_a_generating_class_are_named():
    class Forgetful(Noise):
        def generate_seq(self, seq_idx):
            pass

    with pytest.raises(UserError, match="generate_seq gave a NoneType"):
        Forgetful(num_seqs=1).get_data_keys()
    with pytest.raises(UserError, match="has no generate_seq"):
        GeneratingDataset(1, 1).get_data_keys()
    with pytest.raises(UserError, match=r"'x' is described as \{"):
        convert_data_dims({"x": {"dim": 3}})


@pytest.mark.parametrize(
    "make",
    [
        lambda: Task12AXDataset(num_seqs=6),
        lambda: Noise(num_seqs=6),
        lambda: Passing({"class": "Task12AXDataset", "num_seqs": 6}),
        lambda: init_dataset({"class": "PostprocessingDataset", "dataset": Noise(num_seqs=6), "map_seq": unchanged}),
    ],
)
def test_shards_and_the_epoch_last_through_copies(make):
    dataset = make()
    dataset.set_sharding(num_shards=2, shard_index=1)
    assert tags(dataset, 4) == ["seq-3", "seq-4", "seq-5"]
    for duplicate in (copy.deepcopy(dataset), pickle.loads(pickle.dumps(dataset))):
        assert (duplicate.epoch, tags(duplicate, duplicate.epoch)) == (4, ["seq-3", "seq-4", "seq-5"])
        duplicate.set_sharding(num_shards=3, shard_index=0)
        assert tags(duplicate, 5) == ["seq-0", "seq-1"]
    with pytest.raises(UserError, match="below _num_shards"):
        dataset.set_sharding(num_shards=2, shard_index=2)


def unchanged(seq, **_):
    return seq


def test_a_member_takes_the_shard_and_the_seed_of_its_parent_once():
    member = {"class": "Task12AXDataset", "num_seqs": 6, "seq_ordering": "random"}
    common = {"_num_shards": 2, "_shard_index": 1, "random_seed_offset": 5}
    with open_dataset({"class": Passing, "dataset": member, **common}) as parent, open_dataset(member | common) as same:
        assert [seq.tag for seq in parent.epoch(2)] == [seq.tag for seq in same.epoch(2)]


def test_distributed_files_have_a_corpus_only_if_one_epoch_reads_them_all():
    def spec(parts):
        files = [str(CONFORMANCE_FILES / f"dist-feat{number}.hdf") for number in (0, 1)]
        return {
            "class": "DistributeFilesDataset",
            "files": files,
            "get_sub_epoch_dataset": hdf,
            "partition_epoch": parts,
        }

    whole = init_dataset(spec(1))
    assert sorted(whole.get_all_tags()) == sorted(tags(whole)) != []
    assert f"DistributeFilesDataset, sequences: {len(tags(whole))}, frames: unknown" == whole.len_info()
    with pytest.raises(NotImplementedError):
        init_dataset(spec(2)).get_total_num_seqs()


def hdf(files):
    return {"class": "HDFDataset", "files": files, "seq_ordering": "default"}


def test_later_classes_are_built_from_their_options_by_position():
    from returnn.datasets.generating import TaskNumberBaseConvertDataset
    from returnn.datasets.hdf import NextGenHDFDataset
    from returnn.datasets.meta import MultiEpochDataset

    with h5py.File("next.hdf", "w") as file:
        file["seq_names"] = [b"a"]
        file["streams/frames/data/a"] = np.ones((3, 2), "float32")
        file["streams/frames"].attrs["parser"] = "feature_sequence"
    dataset = NextGenHDFDataset("frames")
    dataset.add_file("next.hdf")
    assert tags(MultiEpochDataset(dataset=dataset, multi_epoch=2)) == ["a", "a"]
    assert TaskNumberBaseConvertDataset(10, 3, num_seqs=1).num_outputs == {"data": (10, 1), "classes": (3, 1)}


def test_a_window_applies_to_generated_frames():
    with open_dataset({"class": Noise, "num_seqs": 1, "window": 3}) as dataset:
        frames = next(iter(dataset.epoch(1))).data["data"]
        assert dataset.streams["data"].shape == (9,)
    np.testing.assert_array_equal(frames[:, 3:6], np.random.RandomState([1, 0]).rand(2, 3))


def test_a_script_gets_its_own_object_even_if_that_draws_from_a_global_generator():
    class Drawing(Noise):
        def generate_seq(self, seq_idx):
            return DatasetSeq(seq_idx, np.random.rand(1, 3))

    assert type(init_dataset({"class": Drawing, "num_seqs": 2})) is Drawing


def test_the_texts_of_a_bliss_corpus_by_the_old_path():
    from returnn.LmDataset import _iter_bliss

    segments = "<segment><orth> für  b\n c </orth></segment><segment><orth/></segment>"
    Path("corpus.xml").write_text(f"<corpus><recording>{segments}</recording></corpus>", "utf-8")
    texts = []
    _iter_bliss(filename="corpus.xml", callback=texts.append)
    assert texts == ["für b c", ""]
    Path("corpus.xml").write_text("<corpus>\n<segment></corpus>")
    with pytest.raises(UserError, match=r"corpus\.xml is not valid XML.*line 2"):
        _iter_bliss("corpus.xml", print)
