import torch

import returnn_core_frontend as rf
from returnn_core import Dim
from support import run_cli

CONFIG = """#!rnn.py
import returnn_core_frontend as rf
from returnn_core import Dim

backend, device, behavior_version, model, torch_amp = "torch", "cpu", 29, "epoch", "bfloat16"
train = {"class": "Task12AXDataset", "num_seqs": 8}
extern_data = {"data": {"dim": 9}, "classes": {"dim": 2, "sparse": True}}
batch_size, learning_rate = 200, 0.01
optimizer = {"class": "adamw", "weight_decay": 0.1, "weight_decay_modules_blacklist": ["rf.BatchNorm"]}


def get_model(*, epoch, **_):
    model = rf.Sequential(rf.Linear(Dim(9), hidden := Dim(6)), rf.BatchNorm(hidden), rf.Linear(hidden, Dim(2)))
    if with_extra:
        model.extra = rf.Module()
        model.extra.count = rf.Parameter([], auxiliary=True, non_critical_for_restore=True)
    return model


def train_step(*, model, extern_data, **_):
    x, classes = extern_data["data"], extern_data["classes"]
    x, _ = rf.replace_dim(x, in_dim=x.feature_dim, out_dim=model[0].in_dim)
    x, _ = rf.replace_dim(x, in_dim=x.dims[1], out_dim=classes.dims[1])
    logits = model[2](rf.dropout(model[1](model[0](x)), 0.1))
    classes = rf.set_sparse_dim(classes, model[2].out_dim)
    loss = rf.cross_entropy(estimated=logits, target=classes, axis=model[2].out_dim, estimated_type="logits")
    loss.mark_as_loss("ce")
"""


def test_an_rf_model_resumes_under_mixed_precision_with_a_new_optional_parameter(tmp_path):
    (tmp_path / "config.py").write_text(CONFIG)
    run_cli("run", "config.py", "++num_epochs", 2, "++with_extra", False, cwd=tmp_path)
    unbroken = torch.load(tmp_path / "epoch.002.pt")["model"]
    for path in tmp_path.glob("epoch.002*"):
        path.unlink()
    run_cli("run", "config.py", "++num_epochs", 2, "++with_extra", True, cwd=tmp_path)
    torch.testing.assert_close(
        torch.load(tmp_path / "epoch.002.pt")["model"], {**unbroken, "extra.count": torch.tensor(0.0)}
    )
    assert unbroken["1.running_mean"].all()
    groups = torch.load(tmp_path / "epoch.002.opt.pt")["optimizer"]["param_groups"]
    assert [len(group["params"]) for group in groups] == [2, 4]


def test_ddp_trains_the_raw_parameters_of_an_rf_model(tmp_path):
    linear = rf.Linear(Dim(2), Dim(3))
    torch.distributed.init_process_group("gloo", init_method=f"file://{tmp_path}/store", rank=0, world_size=1)
    try:
        parallel = torch.nn.parallel.DistributedDataParallel(linear.to_torch_module())
        parallel(rf.ones([linear.in_dim])).raw_tensor.sum().backward()
    finally:
        torch.distributed.destroy_process_group()
    assert linear.weight.raw_tensor.grad.tolist() == [[1.0] * 3] * 2
