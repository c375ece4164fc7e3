import copy
import gc
import io
import weakref
from contextlib import nullcontext

import pytest
import torch
from torch import nn

import returnn_core_frontend as rf
from engine_torch.helpers import ONE_WEIGHT, run, weights
from returnn_core import Dim, UserError
from returnn_core_engine_torch import (
    Lion,
    convert_parameters_to_buffers,
    debug_inf_nan,
    gradient_checkpoint_scope,
    wrap_user_blacklist_wd_modules,
)


@pytest.mark.parametrize(("decoupled", "decay"), [(False, 0.1 * 0.02), (True, 0.02)])
def test_lion_follows_the_sign_of_momentum_and_gradient(decoupled, decay):
    param = nn.Parameter(torch.ones(2))
    optimizer = copy.deepcopy(Lion([param], 0.1, (0.9, 0.5), weight_decay=0.02, decoupled_weight_decay=decoupled))
    (param,) = optimizer.param_groups[0]["params"]
    for gradient in ([1.0, 1.0], [-4.0, -5.0]):  # 0.9 * 0.5 outweighs 0.1 * 4, but not 0.1 * 5.
        param.grad = torch.tensor(gradient)
        optimizer.step()
    before_second_move = (1 - decay - 0.1) * (1 - decay)
    assert param.tolist() == pytest.approx([before_second_move - 0.1, before_second_move + 0.1])
    assert optimizer.state[param]["exp_avg"].tolist() == [-1.75, -2.25]


def test_a_config_names_lion(error_of):
    run(ONE_WEIGHT, "optimizer, slope = {'class': 'lion'}, lambda: 7.0")
    assert weights("models/epoch.001.pt")["w"] == -4
    assert "betas is (2, 2)" in error_of(
        "optimizer, model = {'class': 'lion', 'betas': (2, 2)}, None; del learning_rate_file"
    )


def test_module_classes_by_name():
    assert wrap_user_blacklist_wd_modules(None) == (nn.LayerNorm, nn.Embedding)
    assert wrap_user_blacklist_wd_modules([nn.GRU, "torch.nn.Linear", "rf.Embedding"]) == (
        nn.GRU,
        nn.Linear,
        rf.Embedding,
    )
    with pytest.raises(UserError, match="Lineer"):
        wrap_user_blacklist_wd_modules(["torch.nn.Lineer"])


@pytest.mark.parametrize("persistent", [False, True])
def test_parameters_become_buffers(persistent):
    model = nn.Sequential(nn.Linear(2, 3))
    values = model[0].weight.tolist()
    with pytest.raises(UserError, match="has no parameter"):
        convert_parameters_to_buffers(model, ["0.weight"], deep=False, persistent=persistent)
    convert_parameters_to_buffers(model, ["0.weight"], persistent=persistent)
    assert [name for name, _ in model.named_parameters()] == ["0.bias"]
    assert model.get_buffer("0.weight").tolist() == values
    assert ("0.weight" in model.state_dict()) == persistent


@pytest.mark.parametrize("persistent", [False, True])
def test_an_rf_module_computes_with_its_converted_parameter(persistent):
    layer = rf.Linear(Dim(2), Dim(3))
    view = layer.to_torch_module()
    convert_parameters_to_buffers(view, ["weight"], persistent=persistent)
    view.to(torch.float64)
    assert [name for name, _ in view.named_parameters()] == ["bias"]
    assert layer.weight.raw_tensor.dtype == torch.float64
    assert layer.weight.raw_tensor.data_ptr() == view.get_buffer("weight").data_ptr()
    layer(rf.zeros([layer.in_dim], dtype="float64")).raw_tensor.sum().backward()
    assert view.get_buffer("weight").grad is None


def noisy_weights(scope, weight, x):
    with scope():
        noisy = nn.functional.dropout(weight + torch.randn_like(weight), 0.5)
    return nn.functional.linear(x, noisy).square().sum(), noisy


def writes_in_and_after_the_scope(scope, weight, x):
    with scope():
        mask = torch.empty(4, 4).bernoulli_(0.5)
        mask[1:, 0] += 2
        scaled = weight * mask
        changed = weight + 1
    changed.t().mul_(3)
    return (x @ scaled.t()[:, 1:]).sin().sum() + (x @ changed).cos().sum(), mask


def deep_with_autocast(scope, weight, x):
    with torch.autocast("cpu"), scope():
        first = x.tanh()
        hidden = first
        for _ in range(300):
            hidden = hidden + (hidden @ weight).tanh() / 100
        return hidden.float().square().sum(), first


@pytest.mark.parametrize("compute", [noisy_weights, writes_in_and_after_the_scope, deep_with_autocast])
def test_the_scope_frees_tensors_and_changes_neither_gradients_nor_draws(compute):
    results = {}
    for scope in (nullcontext, gradient_checkpoint_scope):
        torch.manual_seed(1)
        weight, x = torch.randn(4, 4, requires_grad=True), torch.randn(3, 4, requires_grad=True)
        loss, inner = compute(scope, weight, x)
        memory = weakref.ref(inner.untyped_storage())
        del inner
        gc.collect()
        assert (memory() is None) == (scope is gradient_checkpoint_scope)
        loss.backward()
        results[scope] = [value.tolist() for value in (loss, weight.grad, x.grad, torch.rand(2))]
    assert results[gradient_checkpoint_scope] == results[nullcontext]


def test_the_scope_updates_statistics_once_and_notices_a_changed_input():
    norm, x = nn.BatchNorm1d(2, momentum=0.5), torch.tensor([[1.0, 1.0], [3.0, 3.0]], requires_grad=True)
    with gradient_checkpoint_scope():
        loss = norm(x).square().sum()
    loss.backward()
    assert (norm.running_mean.tolist(), norm.num_batches_tracked) == ([1, 1], 1)

    offset = torch.ones(2)
    with gradient_checkpoint_scope():
        loss = (x + offset).square().sum()
    offset += 1
    with pytest.raises(RuntimeError, match="changed in place"):
        loss.backward()


def test_the_operation_that_yields_nan_is_reported_with_its_line(capsys):
    x = torch.zeros(2, requires_grad=True)

    def loss():
        return (x.sqrt() * 0).sum()

    debug_inf_nan(loss)
    assert "aten.sqrt.default(float32[2])" in capsys.readouterr().out
    report = io.StringIO()
    debug_inf_nan(loss, with_grad=True, report_every_op_call=False, file=report)
    assert report.getvalue().startswith("--> aten.div.Tensor(float32[2], float32[2]) yields nan")

    for stops, count in [(True, 1), (False, 2)]:
        debug_inf_nan(lambda: x.log() + 1, stop_reporting_after_first_inf_nan=stops)
        text = capsys.readouterr().out
        assert text.count("yields inf") == count
        assert "x.log() + 1" in text


def test_an_error_names_the_modules_that_were_running():
    with pytest.raises(RuntimeError) as caught:
        run("get_model = lambda **_: nn.Sequential(nn.Linear(3, 5), nn.Sequential(nn.ReLU(), nn.Linear(6, 4)))")
    stack = "Module call stack:\n(Sequential.forward) (root)\n(Sequential.forward) 1\n(Linear.forward) 1.1"
    assert str(caught.value).endswith(stack)
