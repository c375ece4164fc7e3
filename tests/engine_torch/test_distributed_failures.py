"""What goes wrong on one rank concerns all, and none hangs."""

import sys
from pathlib import Path

import psutil
import pytest

from engine_torch.helpers import exit_status, names, run, wait_until, weights, write_config
from engine_torch.ranks import RANKS, distributed, forked_ranks, run_ranks, torchrun


def on_rank_1_in_step_1(statement):
    return f"""
    def train_step(*, model, extern_data, **_):
        cross_entropy(model=model, extern_data=extern_data)
        if (RANK, get_run_ctx().step) == (1, 1):
            {statement}
    """


NAN = "get_run_ctx().mark_as_loss(model.norm.bias.sum() * float('nan'), 'bad')"


@pytest.mark.parametrize("mode", ["grad", "param"])
def test_the_first_cause_ends_ranks_that_wait_or_are_busy(mode):
    busy = """
    def note(_):
        if (RANK, get_run_ctx().step) == (2, 1):
            time.sleep(1000)
    failing = train_step
    train_step = lambda **arguments: (note(None), failing(**arguments))
    """
    write_config(RANKS, distributed(mode), on_rank_1_in_step_1("raise KeyError('the cause')"), busy)
    output = run_ranks(3, status=1)
    assert output.count("failed: KeyError: 'the cause'") == 2
    assert "Rank 0 ends too" in output
    assert "Rank 2 ends too" in output


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ("if RANK: train = {'class': 'HDFDataset', 'files': ['missing.hdf']}", "missing.hdf"),
        ("if RANK: get_model = lambda **_: nn.Linear(1, 1)", "The model differs from rank 0's"),
        ("load = 'missing.pt'", "missing.pt"),
        ("train['_num_shards'], train['_shard_index'] = 2, 0", "has to take its shard from the engine"),
        (
            "get_model = lambda **_: (net := Net(), net.add_module('spare', nn.Linear(1, 1)))[0]",
            "'spare.weight', 'spare.bias' got no gradient",
        ),
    ],
    ids=["data", "model", "checkpoint", "shards", "unused"],
)
def test_a_mistake_at_the_start_ends_all_ranks_with_its_message(fault, message):
    write_config(RANKS, distributed("grad"), fault)
    assert message in run_ranks(2, status=1)
    assert not names("*.pt")


@pytest.mark.parametrize("mode", ["grad", "param"])
def test_a_non_finite_loss_on_one_rank_ends_all_before_the_next_save(mode):
    write_config(RANKS, distributed(mode), on_rank_1_in_step_1(NAN), "save_interval_steps = 1")
    assert "The train score 'bad' is not finite" in run_ranks(2, status=1)
    assert names("*.partial") == ["epoch.001.step1.partial"]


@pytest.mark.parametrize("mode", ["grad_explicit", "fsdp"])
def test_all_ranks_skip_an_update_that_one_has_spoilt(mode):
    budget = "stop_on_nonfinite_train_score, num_allowed_consec_invalid_gradient_steps = False, 1"
    write_config(RANKS, distributed(mode), on_rank_1_in_step_1(NAN), budget)
    assert run_ranks(2).count("Skipping an update") == 2
    assert all(value.isfinite().all() for value in weights().values())


@pytest.mark.fsdp
def test_a_step_that_reaches_into_a_sharded_module_is_told_the_remedy():
    penalty = """
    def train_step(*, model, extern_data, **_):
        cross_entropy(model=model, extern_data=extern_data)
        get_run_ctx().mark_as_loss((model.layers[1].weight * torch.ones(5)).sum(), "penalty")
    """
    write_config(RANKS, distributed("fsdp"), penalty)
    assert "give torch_distributed shard_modules without these" in run_ranks(2, status=1)
    write_config(RANKS, distributed("fsdp", shard_modules=["layers.0"]), penalty)
    assert "Gathered only while they run: 'layers.0'." in run_ranks(2)


def test_after_a_long_silence_each_rank_logs_its_stacks_and_what_it_waits_for():
    stuck = on_rank_1_in_step_1("while not os.path.exists('go-on'): time.sleep(0.01)")
    write_config(RANKS, distributed("grad"), stuck, "log, stall_report_minutes = ['run.log'], 0.02")
    logs = [Path(f"run.torch-distrib-{rank}-2.log") for rank in range(2)]
    waiting = "Rank 0: is in the backward pass, which may wait for the others' gradients. Rank 1: works on its own."
    with forked_ranks(2) as ranks:
        wait_until(lambda: all(log.exists() and waiting in log.read_text() for log in logs))
        Path("go-on").touch()
        assert [exit_status(rank) for rank in ranks] == [0, 0]
    assert "in train_step" in logs[1].read_text().partition(waiting)[2]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("{}", "no launcher has set RANK and WORLD_SIZE"),
        ("{'reduce_typ': 'param'}", "Did you mean 'reduce_type'?"),
        ("{'reduce_type': 'parm'}", "Did you mean 'param'?"),
        ("{'reduce_type': 'param'}", "'param' needs param_sync_step"),
        ("{'dataset_distribution': 'shards'}", "Did you mean 'shard'?"),
        ("{'sync': 1}", "'sync' is not supported"),
        ("{'timeout_sec': '10'}", "positive number of seconds"),
        ("{'reduce_type': 'fsdp', 'options': {'find_unused_parameters': True}}", "find_unused_parameters"),
    ],
)
def test_wrong_options_get_a_short_message(error_of, options, message):
    assert message in error_of(f"torch_distributed = {options}")


def test_several_processes_of_torchrun_need_torch_distributed(error_of, monkeypatch):
    for name, value in {"TORCHELASTIC_RUN_ID": "job", "RANK": "1", "WORLD_SIZE": "2"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr("returnn_core_engine_torch.tasks.follow_torchrun", lambda: None)  # It would end pytest.
    assert "torchrun has started 2 processes, but the config does not set torch_distributed" in error_of()
    assert not names()
    run("torch_distributed = False")
    assert names("*.002.pt")


def test_ranks_do_not_outlive_a_killed_torchrun():
    write_config(RANKS, distributed("grad"), on_rank_1_in_step_1("open('stuck', 'w'), time.sleep(600)"))
    script = f'"{sys.executable}" -m returnn_core run config.py'
    rank_1_in_a_script = f"if [ $RANK = 0 ]; then exec {script}; fi; {script}; exit $?"
    with torchrun("--nproc-per-node=2", "--no-python", "sh", "-c", rank_1_in_a_script) as launcher:
        wait_until(Path("stuck").exists)
        processes = psutil.Process(launcher.pid).children(recursive=True)
        launcher.kill()
    assert len(processes) >= 3
    wait_until(lambda: all(map(has_ended, processes)))


def has_ended(process):
    try:
        return process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True
