"""Users' observers and state, the trackers, the profiler, the bar, and trainings from Python."""

import json
import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from engine_torch.helpers import BASE, names, run, run_fork, scores, write_config
from engine_torch.ranks import RANKS, distributed, run_ranks

COUNTING = """
from returnn_core_engine_torch import Observer

class Counter(Observer):
    def __init__(self): self.steps, self.dev_scores = 0, []
    def step_ended(self, current, step): self.steps += 1
    def epoch_scored(self, epoch, scores): self.dev_scores.append(scores["dev_loss_ce"])
    def state_dict(self): return {"steps": self.steps, "dev_scores": self.dev_scores}
    def load_state_dict(self, state): vars(self).update(state)
    def close(self): seen.append((self.state_dict(), passes, statistics.running_mean.tolist()))

passes, statistics = [], nn.BatchNorm1d(3)
observers, saved_state, num_epochs = [Counter], {"passes": passes, "statistics": statistics}, 3
stop_at = None

def epoch_start(*, epoch, dataset_name, **_):
    passes.append((epoch, dataset_name))

def train_step(*, model, extern_data, **_):
    statistics(extern_data["data"].raw_tensor.transpose(1, 2))
    if (get_run_ctx().step, get_run_ctx().train_flag) == stop_at:
        signal.raise_signal(signal.SIGTERM)
    cross_entropy(model=model, extern_data=extern_data)
"""


@pytest.mark.parametrize(
    ("interruption", "status"),
    [
        ("num_epochs = 1", 0),
        ("stop_at = 5, True", 143),
        ("stop_at = 8, False", 143),
        ("stop_at, save_interval = (8, False), 3", 143),
    ],
)
def test_users_state_ends_as_in_an_unbroken_run(interruption, status):
    expected = run(COUNTING, "model = learning_rate_file = None")
    assert expected[0][0]["steps"] == 18
    run(COUNTING, interruption, status=status)
    assert run(COUNTING) == expected


def own_observer(method):
    return f"from returnn_core_engine_torch import Observer\nclass Own(Observer):\n {method}\nobservers = [Own]"


def test_what_would_stay_without_effect_gets_a_warning(capsys):
    methods = "def on_epoch_end(self): pass\n def epoch_time(self): pass\n def step_ended(self, *_): pass"
    run(own_observer(methods), "tensorboard_opts, num_epochs = {'log_dir': 'board'}, 1")
    output = "".join(capsys.readouterr())
    assert "the method on_epoch_end of the observer Own. Did you mean epoch_ended?" in output
    assert "Add use_tensorboard = True" in output
    assert "epoch_time" not in output


@pytest.mark.parametrize(
    ("keys", "fragment"),
    [
        ("saved_state = {'n': 3}", "saved_state['n'] is 3, which cannot be restored in place"),
        ("saved_state = {'d': {'f': [print]}}", "saved_state['d']['f'][0] is of the type builtin_function"),
        ("saved_state = {'l': [2 * torch.ones(1, requires_grad=True)]}", "Keep its detach()"),
        ("observers = [print]", "Use a list of subclasses of Observer"),
        (own_observer("def epoch_scored(self, epoch): pass"), "Define it as epoch_scored(self, epoch, scores)"),
        (own_observer("def __init__(self, config): pass"), "The observer Own needs arguments"),
        (own_observer("def state_dict(self): return 1"), "no load_state_dict"),
        ("torch_profile = {'schedule': {'activ': 1}}", "Did you mean 'active'?"),
        ("torch_profile = {'record_shape': True}", "Did you mean 'record_shapes'?"),
        ("torch_profile = {'ranks': [1]}", "Use numbers from 0 to 0"),
        ("weight_average = {'decay': 1}", "between 0 and 1"),
    ],
)
def test_mistakes_show_before_the_first_step(error_of, keys, fragment):
    assert fragment in error_of(keys, "train_step = lambda **_: 1 / 0")


def test_a_stop_that_fails_epoch_end_tells_observers_of_the_pass_once():
    counting = "Counter.pass_ended = lambda self, current: passes.append('ended')"
    expected = run(COUNTING, counting, "model = learning_rate_file = None")
    run(COUNTING, counting, "def epoch_end(**_): signal.raise_signal(signal.SIGTERM), 1 / 0", status=143)
    assert run(COUNTING, counting) == expected


@pytest.mark.parametrize("failing_epoch", [1, 2])
def test_tensorboard_continues_its_run_without_the_points_of_lost_steps(failing_epoch):
    from tensorboard.backend.event_processing.plugin_event_accumulator import EventAccumulator

    def points(tag):
        return [(event.step, event.tensor_proto.float_val[0]) for event in events.Tensors(tag)]

    keys = "use_tensorboard, tensorboard_opts, num_epochs = True, {'log_every_n_train_steps': 3}, 3"
    with pytest.raises(ZeroDivisionError):
        run(keys, f"def epoch_end(*, epoch, **_): 1 / (epoch - {failing_epoch})")
    run(keys)
    assert os.listdir("runs") == ["models_epoch"]
    events = EventAccumulator("runs/models_epoch").Reload()
    assert [step for step, _ in points("train/ce")] == [0, 3, 6, 9]
    assert [step for step, _ in points("dev/ce")] == [4, 8, 12]
    for name in ("train_loss_ce", "dev_loss_ce"):
        logged = dict(points(f"epoch/{name}"))
        assert logged == pytest.approx({epoch: own[name] for epoch, (_, own) in scores().items()})


def wandb_records(folder):
    from wandb.proto.wandb_internal_pb2 import Record

    content = next(folder.glob("*.wandb")).read_bytes()
    assert len(content) < 32768  # One block of the log, so no record is split.
    place = 7  # The headers of the file and of each record have this length.
    while place < len(content):
        size = int.from_bytes(content[place + 4 : place + 6], "little")
        yield Record.FromString(content[place + 7 : place + 7 + size])
        place += 7 + size


def test_wandb_gets_one_run_across_a_restart():
    pytest.importorskip("wandb", reason="the extra 'wandb' is not installed")
    offline = {"WANDB_MODE": "offline", "WANDB_ERROR_REPORTING": "false", "WANDB_CONSOLE": "off", "HOME": os.getcwd()}
    keys = "wandb_opts = {'project': 'digits', 'log_every_n_train_steps': 2, 'settings': {'x_disable_stats': True}}"
    write_config(keys, "def epoch_start(*, epoch, **_): 1 / (epoch - 2)")
    run_fork(status=1, **offline)
    write_config(keys, "num_epochs = 3")
    run_fork(**offline)

    records = [record for folder in sorted(Path("wandb").glob("offline-run-*")) for record in wandb_records(folder)]
    runs = {(r.run.run_id, r.run.project, r.run.job_type) for r in records if r.HasField("run")}
    assert [facts[1:] for facts in runs] == [("digits", "train")]
    assert [record.exit.exit_code for record in records if record.HasField("exit")] == [1, 0]
    rows = [{i.key or i.nested_key[0]: json.loads(i.value_json) for i in r.history.item} for r in records]
    assert [row["_step"] for row in rows if "train_step/learning_rate" in row] == [0, 2, 4, 6, 8, 10]
    dev = {row["epoch"]: row["dev/ce"] for row in rows if "dev/ce" in row}
    assert dev == {epoch: own["dev_loss_ce"] for epoch, (_, own) in scores().items()}


def profiled_steps():
    events = json.loads(Path("torch_profile.json").read_text())["traceEvents"]
    assert any(event["name"] == "aten::linear" for event in events)
    return sorted(event["name"] for event in events if event["name"].startswith("ProfilerStep#"))


def test_a_profile_ends_the_run_without_a_save():
    run("torch_profile, train = True, {'class': Frames, 'size': 90}")
    assert profiled_steps() == ["ProfilerStep#18", "ProfilerStep#19", "ProfilerStep#20"]
    assert not names() and not os.path.exists("learning_rates")


@pytest.mark.parametrize("reduce_type", ["grad", "param"])
def test_two_ranks_end_with_their_profiles(reduce_type):
    profile = "torch_profile = {'ranks': 'all', 'schedule': {'skip_first': 0, 'wait': 0, 'warmup': 1, 'active': 2}}"
    write_config(RANKS, distributed(reduce_type), profile)
    run_ranks(2)
    assert sorted(map(str, Path().glob("*.json"))) == ["torch_profile.rank0.json", "torch_profile.rank1.json"]


@pytest.mark.parametrize(("once", "traces"), [(True, 1), (False, 2)])
def test_a_training_can_go_on_after_its_profile(capsys, once, traces):
    schedule = {"skip_first": 0, "wait": 0, "warmup": 1, "active": 2}
    run(f"torch_profile = {{'exit_after_profile': False, 'once': {once}, 'schedule': {schedule}}}")
    assert capsys.readouterr().out.count("Wrote the profile") == traces
    assert profiled_steps() == ["ProfilerStep#1", "ProfilerStep#2"]
    assert "epoch.002.pt" in names()


def test_progress_counts_the_epochs_and_the_time_left_for_all(monkeypatch, capsys):
    monkeypatch.setattr("returnn_core._progress._REDRAW_SECONDS", 0)
    monkeypatch.setattr("returnn_core._progress._LINE_SECONDS", 0)

    def ten_seconds_a_step(self, current):
        current.seconds = 10.0 * current.steps

    monkeypatch.setattr("returnn_core_training.observers.Observers._count_time", ten_seconds_a_step)
    run("num_epochs = 3")
    left = re.findall(r"Epoch 1 of 3, train: .* (\d:\d\d:\d\d) left in all, ce", capsys.readouterr().out)
    assert left == ["0:01:50", "0:01:40", "0:01:30", "0:01:20"]


SCRIPT = """
import glob, logging, random, sys, threading
import returnn_core, returnn_core_compat

returnn_core_compat.install()  # As a run does, for good.

def surroundings():
    handlers = [signal.getsignal(number) for number in signal.valid_signals()]
    threads = [thread.name for thread in threading.enumerate() if not thread.daemon]
    torchs = torch.is_grad_enabled(), torch.get_default_dtype(), torch.get_num_threads()
    logs = [logging.getLogger(name).handlers[:] for name in (None, "returnn_core")]
    return handlers, threads, torchs, logs, sys.path[:], sys.stdout, sys.excepthook, os.getcwd()

keys = "backend device train dev extern_data batch_size max_seqs optimizer learning_rate get_model train_step"
config = {key: globals()[key] for key in keys.split()}
import torch._dynamo  # Every optimizer does, and in torch 2.6 that adds to sys.path.
before = surroundings()
whole = returnn_core.run(config, num_epochs=2)
returnn_core.run(config, num_epochs=1, model="models/epoch")
resumed = returnn_core.run(config, num_epochs=2, model="models/epoch")
finished = returnn_core.run(config, num_epochs=2, model="models/epoch")
for path in glob.glob("models/*.opt.pt"):
    os.remove(path)
tidied = returnn_core.run(config, num_epochs=2, model="models/epoch", use_train_proc_manager=True)
for result in (resumed, finished, tidied):
    assert result.scores == whole.scores and list(result.scores) == [1, 2]
    assert torch.equal(result.model[0].weight, whole.model[0].weight)
try:
    returnn_core.run(config, model="other/epoch", best_score={"key": "none"})
except returnn_core.UserError:
    assert surroundings() == before, (surroundings(), before)
    print("All is as it was.")
"""


def test_a_script_trains_again_and_again_with_its_own_classes():
    Path("script.py").write_text(BASE + SCRIPT)
    result = subprocess.run([sys.executable, "script.py"], capture_output=True, text=True)
    assert result.stdout.endswith("All is as it was.\n"), result.stderr
