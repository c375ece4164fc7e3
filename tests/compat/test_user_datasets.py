"""Users' own dataset classes, wherever one of ours may stand."""

import functools
import os

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from compat.user_datasets import (
    LENGTHS,
    TAGS,
    Bare,
    ByIndexOnly,
    Direct,
    HDFDataset,
    Items,
    Ordered,
    Wrapper,
    arrays,
    init_dataset,
)
from returnn_core import CachedFile, Stream, UserError, open_dataset
from returnn_core.kit import Batching, Ranks, iter_batches

STATIC = {"class": "StaticDataset", "data": [arrays(index) for index in range(len(LENGTHS))]}
FORMS = {
    "class": {"class": Ordered},
    "object": Ordered(),
    "by index only": {"class": ByIndexOnly},
    "map": {"class": "MapDatasetWrapper", "map_dataset": Items},
    "map object": Items(),
    "map class": {"class": Items, "size": 7},
}


def indices(spec, epoch=1, **options):
    """Each sequence's data holds its corpus index."""
    with open_dataset(spec, **options) as dataset:
        return [int(seq.data["data"][0, 0]) for seq in dataset.epoch(epoch)]


def meta(leader, follower, **options):
    data_map = {"data": ("follower", "data"), "lead": ("leader", "data")}
    members = {"leader": leader, "follower": follower}
    return {"class": "MetaDataset", "datasets": members, "data_map": data_map, **options}


@given(
    st.sampled_from([Ordered, Items]),
    st.sampled_from(["default", "sorted", "random", "laplace:2", "sort_bin_shuffle:.2"]),
    st.integers(1, 3),
    st.integers(1, 5),
)
def test_the_common_options_give_the_order_of_any_other_dataset(cls, ordering, partition, epoch):
    options = {"seq_ordering": ordering, "partition_epoch": partition, "random_seed_offset": 3}
    assert indices({"class": cls, **options}, epoch) == indices(STATIC | options, epoch)


def test_streams_come_from_the_declaration_and_the_first_sequence():
    with open_dataset({"class": Ordered}) as ordered, open_dataset(Bare) as bare, open_dataset(Items) as items:
        assert ordered.streams["classes"] == Stream("int64", sparse=True, dim=3, labels=["zero", "one", "two"])
        assert ordered.target_keys == ["classes"]
        assert items.streams == {"data": Stream("float32", (2,)), "classes": Stream("int64", sparse=True, dim=3)}
        assert bare.streams == {**items.streams, "text": Stream("string"), "weight": Stream("float32", has_time=False)}


@pytest.mark.parametrize("form", FORMS.values(), ids=FORMS)
@pytest.mark.parametrize(
    "wrap",
    [
        lambda spec: meta({"class": Items, "seq_ordering": "reverse"}, spec, seq_order_control_dataset="leader"),
        lambda spec: meta(Items, spec, seq_ordering="reverse"),
    ],
    ids=["controlled", "ordered"],
)
def test_they_follow_in_a_meta_dataset(form, wrap):
    assert indices(wrap(form)) == [6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("spec", [{"class": Ordered}, Bare(), {"class": Direct}, Items()])
def test_they_work_inside_each_wrapper(spec):
    everything = list(range(len(LENGTHS)))
    combined = {"class": "CombinedDataset", "datasets": {"a": spec}, "data_map": {("a", "data"): "data"}}
    assert indices(combined) == everything
    assert indices({"class": "ConcatDataset", "datasets": [spec, spec]}) == everything * 2
    assert indices({"class": "PostprocessingDataset", "dataset": spec, "map_seq": lambda seq, **_: seq}) == everything
    assert indices({"class": "VariableDataset", "get_dataset": lambda **_: spec}) == everything


def test_flaws_that_returnn_never_noticed_do_no_harm():
    class Sloppy(Bare):
        def __init__(self):
            super().__init__()
            self.num_outputs = {"data": (40, 2), "classes": (3, 2)}

        def get_all_tags(self):
            return self.tags_that_were_never_set

        def finish_epoch(self):
            pass

    with open_dataset({"class": Sloppy}) as dataset:
        assert (dataset.streams["data"].shape, dataset.streams["classes"].shape, dataset.corpus) == ((2,), (), None)
        assert [seq.tag for seq in dataset.epoch(1)] == TAGS


class Drawing(Ordered):
    """Each start of an epoch gives another order."""

    def __init__(self):
        super().__init__()
        self.generator = np.random.RandomState(1)

    def init_seq_order(self, epoch=None, seq_list=None, seq_order=None):
        return super().init_seq_order(epoch, self.generator.permutation(TAGS) if epoch else None)


class Announcing(Drawing):
    def get_current_seq_order(self):
        return self.order


class Misannouncing(Ordered):
    def get_current_seq_order(self):
        return [0, 2, 1, 3, 4, 5, 6]


def test_a_leader_that_announces_its_order_is_read_once_and_joined_by_tag():
    with open_dataset(meta(Announcing, Ordered, seq_order_control_dataset="leader")) as dataset:
        seqs = list(dataset.epoch(1))
    assert [seq.tag for seq in seqs] == np.random.RandomState(1).permutation(TAGS).tolist()
    assert all(np.array_equal(seq.data["data"], seq.data["lead"]) for seq in seqs)
    assert indices(Misannouncing) == list(range(7))  # Nothing relies on its announcement.


def test_workers_share_a_class_that_announces_its_order():
    class Signing(Ordered):
        def get_current_seq_order(self):
            return self.order

        def _collect_single_seq(self, seq_idx):
            seq = super()._collect_single_seq(seq_idx)
            seq.features["classes"][0] = os.getpid()
            return seq

    spec = {"class": Signing, "seq_ordering": "reverse"}
    with open_dataset({"class": "MultiProcDataset", "dataset": spec, "num_workers": 2, "buffer_size": 1}) as dataset:
        seqs = list(dataset.epoch(1))
    assert ([seq.tag for seq in seqs], len({seq.data["classes"][0] for seq in seqs})) == (TAGS[::-1], 2)


def test_a_class_with_a_generator_of_its_own_begins_each_epoch_once():
    generator = np.random.RandomState(1)
    expected = [generator.permutation(TAGS).tolist() for _ in range(2)]
    for spec in (Drawing, meta(Drawing, Items, seq_order_control_dataset="leader")):
        with open_dataset(spec) as dataset:
            assert dataset.streams["data"].dim == 2
            assert [[seq.tag for seq in dataset.epoch(epoch)] for epoch in (1, 2)] == expected


def test_a_classes_own_estimate_weights_a_mix():
    class Estimated(Bare):
        _estimated_num_seqs = 7

    mix = {"datasets": {"a": Estimated, "b": Items}, "data_map": {("a", "data"): "data", ("b", "data"): "data"}}
    found = indices({"class": "CombinedDataset", "seq_ordering": "random_dataset", **mix})
    assert sorted(found) == sorted([*range(7)] * 2)


def test_they_lead_in_a_meta_dataset_and_serve_distributed_files():
    assert indices(meta(Bare, Items, seq_order_control_dataset="leader")) == list(range(7))
    spec = {"class": "DistributeFilesDataset", "files": [__file__]}
    spec["get_sub_epoch_dataset"] = lambda files: {"class": Ordered, "path": files[0], "seq_ordering": "reverse"}
    assert indices(spec) == [6, 5, 4, 3, 2, 1, 0]


@pytest.mark.parametrize("method", ["seq_order", "dedicated"])
@pytest.mark.parametrize("spec", [Ordered(seq_ordering="random"), {"class": Bare}, {"class": Items}])
def test_worker_processes_deliver_each_sequence_once(spec, method):
    options = {"dataset": spec, "num_workers": 2, "buffer_size": 2, "sharding_method": method}
    found = indices({"class": "MultiProcDataset", **options})
    assert found == indices(spec) if method == "seq_order" else sorted(found) == sorted(indices(spec))


@pytest.mark.parametrize("spec", [*FORMS.values(), Bare, {"class": Bare}, {"class": Direct}])
def test_shards_hold_each_sequence_once(spec):
    shards = [indices(spec, defaults={"_num_shards": 3, "_shard_index": index}) for index in range(3)]
    assert sorted(index for shard in shards for index in shard) == list(range(7))


def test_ranks_get_their_own_order_even_inside_a_users_wrapper():
    shuffled, ranks = STATIC | {"seq_ordering": "random"}, Ranks(1, 2, seed_by_rank=True)
    expected = indices(shuffled, ranks=ranks)
    assert expected != indices(shuffled)
    for spec in (Ordered(seq_ordering="random"), Wrapper(shuffled), {"class": Wrapper, "dataset": shuffled}):
        assert indices(spec, ranks=ranks) == expected


def test_a_default_order_reaches_a_class_but_not_an_object():
    by_length = np.argsort(LENGTHS).tolist()
    assert indices({"class": Ordered}, defaults={"seq_ordering": "sorted"}) == by_length
    assert indices(Ordered(), defaults={"seq_ordering": "sorted"}) == list(range(7))
    with open_dataset({"class": Ordered}) as dataset:
        assert dataset.streams["data"].dim == 2  # This has begun epoch 1 in the stored order.
        assert dataset.reorder("sorted_reverse")
        assert [seq.tag for seq in dataset.epoch(1)] == [TAGS[index] for index in by_length[::-1]]


def test_two_readers_of_one_object_do_not_disturb_each_other():
    shared = Ordered(seq_ordering="random")
    with open_dataset(shared) as train, open_dataset(shared) as dev:
        pairs = [(a.tag, b.tag) for a, b in zip(train.epoch(1), dev.epoch(2), strict=True)]
    assert pairs == [(TAGS[a], TAGS[b]) for a, b in zip(indices(shared, 1), indices(shared, 2), strict=True)]


@pytest.mark.parametrize("spec", [Bare, Items])
def test_batches_resume_at_their_cursor(spec):
    with open_dataset(spec) as dataset:
        batches = functools.partial(iter_batches, dataset.epoch(1), Batching(max_seqs=2))
        first, *rest = batches()
        assert first.complete_frac == pytest.approx(2 / 7)
        assert [batch.tags for batch in batches(start=first.end)] == [batch.tags for batch in rest]


def test_a_map_dataset_is_read_only_where_needed():
    items = Items()
    with open_dataset({"class": items, "seq_ordering": "sorted"}) as dataset:
        items.reads.clear()
        assert [seq.tag for _, seq in dataset.epoch(1).numbered(5)] == ["item-2", "item-5"]
    assert sorted(items.reads) == [2, 5]


def test_a_map_datasets_own_order_wins_and_a_list_needs_no_types():
    from returnn.datasets.map import FromListDataset

    class Odd(Items):
        def get_seq_order(self, epoch=None):
            return [epoch, 5, 3]

    assert indices(Odd, epoch=2) == [2, 5, 3]
    listed = FromListDataset(STATIC["data"], sort_data_key="data")
    assert indices({"class": listed, "seq_ordering": "sorted"}) == np.argsort(LENGTHS).tolist()
    assert init_dataset(listed).num_outputs["data"] == (2, 2)


def test_init_dataset_gives_the_users_object_with_local_files():
    dataset = init_dataset({"class": Ordered, "path": CachedFile(__file__)}, extra_kwargs={"partition_epoch": 2})
    assert (type(dataset), dataset.partition_epoch, dataset.order) == (Ordered, 2, [])
    assert dataset.path != __file__
    assert os.path.getsize(dataset.path) == os.path.getsize(__file__)
    assert init_dataset(dataset) is dataset
    assert (dataset.get_data_keys(), dataset.epoch) == (["classes", "data"], None)


def test_the_hdf_writer_takes_classic_objects(tmp_path):
    from returnn.datasets.hdf import HDFDatasetWriter

    for name, dataset in (("a.hdf", Ordered(seq_ordering="reverse")), ("b.hdf", None)):
        writer = HDFDatasetWriter(tmp_path / name)
        writer.dump_from_dataset(dataset or HDFDataset([tmp_path / "a.hdf"]))
        writer.close()
    assert indices(str(tmp_path / "b.hdf")) == [6, 5, 4, 3, 2, 1, 0]
    assert HDFDataset([tmp_path / "b.hdf"]).labels["classes"] == ["zero", "one", "two"]


class Short(Bare):
    num_seqs = 9


class NoSuper(Bare):
    def __init__(self):
        pass


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (meta({"class": Items, "seq_ordering": "reverse"}, Bare, seq_order_control_dataset="leader"), "ignores them"),
        (meta({"class": Items, "size": 3, "repeat_epoch": 2}, Bare, seq_order_control_dataset="leader"), "position 3"),
        (meta(Drawing, Ordered, seq_order_control_dataset="leader"), "changed its order at position 0"),
        (meta(Misannouncing, Items, seq_order_control_dataset="leader"), "has 'item-1' at position 1, not 'item-2'"),
        ({"class": Ordered, "partion_epoch": 2}, "Did you mean 'partition_epoch'"),
        ({"class": Ordered, "window": 3}, "does not support window=3"),
        ({"class": Bare, "partition_epoch": 2}, "Bare has no option 'partition_epoch'"),
        ({"class": Items, "sise": 2}, "Did you mean 'size'"),
        ({"class": Short}, "announced 9 sequences, but has none at 7"),
        ({"class": NoSuper}, r"super\(\).__init__"),
        ({"class": "MapDatasetWrapper", "map_dataset": [1]}, "Use a MapDatasetBase"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        indices(spec)


def test_a_subclass_of_the_anything_dataset_has_entries_of_its_own():
    from returnn.datasets.meta import AnythingDataset

    class Constant(AnythingDataset):
        def get_data(self, seq_idx, key):
            return super().get_data(seq_idx, key) + self._data_keys[key]["fill"]

    data_keys = {"data": {"shape": (None, 1), "dim": 1, "dtype": "float32", "fill": 3}}
    spec = meta(STATIC, {"class": Constant, "data_keys": data_keys}, seq_order_control_dataset="leader")
    assert indices(spec) == [3] * len(LENGTHS)
    with pytest.raises(UserError, match="no option 'fill'"):
        AnythingDataset(data_keys=data_keys)
