"""Compiled layers give the eager results. Most tests count graphs and generate no code, which takes long."""

import copy
import pickle
import shutil

import pytest
import torch

import returnn_core_frontend as rf
from frontend.helpers import MODELS, Encoder, step
from returnn_core import UserError
from returnn_core_frontend.bridge import compile_layers
from returnn_core_frontend.encoder.conformer import ConformerEncoderLayer


class Pair:
    """A model twice, of which one is compiled."""

    def __init__(self, make_model, generates_code=False):
        self.models, self.graphs, self.runs = [], 0, 0
        for _ in range(2):
            rf.set_random_seed(1)
            self.models.append(make_model())
        compile_layers(self.models[1].to_torch_module(), backend="inductor" if generates_code else self.backend)

    def backend(self, graph, _):
        self.graphs += 1

        def run(*inputs):
            self.runs += 1
            return graph(*inputs)

        return run

    def agree(self, lengths, train_flag=True):
        torch.testing.assert_close(*(step(model, lengths, train_flag) for model in self.models), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(("name", "kinds"), [("conformer", 1), ("e-branchformer", 1), ("transformer", 2)])
def test_one_graph_serves_all_layers_and_shapes(name, kinds):
    pair = Pair(MODELS[name])
    for lengths in ([5, 5, 5, 5, 5], [9, 2], [3, 8, 1], [6, 1] * 9):  # At first, several sizes happen to be equal.
        pair.agree(lengths)
    assert (pair.graphs, pair.runs) == (kinds, 4 * 2 * kinds)
    for lengths in ([5], [1, 1], [2, 1]):
        pair.agree(lengths)
    assert pair.graphs == kinds


@pytest.mark.skipif(not shutil.which("g++"), reason="Inductor needs a C++ compiler")
def test_inductors_code_gives_the_eager_results_and_serves_all_shapes():
    pair = Pair(MODELS["conformer"], generates_code=True)
    pair.agree([7, 3, 5])
    with torch._dynamo.config.patch(error_on_recompile=True):
        for lengths in ([2, 2], [3, 1], [9, 40] * 9):
            pair.agree(lengths)


def test_neither_the_train_flag_nor_a_rate_is_frozen():
    pair = Pair(MODELS["conformer"])
    for train_flag in (True, False, True):
        pair.agree([5, 3], train_flag)
    assert pair.graphs == 2
    for model in pair.models:
        model.encoder.layers[1].ffn1.dropout = 0.0
    pair.agree([5, 3])
    assert pair.graphs == 3
    for duplicate in (copy.deepcopy(pair.models[1]), pickle.loads(pickle.dumps(pair.models[1]))):
        assert duplicate.to_torch_module().state_dict().keys() == pair.models[0].to_torch_module().state_dict().keys()


def by_step(x):
    return x * rf.get_run_ctx().step


class OwnLayer(ConformerEncoderLayer):
    pass


def with_hook():
    model = Encoder(ConformerEncoderLayer)
    for layer in model.encoder.layers:
        layer.ffn1.register_forward_hook(lambda module, args, kwargs, result: by_step(result))
    return model


@pytest.mark.parametrize(
    ("make_model", "reason"),
    [
        (lambda: Encoder(rf.build_dict(ConformerEncoderLayer, ff_activation=by_step)), "attribute 'activation'"),
        (lambda: Encoder(OwnLayer), "a OwnLayer is none of rf's own"),
        (with_hook, "attribute '_forward_hooks'"),
    ],
)
def test_a_layer_with_code_of_the_user_runs_eagerly_and_says_why(make_model, reason, caplog):
    pair = Pair(make_model)
    pair.agree([5, 3])
    assert pair.graphs == 0 and caplog.text.count(reason) == 1


def test_a_model_without_such_layers_gets_a_warning_and_a_wrong_option_an_error(caplog):
    view = rf.ModuleList().to_torch_module()
    compile_layers(view)
    assert "torch_compile has no effect" in caplog.text
    with pytest.raises(UserError, match="fastest"):
        compile_layers(view, mode="fastest")
