"""Stopped at any step and resumed on any number of ranks, a pass has each sequence once."""

import json
from collections import Counter
from contextlib import ExitStack, closing
from itertools import islice

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_distribute.helpers import all_tags, distribute, shuffled_lines, write_files
from datasets_meta.helpers import combined, concat, content, multi_proc, names, post, table, unchanged
from datasets_meta.test_exactly_once import WRAPPERS, nest
from returnn_core import UserError, open_dataset
from returnn_core.kit import Batching, Buckets, Chunking, Cursor, Ranks, iter_batches
from returnn_core_training.data_state import ShardedData, dealing, state_of_version_1

PAIRS = Batching(max_seqs=2)
RULES = st.sampled_from(
    [
        PAIRS,
        Batching(batch_size=12),
        Batching(max_seqs=2, shuffle_buffer=3),
        Batching(buckets=Buckets("data", ((3, 3), (99, 2)))),
    ]
)
STOPS = st.lists(st.tuples(st.integers(1, 4), st.integers(0, 6)), min_size=1, max_size=4)


@pytest.fixture(autouse=True, scope="module")
def small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(dealing, "_BLOCK", 3)
        yield


class Run:
    """A training of some ranks in step, which can be stopped and resumed."""

    def __init__(self, spec, last_epoch, rules=PAIRS, seed_by_rank=False):
        self.spec, self.last_epoch, self.rules, self.seed_by_rank = spec, last_epoch, rules, seed_by_rank
        self.number, self.states, self.batches, self.changes = 1, None, [], []

    def open_as(self, ranks):
        shard = {} if ranks.seed_by_rank else {"_num_shards": ranks.size, "_shard_index": ranks.rank}
        return open_dataset(self.spec, name="train", defaults=shard, ranks=ranks)

    def go(self, size, steps=10**9):
        with ExitStack() as stack:
            team = []
            for rank in range(size):
                ranks = Ranks(rank, size, self.seed_by_rank and size > 1)
                data = ShardedData(stack.enter_context(self.open_as(ranks)), ranks, self.open_as)
                team.append(stack.enter_context(closing(data)))
                self.is_exact = not self.states or data.restore(self.states)
            while self.number <= self.last_epoch:
                taken = max(self.train(data, steps) for data in team)
                self.number += taken < steps
                steps -= max(taken, 1)
                if steps <= 0:
                    break
            if team[0].state()["epoch"]:
                self.states = json.loads(json.dumps([data.state() for data in team]))
        return self

    def train(self, data, steps):
        epoch = data.epoch(self.number)
        self.changes += data.changes
        with closing(iter_batches(epoch, self.rules, start=data.cursor, threads=0)) as batches:
            taken = list(islice(batches, steps))
        for batch in taken:
            data.mark(batch)
        self.batches += taken
        return len(taken)

    def finish(self, stops, size):
        for ranks, steps in stops:
            self.go(ranks, steps)
        self.go(size)
        assert self.changes == []
        return sorted(self.tags)

    @property
    def tags(self):
        return [tag for batch in self.batches for tag in batch.tags]


@settings(max_examples=60)
@given(st.data(), st.lists(st.sampled_from(WRAPPERS), max_size=3), st.integers(1, 3), RULES, STOPS, st.integers(1, 4))
def test_over_nestings_of_wrappers(data, wrappers, parts, rules, stops, size):
    spec, tags = nest(data.draw, wrappers, parts)
    assert Run(spec, 2 * parts, rules).finish(stops, size) == sorted(2 * tags)


def streamed(spec):
    return post(spec, map_seq_stream=unchanged)


def several_epochs(spec):
    return {"class": "MultiEpochDataset", "dataset": spec, "multi_epoch": 1}


@settings(max_examples=15)
@given(st.sampled_from([dict, streamed, concat, several_epochs]), st.booleans(), STOPS, st.integers(1, 4))
def test_amid_a_pass_over_files(tmp_path_factory, wrap, by_files, stops, size):
    counts = [3, 5, 1, 4, 2, 6, 3, 3, 2, 4, 1, 5, 2]
    files = write_files(tmp_path_factory.mktemp("files"), counts)
    spec = distribute(files, shuffled_lines, partition_epoch=3, seq_ordering="random", distrib_shard_files=by_files)
    assert Run(wrap(spec), 6, seed_by_rank=by_files).finish(stops, size) == sorted(2 * all_tags(counts))


@settings(max_examples=15)
@given(st.sampled_from([{"partition_epoch": 4}, {"sampling_sizes": {"a": 6, "b": 3}}]), STOPS, st.integers(1, 4))
def test_amid_a_pass_of_a_combined_dataset(options, stops, size):
    spec = combined({"a": table(names(24, "a")), "b": table(names(12, "b"))}, seq_ordering="random", **options)
    assert Run(spec, 4).finish(stops, size) == sorted(names(24, "a") + names(12, "b"))


@pytest.mark.parametrize("options", [{"sampling_sizes": {"a": 5, "b": 2}}, {"weights": {"a": 1, "b": 3}}])
@pytest.mark.parametrize(("before", "after"), [(2, 3), (4, 1)])
def test_a_sampled_mix_has_a_single_processes_epochs_and_leaves_the_old_shards(caplog, options, before, after):
    spec = combined({"a": table(names(23, "a"), seq_ordering="random"), "b": table(names(7, "b"))}, **options)
    run = Run(spec, 3)
    assert run.finish([(before, 1)], after) == Run(spec, 3).finish([], 1)
    assert run.states[0]["division"] is None and not caplog.records


def test_old_shards_that_outlast_their_pass_get_one_warning_on_each_rank(tmp_path, caplog):
    member = distribute(write_files(tmp_path, [4] * 6), shuffled_lines, distrib_shard_files=True)
    spec = combined({"a": member}, sampling_sizes=4, data_map={("a", "data"): "data"})
    run = Run(spec, 4, seed_by_rank=True).go(2, 1).go(3)
    assert run.states[0]["division"] == [2, True]
    assert caplog.text.count("still divided as for an earlier number of ranks (2)") == 3


def test_with_dedicated_workers():
    spec = multi_proc(table(23, seq_ordering="random", partition_epoch=2), sharding_method="dedicated")
    assert Run(spec, 2).finish([(1, 2)], 2) == sorted(names(23))


@settings(max_examples=20)
@given(st.integers(0, 3), STOPS, st.integers(1, 4))
def test_each_chunk_comes_once(shuffle_buffer, stops, size):
    run = Run(table(11), 1, Batching(max_seqs=2, chunking=Chunking(2), shuffle_buffer=shuffle_buffer))
    run.finish(stops, size)
    rows = [row for b in run.batches for row in zip(b.tags, b.data["data"], b.lengths["data"], strict=True)]
    frames = sorted((tag, value) for tag, values, length in rows for value in values[:length])
    assert frames == sorted((tag, value) for tag in names(11) for value in content(tag))


@pytest.mark.parametrize(("before", "after"), [(2, 3), (3, 2), (1, 4), (4, 1)])
def test_no_rank_reads_what_is_done_or_anothers_share_and_shares_are_even(before, after):
    reads = []
    run = Run(table(120, reads=lambda _, tags: reads.extend(tags)), 1).go(before, 5)
    done, shares = set(run.tags), []
    for rank in range(after):
        reads.clear()
        with run.open_as(Ranks(rank, after)) as dataset:
            data = ShardedData(dataset, Ranks(rank, after), run.open_as)
            data.restore(run.states)
            seqs = list(data.epoch(1))
            data.close()
        assert sorted(reads) == sorted(seq.tag for seq in seqs) and not done.intersection(reads)
        assert [seq.complete_frac for seq in seqs] == sorted(seq.complete_frac for seq in seqs)
        shares.append(len(seqs))
    assert sum(shares) == 120 - len(done) and max(shares) - min(shares) <= 2


@pytest.mark.parametrize("rules", [PAIRS, Batching(max_seqs=2, shuffle_buffer=3)])
def test_the_same_ranks_resume_exactly_also_after_a_change(rules):
    def batches(*stops):
        run = Run(table(60, seq_ordering="random"), 2, rules).go(2, 3)
        run.finish(stops, 3)
        return sorted((batch.tags, batch.complete_frac) for batch in run.batches)

    assert batches((3, 2), (3, 1)) == batches()


def test_the_next_epoch_of_a_corpus_is_divided_for_the_new_ranks():
    run = Run(table(40, partition_epoch=2), 1).go(2, 2).go(4)
    assert run.states[0]["division"] == [2, False]
    run.last_epoch = 2
    assert run.go(4).states[0]["division"] is None
    assert sorted(run.tags) == sorted(names(40))


def test_a_rest_that_a_length_filter_empties_is_no_error():
    spec = table(4, rows=[[1], [1], [1], [1] * 9])
    assert Run(spec, 1, Batching(max_seqs=1, max_seq_length=5)).finish([(1, 3)], 2) == names(3)


def test_a_save_with_cursors_alone_resumes_on_other_ranks():
    run = Run(table(12), 1)
    run.states = [state_of_version_1(Ranks(rank, 2), 1, Cursor(2 + rank)) for rank in range(2)]
    assert run.finish([], 3) == sorted(["s2", "s3", "s4", "s5", "s9", "s10", "s11"])


def test_ranks_that_each_read_everything_go_on_in_their_orders():
    run = Run(table(8, seq_ordering="random"), 1, seed_by_rank=True).go(3, 1).go(2)
    assert not run.is_exact and Counter(Counter(run.tags).values()) == {2: 6, 3: 2}


def test_changed_data_is_noticed_within_a_pass_but_not_between_two():
    def changes(last_epoch, steps, size):
        run = Run(table(12, partition_epoch=2), last_epoch).go(2, steps)
        run.spec, run.last_epoch = table(names(12)[::-1], partition_epoch=2), 3
        return set(run.go(size).changes)

    expected = {"'train' has other tags, or stores them in another order"}
    assert changes(1, 1, 2) == changes(1, 1, 3) == changes(1, 99, 2) == changes(1, 99, 3) == expected
    assert changes(2, 99, 2) == set()


def test_the_state_stays_small_and_bad_ones_are_refused():
    run = Run(table(20_000, rows=[[1]] * 20_000), 1, Batching(max_seqs=100, shuffle_buffer=5)).go(2, 52)
    assert len(json.dumps(run.states[0])) < 1000
    for states, message in [(run.states[:1], "2 ranks have saved"), ([run.states[0] | {"version": 2}], "version 2")]:
        run.states = states
        with pytest.raises(UserError, match=message):
            run.go(1)
