"""`take` and `map`, shares of batches, and what a dataset class gets from the core."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from core.helpers import Bare, Measured, dataset
from returnn_core import BadSequenceError, Config, Dataset, Seq, Stream, UserError, open_dataset
from returnn_core.kit import (
    Batching,
    Chunking,
    Epoch,
    IndexedEpoch,
    StreamEpoch,
    global_config_ctx,
    iter_batches,
    ordered_map,
)

both_kinds = pytest.mark.parametrize("is_stream", [False, True], ids=["indexed", "stream"])


def epoch_of(lengths, is_stream, **options):
    epoch = dataset(lengths, **options).epoch(1)
    return StreamEpoch(epoch.dataset, 1, epoch.numbered) if is_stream else epoch


def tags(seqs):
    return [seq.tag for seq in seqs]


def drawing(seq, rng):
    seq.data["data"] = np.append(seq.data["data"], rng.randint(2**30))
    return seq


@both_kinds
@given(st.lists(st.integers(0, 7), max_size=12), st.integers(0, 12))
def test_take_gives_those_positions_from_any_start(is_stream, positions, start):
    taken = epoch_of(range(8), is_stream).take(positions)
    assert isinstance(taken, IndexedEpoch) != is_stream and taken.size == len(positions)
    assert [(at, seq.tag) for at, seq in taken.numbered(start)] == list(enumerate(f"seq-{p}" for p in positions))[
        start:
    ]


def test_take_and_map_keep_planning_and_jumps():
    whole = epoch_of(range(8), False)
    epoch = whole.take([7, 5, 1]).map(lambda seq, rng: seq, keeps_lengths=True)
    assert epoch.lengths()["data"].tolist() == epoch.indices.tolist() == [7, 5, 1]
    assert whole.map(drawing).lengths() == {}
    assert tags(seq for _, seq in epoch.numbered(2)) == ["seq-1"] and whole.dataset.source.reads == [1]


@both_kinds
def test_map_draws_anew_for_each_repeat_and_each_map_but_not_for_threads_or_resuming(is_stream):
    epoch = epoch_of([0] * 20, is_stream, repeat_epoch=2).map(drawing).map(drawing)
    draws = [seq.data["data"].tolist() for _, seq in epoch.numbered(threads=0)]
    assert len(np.unique(draws)) == 80
    assert [seq.data["data"].tolist() for _, seq in epoch.numbered(13, threads=3)] == draws[13:]


@both_kinds
def test_a_map_that_fails_spends_the_skip_budget(is_stream):
    def picky(seq, rng):
        if seq.tag == "seq-1":
            raise BadSequenceError("Too quiet.")
        return seq

    assert tags(epoch_of([1] * 3, is_stream, skip_bad_seqs=1).map(picky)) == ["seq-0", "seq-2"]
    with pytest.raises(UserError, match=r"Too quiet.*now 0"):
        list(epoch_of([1] * 3, is_stream).map(picky))


def test_an_error_of_the_items_comes_after_the_results_before_it():
    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(ordered_map(abs, (6 // n for n in (3, 2, 0)), 4))
    assert got == [2, 3]


RULES = st.builds(Batching, batch_size=st.just(6), shuffle_buffer=st.integers(0, 3), drop_last_batch=st.booleans())


@pytest.mark.parametrize("cls", [Measured, Bare], ids=["planned", "streamed"])
@given(st.lists(st.integers(1, 5), min_size=1, max_size=14), RULES, st.integers(1, 3), st.integers(1, 3))
def test_shares_resume_on_their_own_batches_and_rounds_on_any_number_of_ranks(cls, lengths, rules, size, other):
    epoch = dataset(lengths, cls).epoch(1)

    def batches(**how):
        return [batch.tags for batch in iter_batches(epoch, rules, threads=0, **how)]

    whole, ends = batches(), []
    for rank in range(size):
        in_step = list(iter_batches(epoch, rules, share=(rank, size), threads=0, in_step=True))
        ends.append([batch.end for batch in in_step])
        own = list(iter_batches(epoch, rules, share=(rank, size), threads=0))
        assert [batch.tags for batch in in_step if batch.tags] == [batch.tags for batch in own]
        assert [batch.tags for batch in own] == whole[rank::size]
        for done, batch in enumerate(own, 1):
            assert batch.tags == [f"seq-{position}" for position in batch.positions]
            assert batches(share=(rank, size), start=batch.end) == whole[rank::size][done:]
    assert ends == [ends[0]] * size
    for done, end in enumerate(ends[0], 1):
        rest = [batch for rank in range(other) for batch in batches(share=(rank, other), start=end)]
        assert sorted(rest) == sorted(whole[done * size :])


def test_a_planned_share_reads_no_other_even_to_drop_the_last_batch():
    opened = dataset([1] * 7)
    list(iter_batches(opened.epoch(1), Batching(max_seqs=1, drop_last_batch=True), share=(0, 2)))
    assert opened.source.reads == [0, 2, 4]


def test_random_chunk_starts_are_one_draw_for_all_keys_and_resume():
    class Ramps(Bare):
        def arrays(self, i):
            return {"data": np.arange(40), "classes": np.arange(20), "raw": np.array("")}

    chunking = Chunking({"data": 20, "classes": 10}, None, {"data": 20, "classes": 10})
    config = {"batch_size": None, "max_seqs": 1, "random_chunk_start": True}
    assert Batching.from_config(Config(config), train=True).random_chunk_start
    rules = Batching(max_seqs=1, chunking=Chunking({"data": 20}), random_chunk_start=True)
    opened = dataset([0] * 30, Ramps)

    def starts(number, **how):
        return [int(batch.data["data"][0, 0]) for batch in iter_batches(opened.epoch(number), rules, **how)]

    first = starts(1)
    assert first[1::2] == [start + 20 for start in first[::2]] and len(set(first[::2])) > 8 and first != starts(2)
    assert starts(1, start=next(iter_batches(opened.epoch(1), rules)).end) == first[1:]
    (chunk,) = chunking.split(Seq("", Ramps([]).arrays(0)), ["data", "classes"], 0.37)
    assert (chunk.data["data"][0], chunk.data["classes"][0]) == (7, 3)


def test_all_faults_of_the_batching_keys_come_at_once():
    with pytest.raises(UserError) as error:
        Batching.from_config(Config({"batch_size": -5, "max_seqs": 0, "chunking": "a"}), train=True)
    assert len(error.value.parts) == 3


class Sequential(Dataset):
    def __init__(self, options, divides=False):
        super().__init__(options)
        self.streams, self.divides = {"data": Stream("int32")}, divides

    def plan(self, number):
        return Pass(self, number)


class Pass(Epoch):
    def stream(self):
        options = self.dataset.options
        options.seed(self.number)
        indices = range(options.shard_index, 4, options.num_shards) if self.dataset.divides else range(4)
        yield from (Seq(str(i), {"data": np.zeros(1, "int32")}) for i in indices)


@pytest.mark.parametrize("option", [{"seq_ordering": "random"}, {"partition_epoch": 4}, {"_num_shards": 2}])
def test_an_option_that_a_class_never_looks_at_is_refused(option):
    with pytest.raises(UserError, match=f"Sequential ignores the option '{next(iter(option))}'"):
        open_dataset({"class": Sequential, **option})


def test_looking_while_reading_counts_and_only_the_shard_binds_as_a_default():
    shard = {"_num_shards": 2, "_shard_index": 1}
    opened = open_dataset({"class": Sequential, "divides": True}, defaults=shard | {"seq_ordering": "sorted"})
    assert tags(opened.epoch(1)) == ["1", "3"]
    with pytest.raises(UserError, match="All shards would be the same"):
        open_dataset({"class": Sequential}, defaults=shard)


def test_a_source_gets_the_common_options_that_it_names():
    def source(name="english", context_window=None, partition_epoch=1):
        return Measured([1], [f"{name} {context_window}"])

    assert tags(open_dataset({"class": source, "name": "german", "context_window": 3}).epoch(1)) == ["german 3"]
    assert tags(open_dataset({"class": source}, name="train").epoch(1)) == ["english None"]
    with pytest.raises(UserError, match="takes 'partition_epoch', which the core applies"):
        open_dataset({"class": source, "partition_epoch": 2})


@pytest.mark.parametrize("name", ["tags", "keep", "lengths"])
def test_an_attribute_with_the_name_of_an_optional_method_is_named(name):
    source = Bare([1])
    setattr(source, name, [1])
    with pytest.raises(UserError, match=f"Bare has the attribute '{name}'"):
        list(iter_batches(open_dataset(source).epoch(1), Batching()))


def test_an_ordering_function_without_kwargs_gets_a_clear_error():
    with pytest.raises(UserError, match=r"seq_ordering\(\*, epoch, \*\*kwargs\)"):
        dataset([1], seq_ordering=lambda epoch: "random")


def test_settings_are_taken_on_opening_and_handed_to_later_members():
    with global_config_ctx(Config({"dataset_random_seed_offset": 5, "num_data_threads": 7, "skip_bad_seqs": 2})):
        opened = dataset([1])
    with global_config_ctx(Config({"dataset_random_seed_offset": 9, "num_data_threads": 1})):
        for each in (opened, opened.open_member(Bare([1]), "late")):
            assert (each.options.seed(1), each.epoch(1).threads(None), each.skip_bad_seqs) == (6, 7, 2)
