import os

import pytest

from datasets_meta.helpers import (
    checked,
    meta,
    multi_proc,
    names,
    of_kind,
    opaque,
    plain,
    post,
    seqs_of,
    table,
    tags_of,
    unchanged,
)
from returnn_core import UserError, open_dataset
from returnn_core.kit import Batching, iter_batches


def test_it_keeps_everything_that_its_dataset_can_do():
    inner = meta(table(30, dtype="float32"), table(30, salt=1), seq_ordering="laplace:3")
    options = {"seq_ordering": "reverse", "partition_epoch": 2}  # Only defaults for the dataset inside.
    with open_dataset(multi_proc(inner, **options)) as dataset, open_dataset(options | inner) as direct:
        assert (dataset.streams, dataset.target_keys) == (direct.streams, direct.target_keys)
        assert list(dataset.corpus.tags) == names(30)
        assert dataset.corpus.sort_lengths.tolist() == direct.corpus.sort_lengths.tolist()
        assert dataset.epoch(3).lengths().keys() == {"data", "classes"}
        assert list(map(plain, checked(dataset.epoch(3)))) == list(map(plain, direct.epoch(3)))
        assert [seq.tag for seq in checked(dataset.epoch(1, seq_list=["s4", "s2"]))] == ["s4", "s2"]
        assert list(dataset.epoch(1, seq_order=[])) == []


def test_an_engines_default_order_reaches_the_dataset_inside():
    assert tags_of(multi_proc(table(9), 1), defaults={"seq_ordering": "sorted"}) == tags_of(
        table(9, seq_ordering="sorted")
    )


@pytest.mark.parametrize(("kind", "alone"), [("stream", True), ("stream size corpus indices", False)])
def test_a_stream_keeps_its_order_and_is_divided_if_it_knows_its_indices(kind, alone, caplog):
    inner = of_kind(kind, 41, seq_ordering="random")
    with open_dataset(multi_proc(inner)) as dataset:
        assert list(map(plain, checked(dataset.epoch(2)))) == list(map(plain, seqs_of(inner, 2)))
    assert ("one worker reads it all" in caplog.text) == alone


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_dedicated_workers_interleave_consecutive_parts_of_the_shard(kind):
    spec = multi_proc(of_kind(kind, 11), sharding_method="dedicated", _num_shards=2, _shard_index=1)
    with open_dataset(spec) as dataset:
        assert [seq.tag for seq in checked(dataset.epoch(1))] == ["s6", "s9", "s7", "s10", "s8"]


def test_bad_sequences_are_skipped_by_the_budget_and_the_workers_log_arrives_once(caplog):
    inner = meta(table(9), table(9, bad=["s4"], seq_ordering="reverse"), skip_bad_seqs=1)
    assert tags_of(multi_proc(inner)) == [tag for tag in names(9) if tag != "s4"]
    assert caplog.text.count("s4 is damaged") == caplog.text.count("ignores seq_ordering") == 1


def test_workers_that_disagree_on_the_order_are_caught():
    spec = multi_proc(post(lambda: table(50, seq_ordering="random", fixed_random_seed=os.getpid()), map_seq=unchanged))
    with pytest.raises(UserError, match="disagree on the order of epoch 1"):
        tags_of(spec)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (multi_proc(table(2), 0), "num_workers is 0"),
        (multi_proc(table(2), sharding_method="dedicate"), "Did you mean 'dedicated'"),
        (multi_proc(table(2, tagz=1), 1), "Dataset 'MultiProcDataset.dataset': .*no option 'tagz'"),
        (multi_proc(post(opaque(2), map_seq=unchanged), 1, seq_ordering="random"), "'seq_ordering'"),
        (
            multi_proc(post(table(4, _num_shards=2), map_seq=unchanged), sharding_method="dedicated"),
            "every worker would read the same",
        ),
    ],
)
def test_mistakes_are_refused_on_opening(spec, message):
    with pytest.raises(UserError, match=message):
        open_dataset(spec)


def test_progress_is_that_of_each_worker_as_recorded_from_returnn():
    with open_dataset(multi_proc(table(6))) as dataset:
        batches = iter_batches(dataset.epoch(1), Batching(max_seqs=1))
        assert [batch.complete_frac for batch in batches] == [1 / 3, 1 / 3, 2 / 3, 2 / 3, 1, 1]
