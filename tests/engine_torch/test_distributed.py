"""Real torchrun launches. Each runs several trainings, which the tests then compare with hand-written loops."""

import contextlib
import os
from pathlib import Path

import pytest
import torch

from engine_torch import ranks
from engine_torch.by_hand import train_apart, train_on_mean_gradients
from engine_torch.helpers import CPUS_CAN_SHARD, names, run, same_weights, scores, weights, write_config
from engine_torch.ranks import FILLER, RANKS, distributed, free_port, noted_steps, run_ranks, torchrun

SHARING_GRADIENTS = ["grad", "grad_explicit", "fsdp"] if CPUS_CAN_SHARD else ["grad", "grad_explicit"]
MODES = [*SHARING_GRADIENTS, "param"]

ACCUMULATING = "accum_grad_multiple_step, gradient_clip_global_norm, log_grad_norm = 2, 3.0, True"
RANK_0_IS_EMPTY = "Frames.keep = lambda self, indices: indices[:0] if self.size == 17 and RANK == 0 else indices"
TRAININGS = {
    **{mode: [distributed(mode), "log = ['run.log']"] for mode in MODES},
    **{f"{mode}-offset": [distributed(mode, shard=False)] for mode in ("grad", "param")},
    **{f"{mode}-accumulating": [distributed(mode), ACCUMULATING] for mode in SHARING_GRADIENTS},
    **{f"{mode}-empty": [distributed(mode), RANK_0_IS_EMPTY] for mode in MODES},
    "param-38": [distributed("param"), "behavior_version = 38"],
}


@pytest.fixture(scope="module", params=["three ranks", "two nodes"])
def launch(request, tmp_path_factory):
    """The folder with the finished TRAININGS, and the number of ranks."""
    root, port = tmp_path_factory.mktemp("launch"), free_port()
    for name, parts in TRAININGS.items():
        (root / name).mkdir()
        with contextlib.chdir(root / name):
            write_config(RANKS, *parts)
    nodes = [["--nproc-per-node=3"]]
    if request.param == "two nodes":
        nodes = [["--nnodes=2", f"--node-rank={node}"] for node in (0, 1)]
    with contextlib.chdir(root), contextlib.ExitStack() as stack:
        launchers = [stack.enter_context(torchrun(*node, ranks.__file__, *TRAININGS, port=port)) for node in nodes]
        assert not any(launcher.wait(500) for launcher in launchers), Path("output.txt").read_text()[-6000:]
    return root, 2 if request.param == "two nodes" else 3


def enter(launch, name):
    """The batches of both epochs."""
    os.chdir(launch[0] / name)
    return [noted_steps(".", launch[1], epoch) for epoch in (1, 2)]


def assert_close(expected):
    torch.testing.assert_close(dict(weights()), dict(expected), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("name", [*SHARING_GRADIENTS, "grad-offset", *(f"{mode}-empty" for mode in SHARING_GRADIENTS)])
def test_shared_gradients_give_the_weights_of_one_process_that_averages_the_same_batches(launch, name):
    expected, score = train_on_mean_gradients(enter(launch, name), name.partition("-")[0])
    assert_close(expected)
    assert scores()[2][1]["train_loss_ce"] == pytest.approx(score, rel=1e-5)


@pytest.mark.parametrize("mode", SHARING_GRADIENTS)
def test_accumulation_and_clipping_act_on_the_shared_gradients(launch, mode):
    epochs = enter(launch, f"{mode}-accumulating")
    assert_close(train_on_mean_gradients(epochs, mode, accumulated=2, clip=3.0)[0])
    norm = scores()[2][1]["train_loss_grad_norm:p2"]
    assert norm > 3
    assert norm == pytest.approx(scores("../grad-accumulating/learning_rates")[2][1]["train_loss_grad_norm:p2"], 1e-4)


@pytest.mark.parametrize(
    ("name", "at_end", "with_state"), [("param", True, False), ("param-38", True, True), ("param-offset", False, False)]
)
def test_parameter_averaging_gives_the_weights_of_a_hand_written_loop(launch, name, at_end, with_state):
    assert_close(train_apart(enter(launch, name), 2, at_end=at_end, with_state=with_state))


def test_a_leader_without_data_saves_what_the_others_have_learnt(launch):
    epochs = enter(launch, "param-empty")
    assert not epochs[0][0]
    assert_close(train_apart([by_rank[1:] for by_rank in epochs], 2, at_end=True))


@pytest.mark.parametrize("mode", MODES)
def test_every_sequence_comes_once_under_uneven_shards(launch, mode):
    for by_rank in enter(launch, mode):
        real = [[tags for tags in batches if FILLER not in tags] for batches in by_rank]
        assert len(real[0]) < len(real[1])
        tags = [tag for batches in real for batch in batches for tag in batch]
        assert sorted(tags) == sorted(f"seq-{index}" for index in range(17))
        assert (real == by_rank) == (mode == "param")


def test_with_seed_offsets_each_rank_has_its_own_order_and_says_what_it_leaves_out(launch):
    first, second = ([tag for tags in batches for tag in tags] for batches in enter(launch, "grad-offset")[0][:2])
    assert len(set(first)) == 17
    assert second != first[: len(second)]
    assert f"Rank 1 leaves out the last {17 - len(second)} of its 17" in (launch[0] / "output.txt").read_text()


@pytest.mark.parametrize("name", [*MODES, "param-offset"])
def test_split_evaluation_gives_the_scores_of_a_single_process(launch, name, capsys):
    enter(launch, name)
    run(RANKS, "task = 'eval'")
    alone = float(capsys.readouterr().out.split("dev_loss_ce ")[1])
    assert scores()[2][1]["dev_loss_ce"] == pytest.approx(alone, rel=1e-9)


@pytest.mark.parametrize("mode", MODES)
def test_the_files_are_the_ordinary_ones_and_each_rank_has_a_log(launch, mode):
    enter(launch, mode)
    size = launch[1]
    assert names("*.002.*") == ["epoch.002.manifest.json", "epoch.002.opt.pt", "epoch.002.pt"]
    state = torch.load("models/epoch.002.opt.pt", weights_only=True)["optimizer"]["state"]
    assert (type(state[2]["momentum_buffer"]), state[2]["momentum_buffer"].shape) == (torch.Tensor, (5, 3))
    assert sorted(map(str, Path().glob("*.log"))) == [f"run.torch-distrib-{rank}-{size}.log" for rank in range(size)]
    assert "steps on rank 1 in" in Path(f"run.torch-distrib-1-{size}.log").read_text()
    assert f"<DistributedContext size={size} reduce_type={mode}>" in Path("learning_rates").read_text()


def test_a_killed_rank_leads_after_the_restart_to_the_weights_of_an_unbroken_run():
    killing = """
    save_interval_steps = 2
    get_model = lambda **_: Net(dropout=0.3)

    def train_step(*, model, extern_data, **_):
        if (RANK, get_run_ctx().step, os.environ.get("TORCHELASTIC_RESTART_COUNT")) == (1, 5, "0"):
            os.kill(os.getpid(), signal.SIGKILL)
        cross_entropy(model=model, extern_data=extern_data)
    """
    write_config(RANKS, distributed("param", param_sync_step=3), killing)
    run_ranks(2, "++model", "unbroken/epoch", "++learning_rate_file", "unbroken/rates")
    with torchrun("--nproc-per-node=2", "--max-restarts=1", "-m", "returnn_core", "run", "config.py") as launcher:
        assert launcher.wait(500) == 0, Path("output.txt").read_text()
    assert "Resuming after step" in Path("output.txt").read_text()
    assert same_weights(weights(), weights("unbroken/epoch.002.pt"))
    assert scores() == scores("unbroken/rates")
