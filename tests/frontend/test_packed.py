"""With `packed_tensors` or `rf.pack`, results are those of the padded computation, for less work."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torch.utils.flop_counter import FlopCounterMode

import returnn_core_frontend as rf
from frontend.helpers import MODELS, B, F, M, assert_same, outcome, sized
from frontend.test_masking import OPERATIONS
from frontend.test_masking import F as FEATURES
from returnn_core import Dim, get_global_config


def with_packing(is_on, *arguments):
    get_global_config().set("packed_tensors", is_on)
    return outcome(*arguments)


@pytest.mark.parametrize("name", MODELS)
@pytest.mark.parametrize("lengths", [[7, 1, 4], [5, 5, 5], [210, 0, 120]])  # Long ones attend one by one.
def test_losses_gradients_and_running_statistics_stay(name, lengths):
    torch.testing.assert_close(
        with_packing(True, MODELS[name], lengths), with_packing(False, MODELS[name], lengths), atol=1e-4, rtol=1e-3
    )


@pytest.mark.parametrize("name", MODELS)
def test_the_work_on_padding_is_saved(name):
    work = []
    for is_on in (False, True):
        with FlopCounterMode(display=False) as counter:
            with_packing(is_on, MODELS[name], [40, 10, 10])
        counts = counter.get_flop_counts()["Global"]
        work.append(counts[torch.ops.aten.addmm] + counts[torch.ops.aten.mm])
    assert work[1] < 0.6 * work[0]


@pytest.mark.parametrize("name", OPERATIONS)
@settings(max_examples=3)
@given(st.permutations(range(3)))
def test_any_operation_takes_a_packed_tensor(name, order):
    time = sized([5, 3, 4], B)
    x, results = rf.random_normal([B, time, FEATURES]).copy_transpose(order), []
    for source in (x, rf.pack(x, gap=2, align=4)):
        assert source.dims == x.dims
        rf.set_random_seed(1)
        result = OPERATIONS[name](source, time)
        results.append((result[0] if isinstance(result, tuple) else result).copy_masked(0).raw_tensor)
    torch.testing.assert_close(*results)


def test_frame_wise_operations_keep_it_packed_and_its_axes_in_order():
    time, frames = sized([5, 3, 4], B), Dim(None)
    x, norm, bias = rf.random_normal([time, F, B]), rf.LayerNorm(F), rf.random_normal([F])

    def compute(source):
        return x - rf.gelu(norm(2 / (source * source + 1))) * bias

    result = compute(rf.pack(x, out_dim=frames))
    assert (rf.is_packed(result), result.dims, result.dtype, frames.get_dim_value()) == (True, x.dims, "float32", 12)
    assert_same(result, compute(x))
    assert_same(rf.pack(x) + rf.range_over_dim(time), x + rf.range_over_dim(time))


def test_reading_and_writing_the_raw_tensor_loses_neither_values_nor_gradients():
    weight, time = rf.Parameter([F], initial=1.0), sized([2, 1, 1], B)
    x = rf.pack(rf.ones([B, time, F])) * weight
    with torch.no_grad():
        assert x.raw_tensor[:, :, 0].tolist() == [[1, 1], [1, 0], [1, 0]] and not rf.is_packed(x)
    x.raw_tensor[0] *= 3
    rf.reduce_sum(x * 2, axis=x.dims).raw_tensor.backward()
    assert weight.raw_tensor.grad.tolist() == [16] * 4


def test_a_dim_that_gets_other_sizes_is_packed_anew():
    time = Dim(None)
    for lengths in ([3, 1, 1], [1, 2, 3]):
        time.dyn_size_ext = sized(lengths, B).dyn_size_ext
        assert rf.pack(rf.ones([B, time])).raw_tensor.sum(1).tolist() == lengths


def test_attending_one_by_one_keeps_the_order_of_the_axes_and_the_feature_dim():
    attention = rf.RelPosSelfAttention(F, None, key_dim_total=F, value_dim_total=M, num_heads=2)
    time = sized([90, 50, 70], B)
    x = rf.random_normal([B, time, F])
    result, padded = attention(rf.pack(x), axis=time), attention(x, axis=time)
    assert (rf.is_packed(result), result.dims, result.feature_dim) == (True, (B, M, time), M)
    assert_same(result, padded)
