"""Data on a GPU, and sizes on the CPU. Without a GPU, tests/pretend_cuda runs these on its stand-in."""

import re

import pytest
import torch

import returnn_core_frontend as rf
from frontend.helpers import assert_same, sized
from frontend.reference_cases import CASES, VERSIONS, Cases, differences
from frontend.test_reference import RECORDED
from returnn_core import Dim, get_global_config, single_step_dim

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")]

B, F = Dim(2, name="batch"), Dim(4, name="feature")
DRAWS_OR_AUTOCAST = re.compile(r"rf\.(random|dropout)|amp\(")  # A GPU has its own generator and rules.


@pytest.mark.parametrize("expression", CASES, ids=lambda expression: expression[:60])
def test_it_gives_what_returnn_gave_on_the_cpu(expression, members_of_the_alias):
    cases = Cases("returnn_core_frontend", "returnn_core_frontend.bridge", single_step_dim, device="cuda")
    get_global_config().set("behavior_version", VERSIONS[-1])
    result = cases.evaluate(expression)
    if not DRAWS_OR_AUTOCAST.search(expression):
        assert list(differences(result, RECORDED[expression][max(RECORDED[expression], key=int)]))[:5] == []


def scalar(value):
    return rf.constant(value, dims=[], device="cpu")


def lengths(time):
    return rf.cast(time.get_size_tensor(), "float32")


def trained(module, *args, **kwargs):
    """A module that is built on the CPU, as the engine does it."""
    with rf.set_default_device_ctx("cpu"):
        module = module()
    return module.to(device=args[0].device)(*args, **kwargs)


def packed(x, time):
    get_global_config().set("packed_tensors", True)
    return trained(lambda: rf.encoder.conformer.ConformerEncoderLayer(F, dropout=0, att_dropout=0), x, spatial_dim=time)


def convolved(x, time):
    height, channels = Dim(2), Dim(1)
    x = rf.expand_dims(x, [height, channels])
    x, dims = trained(lambda: rf.Conv3d(channels, Dim(2), 3, padding="same"), x, in_spatial_dims=[time, F, height])
    x, dims = rf.max_pool(x, pool_size=2, padding="same", in_spatial_dims=dims)
    return rf.reduce_sum(x, axis=x.remaining_dims(B))


def filtered(x, time):
    width = Dim(3)
    options = {"in_dim": F, "out_dim": F, "filter_size": [width], "groups": 4, "padding": "same"}
    return rf.conv(x, in_spatial_dims=[time], filter=rf.ones([F, Dim(1), width]), **options)[0]


def distance(x, time):
    labels = rf.reduce_argmax(x, axis=F)
    return rf.edit_distance(labels, time, rf.reverse_sequence(labels, axis=time), time)


def masked_share(x, time):
    """The device draws its own spans, so only what holds for any draw is compared."""
    spans = {"min_num": 1, "max_num": time.get_size_tensor(), "max_dims": 1}
    masked = rf.audio.random_mask(rf.ones_like(x), mask_axis=F, broadcast_axis=time, **spans)
    return rf.reduce_min(masked, axis=[time, F])


UNARY = (rf.ceil, rf.cos, rf.expm1, rf.floor, rf.identity, rf.neg, rf.reciprocal, rf.selu, rf.silu)

WITH_OPERANDS_ON_THE_CPU = {
    "unary": lambda x, t: sum(function(x) for function in UNARY),
    "infinite": lambda x, t: rf.is_infinite(x / 0) & rf.is_neg_infinite(x / 0),
    "compare": lambda x, t: rf.compare(x, "<", scalar(0.5)),
    "binary": lambda x, t: rf.squared_difference(x, scalar(1.0)) + rf.ceil_divide(x, scalar(2.0)),
    "pack": lambda x, t: rf.relu(rf.pack(x)) * scalar(2.0),
    "three axes": convolved,
    "conv": filtered,
    "edit_distance": distance,
    "random_mask": masked_share,
    "schedule": lambda x, t: x * rf.PiecewiseLinearStepwiseScheduler({-1: 1.0, 3: 2.0}).to(device=x.device)(),
    "mask": lambda x, t: rf.where(t.get_mask(), x, -1e30),
    "mask as an operand": lambda x, t: rf.cast((x > 0) & t.get_mask(), "float32"),
    "where": lambda x, t: rf.where(x > 0, lengths(t), scalar(2.0)),
    "condition": lambda x, t: rf.where(t.get_size_tensor() > 2, x, 0.0),
    "clip": lambda x, t: rf.clip_by_value(x, scalar(-0.5), lengths(t) / 4),
    "maximum": lambda x, t: rf.maximum(scalar(0.1), x),
    "lerp": lambda x, t: rf.lerp(x, -x, 1 / lengths(t)),
    "copy_masked": lambda x, t: rf.reduce_sum(x.copy_masked(lengths(t)), axis=t, use_mask=False),
    "log_add_exp": lambda x, t: rf.log_add_exp(x, 0.0) + rf.log_add_exp(scalar(1.0), x),
    "logical": lambda x, t: rf.cast(rf.logical_and(x > 0, True) | rf.logical_or(scalar(False), x > 1), "float32"),
    "scalar first": lambda x, t: scalar(2.0) * x - scalar(1.0),
    "gather": lambda x, t: rf.gather(x, indices=t.get_size_tensor() - 1, axis=t),
    "fill": lambda x, t: x + rf.full(dims=x.dims, fill_value=lengths(t)),
    "pad": lambda x, t: rf.reduce_sum((p := rf.pad(x, axes=[t], padding=[(1, 1)], value=scalar(2.0)))[0], axis=p[1]),
    "smoothing": lambda x, t: rf.label_smoothed_log_prob_gradient(x, 0.1, axis=F, exclude_labels=[0]),
    "packed": packed,
}


@pytest.mark.parametrize("name", WITH_OPERANDS_ON_THE_CPU)
def test_sizes_and_scalars_may_stay_on_the_cpu(name):
    time, results = sized([3, 2], B), []
    for device in ("cpu", "cuda"):
        rf.set_default_device(device)
        rf.init_train_step_run_ctx()
        rf.set_random_seed(1)
        x = rf.convert_to_tensor(torch.randn(2, 3, 4).to(device), dims=[B, time, F])
        results.append(WITH_OPERANDS_ON_THE_CPU[name](x, time))
    assert results[1].device == "cuda:0"
    assert_same(rf.copy_to_device(results[1], "cpu"), results[0])


def test_training_under_float16_autocast_reaches_every_parameter():
    rf.set_default_device("cuda")
    rf.init_train_step_run_ctx(step=5000)
    time, layer = sized([30, 20], B), rf.build_dict(rf.encoder.e_branchformer.EBranchformerLayer, num_heads=2)
    encoder = rf.encoder.conformer.ConformerEncoder(F, 8, num_layers=1, input_layer=None, encoder_layer=layer)
    lstm = rf.ZoneoutLSTM(encoder.out_dim, F, zoneout_factor_cell=0.1)
    rf.weight_noise(rf.weight_dropout(lstm, "ff_weight", drop_prob=0.1), "rec_weight", std=0.1)
    with torch.autocast("cuda"):
        x = rf.audio.specaugment(rf.random_normal([B, time, F]), spatial_dim=time, feature_dim=F)
        x, _ = encoder(x, in_spatial_dim=time)
        x, _ = lstm(x, spatial_dim=time, state=lstm.default_initial_state(batch_dims=[B]))
        x.mark_as_loss("loss")
    rf.get_run_ctx().total_loss().raw_tensor.backward()
    assert all(parameter.raw_tensor.grad.is_cuda for parameter in rf.ModuleList(encoder, lstm).parameters())
