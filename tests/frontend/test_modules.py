import copy
import importlib
import pickle
import re
import subprocess
import sys

import pytest
import torch

import returnn_core_frontend as rf
from frontend.helpers import sized
from returnn_core import Dim, UserError
from returnn_core_frontend.bridge import pt_module_to_rf_module, rf_module_to_pt_module
from returnn_core_frontend.encoder.transformer import TransformerEncoder
from support import ROOT

B, F = Dim(3, name="batch"), Dim(4, name="feature")


def test_parameters_follow_what_torch_does_to_them():
    model, x = rf.Sequential(rf.Linear(F, F), rf.BatchNorm(F)), rf.random_normal([B, F], dtype="float64")
    view = model.to_torch_module().double()
    assert {parameter.dtype for parameter in model.parameters()} == {"float64"}
    assert not torch.func.functional_call(view, {"0.weight": torch.zeros(4, 4).double()}, x).raw_tensor.any()
    view.load_state_dict({name: raw + 1 for name, raw in view.state_dict().items()}, assign=True)
    assert model[1].running_variance.raw_tensor.tolist() == [2.0] * 4
    for duplicate in (copy.deepcopy(view), pickle.loads(pickle.dumps(view))):
        own = rf.convert_to_tensor(x.raw_tensor, dims=[B, duplicate.rf_module[0].in_dim])
        torch.testing.assert_close(duplicate(own).raw_tensor, model(x).raw_tensor)
        assert duplicate.float().rf_module[0].weight.dtype != model[0].weight.dtype


def test_torch_modules_and_rf_modules_nest_in_each_other():
    inner = rf.Module()
    inner.plain, inner.wrapped = torch.nn.Linear(2, 2, bias=False), pt_module_to_rf_module(torch.nn.PReLU())
    inner.train = rf.Parameter([F])
    outer = torch.nn.ModuleDict({"inner": rf_module_to_pt_module(inner)}).eval()
    assert list(outer.state_dict()) == ["inner.train", "inner.plain.weight", "inner.wrapped.weight"]
    inner.wrapped.weight.assign(2.0)
    assert outer.state_dict()["inner.wrapped.weight"] == 2 and not inner.plain.training


def test_perturbed_weights_change_only_in_training_and_still_learn():
    rf.set_random_seed(1)
    linear = rf.Linear(F, F)
    weight = linear.weight
    rf.weight_noise(linear, "weight", std=0.1)
    rf.weight_dropout(linear, "weight", drop_prob=0.5)
    assert linear.weight is weight
    rf.init_train_step_run_ctx()
    read = linear.weight.raw_tensor
    read.sum().backward()
    assert set(weight.raw_tensor.grad.flatten().tolist()) == {0, 2}
    assert not (read == 2 * weight.raw_tensor).any()


@pytest.mark.parametrize("broadcast", [False, True])
def test_attention_dropout_shares_its_mask_only_if_asked(broadcast):
    rf.set_random_seed(1)
    rf.init_train_step_run_ctx()
    keys, options = Dim(500), {"att_dropout": 0.5, "att_dropout_broadcast": broadcast}
    out = rf.dot_attention(rf.ones([B, F]), rf.ones([keys, F]), rf.ones([keys]), key_dim=F, axis=keys, **options)
    assert len(set(out.raw_tensor.round(decimals=4).tolist())) == (1 if broadcast else 3)
    assert out.raw_tensor.tolist() == pytest.approx([1] * 3, abs=0.2)


def test_feed_forward_blocks_take_an_int_as_their_dim():
    for cls in (rf.decoder.transformer.FeedForward, rf.decoder.transformer.FeedForwardGated):
        block = cls(4)
        assert block(rf.ones([block.out_dim])).raw_tensor.shape == (4,)


def test_slice_keeps_its_bounds_within_a_static_dim():
    x = rf.range_over_dim(F)
    parts = [rf.slice(x, axis=F, **bounds)[0] for bounds in ({"start": -9}, {"start": 9}, {"start": 1, "end": B})]
    assert [part.raw_tensor.tolist() for part in parts] == [[0, 1, 2, 3], [], [1, 2]]


def test_the_train_flag_can_be_turned_off_for_a_while():
    rf.init_train_step_run_ctx()
    x, context = rf.ones([F]), rf.get_run_ctx()
    with context.train_flag_ctx(False):
        assert rf.dropout(x, 1.0) is x and not context.is_train_flag_enabled(func=rf.dropout)
    assert not rf.dropout(x, 1.0).raw_tensor.any()


def cross_entropy(dims, target):
    return rf.cross_entropy(estimated=rf.zeros(dims), target=target, axis=F, estimated_type="logits")


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: rf.Linear(Dim(4, name="other"), F)(rf.zeros([F])), r"Dim\(feature:4\).*Dim\(other:4\)"),
        (lambda: rf.matmul(rf.zeros([B]), rf.zeros([F]), reduce=F), r"Dim\(batch:3\).*Dim\(feature:4\)"),
        (lambda: rf.build_from_dict({"class": "rf.Lineal"}), "'rf.Lineal' was not found"),
        (lambda: rf.pack_padded(rf.zeros([B]), dims=[B], enforce_sorted=True), "enforce_sorted"),
        (lambda: rf.Embedding(F, F)(rf.zeros([], sparse_dim=B)), r"Dim\(feature:4\).*Dim\(batch:3\)"),
        (lambda: cross_entropy([B, F], rf.zeros([B], sparse_dim=Dim(4, name="other"))), r"feature:4.*other:4"),
        (lambda: cross_entropy([B, F], rf.zeros([Dim(3, name="other")], sparse_dim=F)), r"batch:3.*other:3"),
        (lambda: rf.where(rf.ones([B]) > 0, rf.ones([F]), 0.0), r"batch:3.*feature:4.*allow_broadcast_all_sources"),
        (lambda: rf.where(rf.ones([B]), 1, 0), "not boolean"),
        (lambda: rf.slice(rf.ones([F]), axis=F, start=2, size=3), "3 items from position 2"),
        (lambda: rf.replace_dim(rf.ones([B, F]), in_dim=F, out_dim=sized([5, 1, 1], B)), "has 4 positions.*needs 5"),
        (lambda: rf.top_k(rf.ones([F]), axis=F, k=5), "5 of the 4"),
        (lambda: rf.ctc_greedy_decode(rf.ones([B, F], feature_dim=F), in_spatial_dim=B, blank_index=4), "blank_index"),
        (lambda: rf.window(rf.ones([F]), spatial_dim=F, window_dim=B, pad_value=rf.ones([F])), "pad_value"),
        (lambda: rf.tensor_array.TensorArray(rf.ones([F])).stack(axis=B), "empty TensorArray"),
        (lambda: rf.build_dict("rf.Linear"), "Pass a class"),
    ],
)
def test_mistakes_are_explained(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_every_public_name_is_documented_and_survives_build_dict():
    documented = set(re.findall(r"\w+", (ROOT / "docs" / "frontend.md").read_text()))
    for path in ("", ".audio", ".bridge", ".init", ".nested", ".encoder.conformer", ".decoder.transformer"):
        module = importlib.import_module(rf.__name__ + path)
        assert set(module.__all__) - documented == set()
        for member in (getattr(module, name) for name in module.__all__):
            if not isinstance(member, type):
                assert rf.build_from_dict(rf.build_dict(member)) is member


def test_the_plugin_loads_without_torch():
    code = "import sys, returnn_core_frontend.plugin; assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_a_scale_for_an_embedding_that_is_not_there_gets_a_warning(caplog):
    TransformerEncoder(F, F, num_layers=1, num_heads=2, input_embedding=None)
    assert not caplog.text
    TransformerEncoder(F, F, num_layers=1, num_heads=2, input_embedding=None, input_embedding_scale=3.0)
    assert "input_embedding_scale has no effect" in caplog.text
