"""How many threads read depends on timing; what they deliver does not."""

import threading
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_core._data import tuning
from returnn_core._data.tuning import paced_map


class Reads:
    """Each read is said to take as many seconds as its item's first number."""

    def __init__(self, patch):
        self.threads, self.rounds = [], []
        real = tuning.ordered_map
        patch.setattr(tuning, "_timed", lambda read, item: (read(item), item[0]))
        patch.setattr(tuning, "ordered_map", lambda f, items, n: self.rounds.append(n) or real(f, items, n))

    def __call__(self, item):
        self.threads.append(threading.current_thread())
        return item

    @property
    def own(self):
        return self.threads.count(threading.main_thread())


@settings(max_examples=40)
@given(st.lists(st.tuples(st.sampled_from([0, 0.001, 0.1]), st.integers(1, 40)), max_size=5), st.integers(0, 3))
def test_results_come_once_and_in_order_whatever_the_reads_take(stretches, threads):
    items = [(seconds, i, j) for i, (seconds, count) in enumerate(stretches) for j in range(count)]
    with pytest.MonkeyPatch.context() as patch:
        reads = Reads(patch)
        assert list(paced_map(reads, items, threads)) == items
    assert len(reads.threads) == len(items)
    assert threads or reads.own == len(items)


def test_quick_reads_use_no_thread_despite_a_hiccup(monkeypatch):
    reads = Reads(monkeypatch)
    list(paced_map(reads, [[0.0001]] * 200 + [[0.02]] + [[0.0001]] * 200, 4))
    assert reads.own == 401


@pytest.mark.parametrize(("seqs", "threads"), [(100, 1), (5, 4)])
def test_only_slow_sequences_get_several_threads(monkeypatch, seqs, threads):
    reads = Reads(monkeypatch)
    list(paced_map(reads, [[0.01] * seqs] * 200, 4))
    assert (reads.rounds, reads.own) == ([threads] * 3, 3)


def test_a_slow_start_does_not_keep_the_threads(monkeypatch):
    reads = Reads(monkeypatch)
    list(paced_map(reads, [[3.0]] + [[0.0001]] * 200, 4))
    assert reads.rounds == [4]
    assert reads.threads[-100:] == [threading.main_thread()] * 100


def test_slow_reads_overlap():
    both = threading.Barrier(2, timeout=120)

    def read(item):
        return both.wait() if item[0] else time.sleep(0.02)

    assert sorted(list(paced_map(read, [[0], [1], [2]], 2))[1:]) == [0, 1]
