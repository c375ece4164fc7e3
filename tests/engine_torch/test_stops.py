"""A stop at any moment is exact, whatever callbacks do to the model and whatever else the signal hits."""

import os

import numpy as np
import pytest
import torch

from engine_torch.helpers import names, run, run_fork, same_weights, scores, weights, write_config
from engine_torch.ranks import RANKS, distributed, run_ranks
from returnn_core_datasets_hdf import SimpleHDFWriter

UNBROKEN = "model, learning_rate_file = 'unbroken/epoch', 'unbroken/rates'"

# STOP is "place dataset epoch", with "!" after it if the signal also kills a program that is run there.
SWAPPING = """
import subprocess
num_epochs, eval_datasets = 3, {"other": {"class": Frames, "size": 4}}
saved_state = {"calls": (calls := [])}

def visit(*moment):
    wanted, moment = os.environ.get("STOP", ""), " ".join(map(str, moment))
    if wanted.rstrip("!") == moment and os.environ.get("RANK", "1") == "1":
        signal.raise_signal(signal.SIGTERM)
        if wanted.endswith("!"):
            subprocess.run(["sh", "-c", "kill $$"], check=True)

def get_model(**_):
    layer = nn.Linear(3, 4)
    layer.register_buffer("average", layer.bias.detach().clone())
    layer.register_buffer("passes", torch.zeros(()))
    return layer

def swap(model):
    own = model.bias.detach().clone()
    model.bias.data.copy_(model.average)
    model.average.copy_(own)

def epoch_start(*, model, dataset_name, epoch, **_):
    model.passes += 1 if "RANK" in os.environ else torch.rand(())  # Ranks have to change weights alike.
    model.name = dataset_name
    calls.append(dataset_name)
    if dataset_name != "train":
        swap(model)
    visit("start", dataset_name, epoch)

def epoch_end(*, model, dataset_name, epoch, **_):
    model.weight.data += (model.passes + len(calls)) / 100
    visit("end", dataset_name, epoch)
    if dataset_name != "train":
        swap(model)

def train_step(*, model, **kwargs):
    visit("step", model.name, get_run_ctx().epoch)
    if model.training:
        model.average.lerp_(model.bias.detach(), 0.1)
    cross_entropy(model=model, **kwargs)
"""
WITHOUT_USERS_STATE = "saved_state = None\nclass calls: append, __len__ = lambda *_: None, lambda _: 0\ncalls = calls()"


def assert_as_unbroken(epoch=3):
    assert same_weights(weights(f"models/epoch.00{epoch}.pt"), weights(f"unbroken/epoch.00{epoch}.pt"))
    assert scores() == scores("unbroken/rates")


@pytest.mark.parametrize("save_interval", [1, 3])
@pytest.mark.parametrize(
    "more", ["", WITHOUT_USERS_STATE, "seed_each_epoch = False"], ids=["state", "plain", "unseeded"]
)
def test_stops_in_and_around_evaluations_that_swap_weights_and_change_buffers(monkeypatch, save_interval, more):
    parts = SWAPPING, more, f"save_interval = {save_interval}"
    run(*parts, UNBROKEN)
    for moment in [
        "start train 1!",
        "step train 1",
        "end train 1!",
        "start dev 1!",
        "step dev 1",
        "end other 1!",
        "end other 1",
        "start train 2!",
        "end train 2",
        "step other 2",
    ]:
        monkeypatch.setenv("STOP", moment)
        run(*parts, status=143)
    monkeypatch.delenv("STOP")
    run(*parts)
    assert_as_unbroken()


def test_ranks_stop_exactly_if_a_callback_fails_on_one_of_them():
    parts = RANKS, SWAPPING, distributed("grad"), "save_interval = 3"
    write_config(*parts, UNBROKEN)
    run_ranks(2)
    write_config(*parts)
    for moment in ["end train 1!", "step other 1", "start train 2!"]:
        run_ranks(2, status=143, STOP=moment)
    run_ranks(2)
    assert_as_unbroken()


def test_an_evaluation_that_leaves_the_model_as_it_was_is_not_repeated():
    noting = "def epoch_start(*, dataset_name, epoch, **_): seen.append((dataset_name, epoch))"
    run(noting, "num_epochs = 1")
    assert run(noting) == [("train", 2), ("dev", 2)]


def test_a_buffer_that_evaluation_steps_change_resumes_exactly():
    counting = """
    def get_model(**_):
        layer = nn.Linear(3, 4)
        layer.register_buffer("batches", torch.zeros(()))
        return layer

    def train_step(*, model, **kwargs):
        model.batches += 1
        cross_entropy(model=model, **kwargs)
    """
    run(counting, UNBROKEN)
    run(counting, "num_epochs = 1")
    run(counting)
    assert_as_unbroken(2)


KILLED_CHILD = """
import subprocess
main = os.environ.setdefault("MAIN", str(os.getpid()))

def augment(seq, *, seq_idx, **_):
    if seq_idx == 4 and not os.path.exists("signalled"):
        subprocess.run(["sh", "-c", f"touch signalled; kill {main} $$"], check=True)
    return seq

def through_a_program(dataset):
    return {"class": "PostprocessingDataset", "dataset": dataset, "map_seq": augment}
"""


@pytest.mark.parametrize("name", ["train", "dev"])
def test_the_signal_kills_the_child_of_a_data_callback_too(name):
    parts = KILLED_CHILD, f"{name} = through_a_program({name})", "save_interval = 2"
    write_config(*parts)
    run_fork(status=143)
    assert len(names("*.partial")) == 1
    run(*parts)
    os.environ.pop("MAIN")
    run(*parts, UNBROKEN)
    os.environ.pop("MAIN")
    assert_as_unbroken(2)


def test_an_error_without_a_signal_is_not_excused():
    with pytest.raises(ZeroDivisionError):
        run("def epoch_end(**_): 1 / 0")
    assert names("*.partial") == []


SIGNALLING = """
def train_step(**kwargs):
    if get_run_ctx().step == 1:
        at_second_step()
    cross_entropy(**kwargs)
"""


def test_the_signal_closes_the_output_pipe_too():
    closing = """
    reader, writer = os.pipe()
    os.dup2(writer, 1)
    os.dup2(writer, 2)

    def at_second_step():
        os.close(reader)
        signal.raise_signal(signal.SIGINT)
        print("Nobody reads this.", flush=True)
    """
    write_config(SIGNALLING, closing)
    run_fork(status=130)
    assert names("*.partial") == ["epoch.001.step2.partial"]


@pytest.mark.parametrize(("nohup", "status", "saves"), [(False, 129, ["epoch.001.step2.partial"]), (True, 0, [])])
def test_a_closed_terminal_saves_unless_the_run_is_under_nohup(nohup, status, saves):
    hanging_up = f"""
    signal.signal(signal.SIGHUP, signal.SIG_IGN if {nohup} else signal.SIG_DFL)

    def at_second_step():
        signal.raise_signal(signal.SIGHUP)
        time.sleep(0.1)
        signal.raise_signal(signal.SIGHUP)
    """
    write_config(SIGNALLING, hanging_up)
    run_fork(status=status)
    assert names("*.partial") == saves


STOP = "at_second_step = lambda: signal.raise_signal(signal.SIGTERM)"
GO_ON = "at_second_step = lambda: None"


def test_optimizer_state_keeps_a_precision_of_its_own():
    master_weights = """
    default_float_dtype = "bfloat16"

    class MasterSGD(torch.optim.Optimizer):
        def __init__(self, params, lr):
            super().__init__(params, {"lr": lr})

        @torch.no_grad()
        def step(self):
            for param in self.param_groups[0]["params"]:
                state = self.state[param]
                (master,) = state.setdefault("masters", [param.float()])
                state["count"] = state.get("count", torch.tensor(1000)) + 1
                master -= param.grad.float() / (state["count"] - 990)
                param.copy_(master)

    optimizer = {"class": MasterSGD}
    """
    run(SIGNALLING, master_weights, GO_ON, UNBROKEN)
    run(SIGNALLING, master_weights, STOP, status=143)
    run(SIGNALLING, master_weights, GO_ON)
    assert_as_unbroken(2)


def test_optimizer_state_follows_a_model_that_changes_its_precision():
    run("num_epochs = 1")
    run("default_float_dtype = 'bfloat16'")
    assert torch.load("models/epoch.002.opt.pt")["optimizer"]["state"][0]["exp_avg"].dtype == torch.bfloat16


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"momentum": 0}, "momentum=0.9 in place of 0"),
        ({"nesterov": True}, "nesterov=False in place of True"),
        ({"dampening": 0.0}, None),
    ],
)
def test_an_option_that_the_saved_optimizer_overrules_is_named(capsys, change, named):
    run("num_epochs, optimizer = 1, {'class': 'sgd', 'momentum': 0.9}")
    run(f"optimizer = {{'class': 'sgd', 'momentum': 0.9}} | {change}")
    output = capsys.readouterr().out
    assert named in output if named else "warning" not in output


def test_an_epoch_without_an_update_gets_a_warning(capsys):
    run("accum_grad_multiple_step = lambda epoch, **_: 2 + epoch * 2")
    output = capsys.readouterr().out
    assert "warning: Epoch 2 has made no update, as its 4 batches are fewer" in output
    assert "Epoch 1 has made no update" not in output


FILES = """
extern_data, dev = {"data": {"dim": 3}}, None
train = {"class": "HDFDataset", "files": ["a.hdf", "b.hdf"], "partition_epoch": 2}
train = {"class": "MetaDataset", "datasets": {"inner": train}, "data_map": {"data": ("inner", "data")},
         "seq_order_control_dataset": "inner"}
max_seqs = 2

def cross_entropy(*, model, extern_data, **_):
    get_run_ctx().mark_as_loss(model(extern_data["data"].raw_tensor).sum(), "sum")
"""
REORDERED = "train['datasets']['inner']['files'].reverse()"


def write_files():
    for name in "ab":
        with SimpleHDFWriter(f"{name}.hdf", dim=3) as writer:
            writer.insert_batch(np.ones((6, 2, 3), "float32"), [2] * 6, [f"{name}{index}" for index in range(6)])


def test_a_resume_within_an_epoch_says_how_the_data_differs_and_what_follows(capsys):
    write_files()
    run(FILES, SIGNALLING, STOP, status=143)
    run(FILES, SIGNALLING, GO_ON, REORDERED)
    output = capsys.readouterr().out
    assert "are in another order ('b.hdf' stands where 'a.hdf' stood)" in output
    assert "Epoch 1 goes on after its first 4 sequences: up to so many of those may come again" in output


@pytest.mark.parametrize(("trained", "change", "warns"), [(1, REORDERED, True), (1, "", False), (2, REORDERED, False)])
def test_a_resume_at_an_epochs_end_warns_only_amid_a_pass(capsys, trained, change, warns):
    write_files()
    run(FILES, SIGNALLING, GO_ON, f"num_epochs = {trained}")
    run(FILES, SIGNALLING, GO_ON, change, "num_epochs = 3")
    output = capsys.readouterr().out
    assert ("warning" in output) == warns
    assert ("The present pass over the data, up to epoch 2, may repeat" in output) == warns
