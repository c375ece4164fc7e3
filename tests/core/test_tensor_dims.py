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
