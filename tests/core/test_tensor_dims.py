import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from returnn_core import Dim, Tensor, UserError, batch_dim, single_step_dim

LIBRARIES = pytest.mark.parametrize("array", [np.array, torch.tensor])
BATCH = Dim(2, name="batch")


def sizes(values, array=np.array):
    return Tensor("sizes", [BATCH], "int64", raw_tensor=array(values))


def test_dims_compare_by_identity_and_expressions_by_form():
    d, e = Dim(6), Dim(4)
    assert Dim(3) != Dim(3)
    assert d + 1 == d + 1 != 1 + d
    assert 2 * d == d + d != d * 2
    assert (d * 2) // 2 == (2 * d).div_left(2) == (d + e) - e == (e + d).sub_left(e) == (d * e) // e == d
    assert (d * e) * 2 == d * (e * 2)
    assert ((d + e) * 2) // 2 == d + e


def test_serializers_can_read_how_a_dim_was_derived():
    d = Dim(6, name="d")
    operation = (d + 1).derived_from_op
    assert (operation.kind, operation.inputs[0], d.derived_from_op) == ("add", d, None)
    assert operation.inputs[1].derived_from_op.attribs == {"value": 1}


STEPS = {
    "add": (lambda d, n: d + n, lambda s, n: s + n),
    "add left": (lambda d, n: n + d, lambda s, n: s + n),
    "multiply": (lambda d, n: d * n, lambda s, n: s * n),
    "multiply left": (lambda d, n: n * d, lambda s, n: s * n),
    "floor": (lambda d, n: d // n, lambda s, n: s // n),
    "ceil": (Dim.ceildiv_right, lambda s, n: -(-s // n)),
    "subtract": (lambda d, n: d - n, lambda s, n: s - n),
}


@given(st.lists(st.tuples(st.sampled_from(sorted(STEPS)), st.integers(1, 4)), max_size=5), st.integers(5000, 5020))
def test_simplified_expressions_keep_their_sizes(steps, size):
    static, dynamic, expected = Dim(size), Dim(sizes([size, size + 7])), np.array([size, size + 7])
    for name, number in steps:
        on_dim, on_sizes = STEPS[name]
        static, dynamic, expected = on_dim(static, number), on_dim(dynamic, number), on_sizes(expected, number)
    assert (static.dimension, dynamic.dyn_size.tolist()) == (expected[0], expected.tolist())


@LIBRARIES
def test_derived_sizes_and_masks_follow_every_change_of_their_inputs(array):
    time = Dim(sizes([3, 1], array))
    derived = (time + 1).ceildiv_right(2)

    def seen():
        return derived.dyn_size.tolist(), derived.get_dim_value(), derived.get_mask().raw_tensor.sum(1).tolist()

    assert seen() == ([2, 1], 2, [2, 1])
    time.dyn_size_ext = sizes([1, 5], array)
    assert seen() == ([1, 3], 3, [1, 3])
    time.dyn_size_ext.raw_tensor = array([7, 1])
    assert seen() == ([4, 1], 4, [4, 1])
    time.dyn_size_ext.raw_tensor += 2
    assert seen() == ([5, 2], 5, [5, 2])
    time.reset_sizes()
    assert time.dyn_size_ext.dims == (BATCH,)
    with pytest.raises(UserError, match="has no sizes yet"):
        derived.get_dim_value()


def test_sizes_stop_at_zero():
    assert ((Dim(sizes([3, 1])) - 2) + 1).dyn_size.tolist() == [2, 1]


def test_growing_by_one_builds_no_chain_and_keeps_nothing_alive():
    dim = start = Dim(sizes([3, 1]))
    for _ in range(3000):
        dim += 1
    assert dim.dyn_size.tolist() == [3003, 3001]
    reference = weakref.ref(start)
    del dim, start
    gc.collect()
    assert reference() is None


def test_pickles_keep_singletons_and_the_relations_between_dims():
    d = Dim(sizes([3, 1]), name="time")
    batch, step, own, derived, alias = pickle.loads(pickle.dumps((batch_dim, single_step_dim, d, 2 * d + 1, d.copy())))
    assert batch is batch_dim and step is single_step_dim
    assert d != own == alias and derived == 2 * own + 1
    assert derived.dyn_size.tolist() == [7, 3]
    assert copy.deepcopy(d) is d


def test_dims_declared_the_same_are_equal_and_share_their_sizes():
    a, b = Dim(sizes([3, 1])), Dim(None)
    a.declare_same_as(b)
    assert a == b and b in {a} and a + 1 == b + 1
    assert b.dyn_size.tolist() == [3, 1]
    assert a.copy(same_as_self=False) != a
    with pytest.raises(UserError, match="differ in size"):
        Dim(2).declare_same_as(Dim(3))


TERMS = st.lists(st.tuples(st.booleans(), st.sampled_from([1, 2, 3, "a", "b", "2a", "a+b"])), max_size=5)


@given(TERMS, st.data())
def test_what_was_added_to_either_end_can_be_taken_off_again(additions, data):
    a, b, start = Dim(sizes([4, 1]), name="a"), Dim(3, name="b"), Dim(sizes([2, 0]), name="start")
    named = {"a": a, "b": b, "2a": 2 * a, "a+b": a + b}
    ends, dim = {True: [], False: []}, start
    for is_left, name in additions:
        ends[is_left].append(term := named.get(name, name))
        dim = term + dim if is_left else dim + term
    while sides := [is_left for is_left, terms in ends.items() if terms]:  # The two ends may take turns in any way.
        is_left = data.draw(st.sampled_from(sides))
        term = ends[is_left].pop()
        dim = dim.sub_left(term) if is_left else dim - term
    assert dim == start


@given(st.lists(st.tuples(st.booleans(), st.integers(-3, 3)), max_size=5))
def test_gathering_numbers_keeps_the_sizes_of_long_enough_sequences(additions):
    dim = Dim(sizes([20, 15]))
    for is_left, number in additions:
        dim = number + dim if is_left else dim + number
    total = sum(number for _, number in additions)
    assert dim.dyn_size.tolist() == [20 + total, 15 + total]


def test_a_difference_is_a_sum_with_a_negative_dim():
    a, b = Dim(sizes([3, 1]), name="a"), Dim(sizes([1, 2]), name="b")
    negative = -a
    assert negative == -1 * a and -negative == a == a + b + -b
    assert ((a - b).derived_from_op.inputs, (a - b).name) == ([a, -1 * b], "a+(-1*b)")
    assert ((a - b).dyn_size.tolist(), (a - a).dimension) == ([2, 0], 0)
