"""rf modules and parameters as plain attributes of torch modules."""

import copy

import pytest
import torch

import returnn_core_frontend as rf
from engine_torch.helpers import run, same_weights, weights
from returnn_core import Dim, UserError
from returnn_core_frontend.bridge import register_rf_members

F = Dim(4, name="feature")
MIXED = """
import returnn_core_frontend as rf

behavior_version = 29
features, hidden = Dim(3), Dim(5)
extern_data["data"] = {"dim_tags": [batch_dim, Dim(None), features]}
optimizer = {"class": "adamw", "weight_decay": 0.1}


class Mixed(nn.Module):
    def __init__(self, **_):
        super().__init__()
        self.front = rf.Sequential(rf.Linear(features, hidden), rf.BatchNorm(hidden))
        self.scale = rf.Parameter([hidden], initial=1.0)
        self.out = nn.Linear(5, 4)


def train_step(*, model, extern_data, **_):
    x = model.front(extern_data["data"]) * model.scale
    get_run_ctx().mark_as_loss(model.out(x.raw_tensor).square().mean(), "square")


get_model = Mixed
"""


def test_the_engine_trains_saves_and_resumes_them(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run(MIXED)
    first, unbroken = weights("models/epoch.001.pt"), weights()
    assert {"front.0.weight", "front.1.running_mean", "scale", "out.bias"} <= unbroken.keys()
    assert not any(torch.equal(first[key], unbroken[key]) for key in ("front.0.weight", "front.1.gamma", "scale"))
    for path in tmp_path.glob("models/epoch.002*"):
        path.unlink()
    run(MIXED)
    assert same_weights(weights(), unbroken)


def test_they_nest_to_any_depth_and_follow_moves_and_copies():
    outer, middle, inner = torch.nn.Module(), rf.Module(), torch.nn.Module()
    outer.middle, middle.inner, inner.norm = middle, inner, rf.LayerNorm(F)
    inner.count = rf.Parameter([], auxiliary=True)
    register_rf_members(outer)
    assert list(outer.state_dict()) == ["middle.inner.count", "middle.inner.norm.scale", "middle.inner.norm.bias"]
    assert outer.get_parameter("middle.inner.norm.scale") is inner.norm.scale.raw_tensor
    inner.count.assign(3)
    duplicate = copy.deepcopy(outer).double()
    copied = duplicate.middle.inner
    copied.count.assign_add(1)
    assert (copied.norm.scale.dtype, inner.norm.scale.dtype) == ("float64", "float32")
    assert [model.state_dict()["middle.inner.count"] for model in (outer, duplicate)] == [3, 4]


def test_a_module_that_is_registered_through_the_bridge_keeps_its_one_name():
    model = torch.nn.Module()
    model.plain = rf.Linear(F, F, with_bias=False)
    model.wrapped, model.weight = model.plain.to_torch_module(), model.plain.weight
    register_rf_members(model)
    assert list(model.state_dict()) == ["wrapped.weight"]


@pytest.mark.parametrize("holding", [lambda x: [x], lambda x: {"a": (x,)}, lambda x: [x.scale]])
def test_parameters_in_plain_containers_are_reported_unless_they_are_frozen(holding, caplog):
    norm, model, rf_model = rf.RMSNorm(F), torch.nn.Sequential(torch.nn.Module()), rf.Module()
    model[0].norms = rf_model.norms = holding(norm)
    with pytest.raises(UserError, match=r"'0\.norms' is a plain (list|dict).*rf\.ModuleList"):
        register_rf_members(model)
    register_rf_members(rf_model.to_torch_module())
    assert "'norms' is a plain" in caplog.text
    norm.scale.trainable = False
    register_rf_members(model)
    assert not model.state_dict()
