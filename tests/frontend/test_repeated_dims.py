"""A tensor that has one dim twice gives what it would give with two different dims, whatever its order of axes."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import returnn_core_frontend as rf
from frontend.helpers import sized
from returnn_core import Dim, UserError

B, K, V = Dim(2, name="batch"), Dim(2, name="k"), Dim(3, name="vocab")


def vector(dim):
    return rf.range_over_dim(dim, dtype="float32") + 1


def swapped(x):
    return x.copy_transpose([2, 1, 0])


def seeded(make):
    rf.set_random_seed(1)
    return make()


def assigned(x):
    parameter = rf.Parameter(x.dims[::-1])
    parameter.assign(x)
    return parameter


# Each gets the tensor, the name under which its preferred copy is looked up, that copy, and the other.
ANY_DIM = {
    "transposed": lambda x, a, p, q: swapped(x),
    "by dims": lambda x, a, p, q: x.copy_transpose([q, B, p]),
    "compatible": lambda x, a, p, q: x.copy_compatible_to_dims([V, p, q, B], unbroadcast=True),
    "like another": lambda x, a, p, q: vector(p).copy_compatible_to_dims(x.dims, unbroadcast=True),
    "sum with its transpose": lambda x, a, p, q: x + 2 * swapped(x),
    "each copy": lambda x, a, p, q: vector(p) * x + vector(q),
    "wider operand": lambda x, a, p, q: (vector(q) + vector(V) + vector(K)) * x,
    "compare": lambda x, a, p, q: x == swapped(x),
    "where": lambda x, a, p, q: rf.where(vector(p) > 1, swapped(x), -x),
    "maximum": lambda x, a, p, q: rf.maximum(vector(q) - 2, x),
    "dim order": lambda x, a, p, q: rf.combine(x, "*", vector(p), dim_order=[q, p, B]),
    "stack": lambda x, a, p, q: rf.stack([x, swapped(x)], out_dim=K)[0],
    "masked": lambda x, a, p, q: x.copy_masked(7.0) * 1,
    **{
        mode: lambda x, a, p, q, mode=mode: rf.reduce(x, mode=mode, axis=a)
        for mode in ("sum", "max", "mean", "logsumexp", "argmax")
    },
    **{
        f"{mode} of both": lambda x, a, p, q, mode=mode: rf.reduce(x, mode=mode, axis=[q, p])
        for mode in ("sum", "min", "mean", "argmin")
    },
    "softmax": lambda x, a, p, q: rf.softmax(x, axis=a),
    "cumsum": lambda x, a, p, q: rf.cumsum(x, spatial_dim=a),
    "normalize": lambda x, a, p, q: rf.normalize(x, axis=a),
    "top_k": lambda x, a, p, q: rf.top_k(x, axis=a, k_dim=K)[0],
    "sort": lambda x, a, p, q: rf.gather((s := rf.sort(x, axis=a))[0], indices=1, axis=s[2]),
    "matmul": lambda x, a, p, q: rf.matmul(x, vector(a), reduce=a),
    "matmul of both": lambda x, a, p, q: rf.matmul(x, swapped(x) + 1, reduce=[p, q]),
    "matmul beside": lambda x, a, p, q: rf.matmul(x + vector(V), vector(V), reduce=V),
    "gather": lambda x, a, p, q: rf.gather(x, indices=rf.range_over_dim(K), axis=a),
    "gather beside": lambda x, a, p, q: rf.gather(x * vector(V), indices=rf.cast(x > 0, "int32"), axis=V),
    "scatter beside": lambda x, a, p, q: rf.scatter(
        x * vector(V), indices=rf.range_over_dim(V) % 2, indices_dim=V, out_dim=K
    ),
    "slice": lambda x, a, p, q: rf.slice(x, axis=a, size=K)[0],
    "concat beside": lambda x, a, p, q: rf.concat((x * vector(K), K), (swapped(x) * vector(K), K))[0],
    "concat": lambda x, a, p, q: rf.slice((c := rf.concat((x, a), (-swapped(x), a)))[0], axis=c[1], start=1, size=V)[0],
    "pad": lambda x, a, p, q: rf.slice(
        (c := rf.pad(x, axes=[a], padding=[(1, 0)], value=rf.constant(1.0, dims=[])))[0], axis=c[1][0], size=V
    )[0],
    "dropout": lambda x, a, p, q: seeded(lambda: rf.dropout(x, 0.5, axis=a, on_forward=True)),
}
STATIC_ONLY = {
    "merge": lambda x, a, p, q: rf.merge_dims(x, dims=[a, B], out_dim=K * V)[0],
    "merge both": lambda x, a, p, q: rf.merge_dims(x, dims=[q, p], out_dim=V * V)[0],
    "unstack": lambda x, a, p, q: rf.unstack(x, axis=a)[1],
    "reverse": lambda x, a, p, q: rf.reverse_sequence(x, axis=a),
    "shift": lambda x, a, p, q: rf.shift_right(x, axis=a, pad_value=5.0),
    "select": lambda x, a, p, q: rf.masked_select(x, mask=vector(a) > 1, dims=[a], out_dim=K)[0],
    "select both": lambda x, a, p, q: rf.masked_select(x, mask=x < 99, dims=[q, B, p], out_dim=V * K * V)[0],
    "append": lambda x, a, p, q: rf.cum_concat_step(swapped(x), prev_accum=-x * vector(K), axis=K)[0],
    "assign": lambda x, a, p, q: assigned(x),
    "linear": lambda x, a, p, q: seeded(lambda: rf.Linear(a, V)(x)),
    "layer norm": lambda x, a, p, q: rf.LayerNorm(a)(x),
    "pool": lambda x, a, p, q: rf.max_pool1d(x, pool_size=2, strides=1, in_spatial_dim=a, out_spatial_dim=K)[0],
}


def values(result, p, q):
    """In a fixed order of axes, which is found by identity or priority rather than by the code under test."""

    def rank(axis):
        dim = result.dims[axis]
        if dim in (p, q):
            return (0, "") if (dim is p if p != q else dim.match_priority) else (1, "")
        return 2, dim.name

    return result.copy_masked(0).raw_tensor.permute(sorted(range(len(result.dims)), key=rank))


def compare(operation, order, make_dim):
    raw = torch.randn(2, 3, 3, generator=torch.Generator().manual_seed(1)).permute(order)
    plain, first, second = make_dim(), make_dim(), make_dim()
    results = []
    for name, p, q in ((plain, plain.copy(match_priority=1), plain), (first, first, second)):
        x = rf.convert_to_tensor(raw, dims=[(B, p, q)[axis] for axis in order])
        results.append(values(operation(x, name, p, q), p, q))
    torch.testing.assert_close(*results)


@pytest.mark.parametrize("name", [*ANY_DIM, *STATIC_ONLY])
@settings(max_examples=6)
@given(st.permutations(range(3)))
def test_with_a_static_dim(name, order):
    compare({**ANY_DIM, **STATIC_ONLY}[name], order, lambda: Dim(3, name="side"))


@pytest.mark.parametrize("name", ANY_DIM)
@settings(max_examples=6)
@given(st.permutations(range(3)))
def test_with_a_padded_dim(name, order):
    compare(ANY_DIM[name], order, lambda: sized([3, 2], B))


def test_the_weight_of_a_square_linear_is_transposed():
    weight = rf.Linear(V, V).weight
    rows, columns = weight.dims
    for raw in (weight.copy_transpose([1, 0]).raw_tensor, weight.copy_compatible_to_dims_raw((columns, rows))):
        assert torch.equal(raw, weight.raw_tensor.T)


def test_two_copies_of_the_same_priority_are_transposed_by_position_and_refused_by_name():
    x = rf.convert_to_tensor(torch.arange(4).reshape(2, 2), dims=[K, K])
    assert x.copy_transpose([1, 0]).raw_tensor.tolist() == [[0, 2], [1, 3]]
    with pytest.raises(UserError, match="twice"):
        rf.reduce_sum(x, axis=K)


@given(st.integers(0, 4), st.integers(0, 4), st.integers(1, 2))
def test_padding_and_a_valid_window_cancel(left, right, dilation):
    time = sized([5, 3], B)
    padding = [(left * dilation, right * dilation)]
    padded, (dim,) = rf.pad(rf.ones([B, time]), axes=[time], padding=padding, handle_dynamic_dims=True)
    size = left + right + 1
    assert rf.max_pool1d(padded, pool_size=size, strides=1, dilation_rate=dilation, in_spatial_dim=dim)[1] == time
    inner = rf.slice(padded, axis=dim, start=left * dilation, end=-right * dilation or None)
    assert inner[1] == time
