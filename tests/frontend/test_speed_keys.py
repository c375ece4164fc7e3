"""`packed_tensors` and `torch_compile` in a config: the scores and checkpoints of a plain run."""

import pytest
import torch

from engine_torch.helpers import run, scores, weights

CONFORMER = """
import returnn_core_frontend as rf
from returnn_core_frontend.encoder.conformer import ConformerEncoder

behavior_version, optimizer = 34, {"class": "sgd"}
frames, features, labels = Dim(None), Dim(3), Dim(4)
extern_data = {
    "data": {"dim_tags": [batch_dim, frames, features]},
    "classes": {"dim_tags": [batch_dim, frames], "sparse_dim": labels},
}


class Tagger(rf.Module):
    def __init__(self, **_):
        sizes = {"num_layers": 2, "num_heads": 2, "conv_kernel_size": 3}
        self.encoder = ConformerEncoder(features, 8, input_layer=None, att_dropout=0.0, **sizes)
        self.out = rf.Linear(self.encoder.out_dim, labels)


def train_step(*, model, extern_data, **_):
    encoded, _ = model.encoder(extern_data["data"], in_spatial_dim=frames)
    if rf.is_packed(encoded):
        seen.append("packed")
    loss = rf.cross_entropy(
        estimated=model.out(encoded), target=extern_data["classes"], axis=labels, estimated_type="logits"
    )
    loss.mark_as_loss("ce", use_normalized_loss=True)


get_model = Tagger
"""
PLAIN = "model, learning_rate_file = 'plain/epoch', 'plain/rates'"


@pytest.fixture
def same_as_plain(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert run(CONFORMER, PLAIN) == []

    def compare():
        for epoch in (1, 2):
            assert scores()[epoch][1] == pytest.approx(scores("plain/rates")[epoch][1], rel=1e-4)
        torch.testing.assert_close(weights(), weights("plain/epoch.002.pt"), atol=1e-4, rtol=1e-3)

    return compare


@pytest.mark.parametrize("value", [True, {}])
def test_packed_tensors(value, same_as_plain):
    assert "packed" in run(CONFORMER, f"packed_tensors = {value}")
    same_as_plain()


def test_torch_compile_makes_one_graph_for_training_and_one_for_evaluation(same_as_plain):
    counting = "torch_compile = {'backend': lambda graph, _: seen.append('graph') or graph}"
    assert run(CONFORMER, counting) == ["graph", "graph"]
    same_as_plain()
