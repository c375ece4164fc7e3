"""Ranks that are stopped or killed, and started again: as many as before, or another number."""

import contextlib
from pathlib import Path

import pytest
import torch

from engine_torch.helpers import names, run, same_weights, scores, weights, write_config
from engine_torch.ranks import RANKS, distributed, noted_steps, run_ranks, trained_tags

EVERY_TAG = sorted(f"seq-{index}" for index in range(17))

# INTERRUPT is "signal rank train|dev step".
INTERRUPTIBLE = """
get_model = lambda **_: Net(dropout=0.3)
optimizer = {"class": "adam"}

def train_step(*, model, extern_data, **_):
    context = get_run_ctx()
    name, *moment = os.environ.get("INTERRUPT", "never").split()
    if moment == [str(RANK), "train" if context.train_flag else "dev", str(context.step)]:
        signal.raise_signal(signal.Signals[name])
    note(extern_data)
    cross_entropy(model=model, extern_data=extern_data)
"""


def train_unbroken(size, *parts):
    Path("unbroken").mkdir()
    with contextlib.chdir("unbroken"):
        write_config(RANKS, INTERRUPTIBLE, *parts)
        run_ranks(size)
    write_config(RANKS, INTERRUPTIBLE, *parts)


def assert_as_unbroken():
    assert same_weights(weights(), weights("unbroken/models/epoch.002.pt"))
    assert scores() == scores("unbroken/learning_rates")


def saved_step(path):
    return torch.load(path, weights_only=True)["step"]


@pytest.mark.parametrize(
    ("size", "mode"),
    [
        (3, distributed("grad")),
        (2, distributed("grad", shard=False, options={"find_unused_parameters": True})),
        (2, distributed("grad_explicit")),
        (2, distributed("fsdp")),
        (3, distributed("param", param_sync_step=3)),
        (2, distributed("param", shard=False)),
    ],
    ids=["grad", "grad-offset", "grad_explicit", "fsdp", "param", "param-offset"],
)
def test_a_signal_to_one_rank_stops_all_and_no_step_is_lost_or_repeated(size, mode):
    train_unbroken(size, mode, "accum_grad_multiple_step, gradient_noise = 2, 0.01")
    epoch_end = saved_step("unbroken/models/epoch.001.pt")
    run_ranks(size, status=143, INTERRUPT="SIGTERM 0 train 0")
    run_ranks(size, status=138, INTERRUPT=f"SIGUSR1 1 dev {epoch_end}")
    run_ranks(size, status=130, INTERRUPT=f"SIGINT 1 train {epoch_end + 3}")
    run_ranks(size)
    assert_as_unbroken()
    for epoch in (1, 2):
        assert noted_steps(".", size, epoch) == noted_steps("unbroken", size, epoch)


@pytest.mark.parametrize(
    ("mode", "saving", "victim"),
    [
        ("grad", "save_interval_minutes = 1e-9", 0),
        ("fsdp", "save_interval_steps = 2", 1),
        ("param", "save_interval_minutes = 1e-9", 1),
    ],
)
def test_a_killed_rank_ends_the_others_and_the_last_save_resumes_exactly(mode, saving, victim):
    train_unbroken(2, distributed(mode), saving)
    statuses = [-9 if rank == victim else 1 for rank in range(2)]
    assert f"Rank {victim} on " in run_ranks(2, status=statuses, INTERRUPT=f"SIGKILL {victim} train 3")
    assert "Resuming after step" in run_ranks(2)
    assert_as_unbroken()


@pytest.mark.parametrize(("mode", "before", "after"), [("param", 3, 2), ("fsdp", 2, 3), ("grad", 1, 2)])
def test_another_number_of_ranks_within_an_epoch_trains_each_sequence_once_and_says_what_changes(mode, before, after):
    write_config(RANKS, INTERRUPTIBLE, distributed(mode), "accum_grad_multiple_step = 3")
    run_ranks(before, status=143, INTERRUPT="SIGTERM 0 train 0")
    assert trained_tags(3, 1)
    output = run_ranks(after)
    assert f"is resumed by {after} ranks with the reduce_type {mode!r} and shards" in output
    assert "still comes exactly once" in output
    assert trained_tags(3, 1) == EVERY_TAG
    assert trained_tags(3, 2) == EVERY_TAG


@pytest.mark.fsdp
def test_another_number_of_ranks_at_an_epochs_end_keeps_weights_optimizer_and_scores():
    write_config(RANKS, distributed("fsdp"), "num_epochs, optimizer = 1, {'class': 'adam'}")
    run_ranks(2)
    first_epoch, steps = scores()[1], saved_step("models/epoch.001.pt")
    write_config(RANKS, distributed("grad"), "optimizer, learning_rates = {'class': 'adam'}, {2: 0.0}")
    Path("learning_rates").unlink()
    output = run_ranks(3)
    assert "was saved by 2 ranks with the reduce_type 'fsdp' and shards, and is resumed by 3 ranks" in output
    assert "come again" not in output
    assert (trained_tags(3, 2), scores()[1]) == (EVERY_TAG, first_epoch)
    assert torch.equal(weights()["layers.0.weight"], weights("models/epoch.001.pt")["layers.0.weight"])
    state = torch.load("models/epoch.002.opt.pt", weights_only=True)["optimizer"]["state"]
    assert state[0]["step"] == saved_step("models/epoch.002.pt") > steps


def test_one_process_resumes_ranks_from_the_mean_of_their_weights(capsys):
    write_config(RANKS, INTERRUPTIBLE, distributed("param", shard=False, param_sync_step=100), "num_epochs = 1")
    run_ranks(2)
    other = torch.load("models/epoch.001.opt.pt", weights_only=True)["returnn_core"]["ranks"]["others"][0]["weights"]
    Path("learning_rates").unlink()
    run(RANKS, INTERRUPTIBLE, "learning_rates = {2: 0.0}")
    assert "is resumed by one process. All start from the mean of the saved ranks' weights" in capsys.readouterr().out
    leaders = weights("models/epoch.001.pt")["layers.0.weight"]
    assert not torch.equal(leaders, other["layers.0.weight"])
    torch.testing.assert_close(weights()["layers.0.weight"], (leaders + other["layers.0.weight"]) / 2)
    assert names("*.partial") == []


def test_another_number_of_ranks_amid_a_pass_loses_and_repeats_nothing():
    write_config(RANKS, distributed("grad_explicit"), "train |= {'partition_epoch': 3, 'size': 20}; dev = None")
    outputs = [run_ranks(size, "++num_epochs", str(epoch)) for epoch, size in enumerate((3, 2, 1), 1)]
    assert sorted(tag for epoch in (1, 2, 3) for tag in trained_tags(3, epoch)) == sorted(f"seq-{i}" for i in range(20))
    assert [len(trained_tags(3, epoch)) for epoch in (1, 2, 3)] == [7, 7, 6]
    assert "is resumed by 2 ranks" in outputs[1]
    assert "may come twice" not in outputs[1]
