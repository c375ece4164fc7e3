"""What subclasses of Wrapper and RecordDataset get by default."""

import numpy as np
import pytest

from datasets_meta.helpers import checked, checked_tags, meta, names, of_kind, table, tags_of
from returnn_core import BadSequenceError, Seq, Stream, UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_datasets_meta import RecordDataset, Wrapper


class Redrawn(Wrapper):
    def __init__(self, options, *, dataset, step=1):
        super().__init__(options, dataset)
        self.step = step

    def transform(self, epoch):
        if self.step != 1:
            epoch = epoch.take(np.arange(epoch.size)[:: self.step])
        return epoch.map(self.redraw, keeps_lengths=True)

    def redraw(self, seq, rng):
        seq.data["data"] = rng.randint(100, size=len(seq.data["data"]), dtype=np.int32)
        return seq


def redrawn(dataset, **options):
    return {"class": Redrawn, "dataset": dataset, **options}


class Numbers(RecordDataset):
    def __init__(self, options, *, decoded=None, bad=None):
        super().__init__(options)
        self.streams, self.decoded, self.bad = {"data": Stream("float64")}, decoded, bad

    def records(self):
        return range(11)

    def decode(self, record, rng):
        if self.decoded is not None:
            self.decoded.append(record)
        if record == self.bad:
            raise BadSequenceError(f"{record} is damaged.")
        return Seq(f"s{record}", {"data": rng.rand(2)})


@pytest.mark.parametrize("spec", [redrawn(table(9)), redrawn(redrawn(of_kind("stream", 9))), {"class": Numbers}])
def test_they_keep_the_contract(spec):
    check_dataset(spec)


def test_a_wrappers_common_options_reach_its_member():
    options = {"seq_ordering": "random", "partition_epoch": 2, "_num_shards": 2, "_shard_index": 1}
    assert checked_tags(redrawn(redrawn(table(20)), **options), 2) == tags_of(table(20, **options), 2)
    assert tags_of(redrawn(table(3, bad=["s1"]), skip_bad_seqs=1)) == ["s0", "s2"]
    assert tags_of(redrawn(table(3)), defaults={"seq_ordering": "reverse"}) == names(3)[::-1]
    with pytest.raises(UserError, match="has its own seq_ordering"):
        open_dataset(redrawn(table(3, seq_ordering="sorted"), seq_ordering="random"))


def test_a_wrapper_follows_an_order_unless_it_changes_it():
    with open_dataset(meta(table(4), redrawn(table(names(4)[::-1])))) as dataset:
        assert [str(seq.data["text"]) for seq in checked(dataset.epoch(1))] == names(4, "S")
        assert dataset.epoch(1).lengths().keys() == {"data", "classes"}
    with pytest.raises(UserError, match="Redrawn drops or reorders"):
        tags_of(meta(table(4), redrawn(table(4), step=-1)))


def test_only_wanted_records_are_decoded():
    decoded = []
    spec = {"class": Numbers, "decoded": decoded, "bad": 7, "skip_bad_seqs": 1, "_num_shards": 2, "_shard_index": 1}
    with open_dataset(spec) as dataset:
        assert [(at, seq.tag) for at, seq in dataset.epoch(1).numbered(2)] == [(2, "s5"), (4, "s9")]
    assert sorted(decoded) == [5, 7, 9]
    with pytest.raises(UserError, match="does not support the option 'seq_ordering'"):
        open_dataset({"class": Numbers, "seq_ordering": "random"})
