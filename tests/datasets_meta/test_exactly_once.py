"""Over a full epoch and all shards, every sequence comes exactly once, however the wrappers are nested."""

from itertools import count

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_meta.helpers import (
    KINDS,
    checked,
    combined,
    concat,
    content,
    meta,
    multi_proc,
    names,
    of_kind,
    post,
    table,
    unchanged,
    variable,
)
from returnn_core import UserError, open_dataset
from returnn_core_datasets_meta import LaplaceOrdering

WRAPPERS = ["meta", "concat", "combined", "map_seq", "map_seq_stream", "variable"]
WITH_WORKERS = ["seq_order", "dedicated", "map_seq workers", "map_seq_stream workers"]
DATA_MAP = {"data": ("a", "data"), "text": ("b", "text")}


def leaf(draw, parts, prefix):
    """A dataset that makes an order, with the tags that it should give in `parts` epochs."""
    tags = names(draw(st.integers(1, 14)), f"{prefix}-")
    order = {"seq_ordering": draw(st.sampled_from(["default", "random", "laplace:.3"])), "partition_epoch": parts}
    order["estimated_num_seqs"] = draw(st.integers(1, 9))
    match draw(st.sampled_from(["plain", "meta", "concat"])):
        case "plain":
            return of_kind(draw(st.sampled_from(KINDS)), tags, **order), tags
        case "meta":
            follower = of_kind(draw(st.sampled_from(KINDS)), ["extra", *tags[::-1]])
            return meta(table(tags), follower, data_map=DATA_MAP, **order), tags
    return concat(table(tags, seq_ordering=order["seq_ordering"]), partition_epoch=parts), tags


def nest(draw, wrappers, parts):
    prefixes = count()
    spec, tags = leaf(draw, parts, next(prefixes))
    for wrapper in wrappers:
        if wrapper in ("concat", "combined"):
            other, more = leaf(draw, parts, next(prefixes))
            mode = draw(st.sampled_from(["default", "interleave", "random_dataset"]))
            spec = concat(spec, other) if wrapper == "concat" else combined({"x": spec, "y": other}, seq_ordering=mode)
            tags = tags + more
        elif wrapper == "meta":
            follower = of_kind(draw(st.sampled_from(KINDS)), tags[::-1])
            spec = meta(spec, follower, data_map=DATA_MAP, seq_order_control_dataset="a")
        elif wrapper == "variable":
            spec = variable(lambda inner=spec, **_: inner)
        elif wrapper in ("seq_order", "dedicated"):
            spec = multi_proc(spec, sharding_method=wrapper)
        else:
            option, _, workers = wrapper.partition(" ")
            callback = unchanged if option == "map_seq" else draw(st.sampled_from([unchanged, LaplaceOrdering(3)]))
            spec = post(spec, **{option: callback}, num_workers=2 * bool(workers))
        spec["estimated_num_seqs"] = len(tags)
    return spec, tags


def check(spec, tags, parts, shards, full_epoch):
    seqs = []
    for shard in range(shards):
        with open_dataset(spec, defaults={"_num_shards": shards, "_shard_index": shard}) as dataset:
            for part in range(1, parts + 1):
                seqs += checked(dataset.epoch((full_epoch - 1) * parts + part))
    assert sorted(seq.tag for seq in seqs) == sorted(tags)
    for seq in seqs:
        assert (seq.data["data"].tolist(), str(seq.data["text"])) == (content(seq.tag).tolist(), seq.tag.upper())


@settings(max_examples=60)
@given(st.data(), st.lists(st.sampled_from(WRAPPERS), max_size=4), *[st.integers(1, 3)] * 3)
def test_in_one_process(data, wrappers, parts, shards, full_epoch):
    check(*nest(data.draw, wrappers, parts), parts, shards, full_epoch)


@pytest.mark.parametrize("workers", WITH_WORKERS)
@settings(max_examples=2)
@given(st.data(), *[st.lists(st.sampled_from(WRAPPERS), min_size=1, max_size=2)] * 2)
def test_with_workers(workers, data, inside, outside):
    shards = 1 if workers.startswith("map_seq") else 2  # Those workers never see a shard, and each start is dear.
    check(*nest(data.draw, [*inside, workers, *outside], 2), parts=2, shards=shards, full_epoch=2)


def test_workers_of_workers():
    spec = multi_proc(multi_proc(table(23, seq_ordering="random"), sharding_method="dedicated"), partition_epoch=2)
    check(spec | {"sharding_method": "dedicated"}, names(23), parts=2, shards=1, full_epoch=1)


def test_long_sequences_are_sharded_by_line(tmp_path):
    (tmp_path / "lines").write_text("s0;s1\ns2\ns3;s0\n")
    (tmp_path / "lengths").write_text("{}")
    files = {"seq_list_file": tmp_path / "lines", "seq_len_file": tmp_path / "lengths"}
    found = []
    for shard in (0, 1):
        spec = {"class": "ConcatSeqsDataset", "dataset": concat(table(4)), "_num_shards": 2, "_shard_index": shard}
        with open_dataset(spec | files) as dataset:
            found.append([seq.tag for seq in dataset.epoch(1)])
    assert found == [["s0;s1", "s2"], ["s3;s0"]]


def test_a_member_that_escapes_the_sharding_is_caught(caplog):
    with open_dataset(table(4)) as unsharded, pytest.raises(UserError, match="not as an open dataset"):
        open_dataset(concat(unsharded, _num_shards=2))
    open_dataset(concat(table(4, _num_shards=3), _num_shards=2)).close()
    assert "reads shard 0 of 3, not its wrapper's shard 0 of 2" in caplog.text
