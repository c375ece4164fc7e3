"""With the wrappers and workers of the meta plugin, over real HDF files."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_distribute.helpers import distribute, hdf, meta, tags
from returnn_core import open_dataset
from returnn_core.kit import Ranks
from support import CONFORMANCE_FILES

PAIRS = [tuple(str(CONFORMANCE_FILES / f"dist-{kind}{i}.hdf") for kind in ("feat", "align")) for i in range(11)]


def mapped(spec):
    return {"class": "PostprocessingDataset", "dataset": spec, "map_seq": lambda seq, **_: seq}


def streamed(spec):
    return {"class": "PostprocessingDataset", "dataset": spec, "map_seq_stream": lambda seqs, **_: iter(seqs)}


def in_workers(spec, method):
    return {"class": "MultiProcDataset", "dataset": spec, "num_workers": 2, "buffer_size": 4, "sharding_method": method}


def full_epoch(spec, parts, size, by_engine):
    seen = []
    for rank in range(size):
        defaults = {"_num_shards": size, "_shard_index": rank} if by_engine else {}
        with open_dataset(spec, defaults=defaults, ranks=Ranks(rank, size, not by_engine)) as dataset:
            seen += [tag for part in range(parts) for tag in tags(dataset.epoch(parts + part + 1))]
    return sorted(seen)


@pytest.fixture(scope="module")
def corpus():
    with open_dataset({"class": "HDFDataset", "files": [pair[0] for pair in PAIRS]}) as dataset:
        return sorted(dataset.corpus.tags)


@settings(max_examples=12)
@given(
    inner=st.sampled_from([hdf, meta, lambda pairs: streamed(meta(pairs))]),
    outer=st.lists(st.sampled_from([mapped, streamed]), max_size=2),
    parts=st.integers(1, 3),
    size=st.integers(1, 3),
    by_engine=st.booleans(),
)
def test_each_sequence_comes_once_inside_and_around_wrappers(corpus, inner, outer, parts, size, by_engine):
    spec = distribute(PAIRS, inner, partition_epoch=parts, seq_ordering="random", distrib_shard_files=True)
    for wrap in outer:
        spec = wrap(spec)
    assert full_epoch(spec, parts, size, by_engine) == corpus


@pytest.mark.parametrize(("method", "by_engine"), [("dedicated", False), ("dedicated", True), ("seq_order", False)])
def test_each_sequence_comes_once_with_workers_around_it(corpus, method, by_engine):
    spec = distribute(PAIRS, meta, partition_epoch=2, seq_ordering="random", distrib_shard_files=True)
    assert full_epoch(in_workers(spec, method), 2, 2, by_engine) == corpus


def test_workers_that_were_started_in_the_background_outlive_that_thread(corpus):
    spec = distribute(PAIRS, lambda pairs: in_workers(hdf(pairs), "dedicated"), partition_epoch=2)
    assert full_epoch(spec, 2, 1, False) == corpus


def test_the_progress_is_that_of_the_sub_dataset():
    def progress(spec):
        with open_dataset(spec) as dataset:
            epoch = dataset.epoch(1)
            return [epoch.complete_frac(position) for position in range(epoch.size)]

    def get(pairs):
        return in_workers(hdf(pairs), "seq_order")

    own = progress(get(PAIRS[:2]))
    assert own[0] > 1 / len(own)  # Each worker counts its own share.
    assert progress(distribute(PAIRS[:2], get, partition_epoch=1)) == own
