"""Where a run starts: `load`, `load_epoch`, `start_epoch` and the task, and the records of earlier trainings."""

import csv
import functools
import os
import shutil
import sys
from pathlib import Path

import pytest
import torch

from engine_torch.helpers import run, scores, write_config
from returnn_core._cli.main import main

# A weight tells its file: 1 to 4 under `model`, and 100 more than the epoch elsewhere. So does the momentum.
FIRST_STEP = """
num_epochs, dev = 12, None
forward_data, forward_callback = {"class": Frames}, ForwardCallback

class Noting(torch.optim.SGD):
    def load_state_dict(self, state):
        seen.append(f"momentum {state['state'][0]['momentum_buffer'].item():g}")

optimizer = {"class": Noting}

def get_model(*, epoch, step, **_):
    seen.append(f"built for {epoch} {step}")
    return nn.ParameterDict({"w": nn.Parameter(torch.zeros(()))})

def train_step(*, model, **_):
    seen.append(f"weight {model['w'].item():g} at {get_run_ctx().epoch} {get_run_ctx().step}")
    raise SystemExit

forward_step = train_step
"""
NUMBERED, PLAIN, IMPORT = "load = 'old/epoch.003'", "load = 'old/best'", "import_model_train_epoch1 = 'old/epoch.008'"
FORWARD = "task = 'forward'"


def put(stem, epoch, value):
    Path(stem).parent.mkdir(exist_ok=True)
    facts = {"epoch": epoch, "step": 10 * epoch}
    torch.save({"model": {"w": torch.tensor(float(value))}, **facts}, f"{stem}.pt")
    state = torch.optim.SGD([torch.zeros(())]).state_dict() | {"state": {0: {"momentum_buffer": torch.tensor(value)}}}
    torch.save({"optimizer": state, "param_names": ["w"], **facts}, f"{stem}.opt.pt")


def put_files(last_epoch):
    for epoch in range(1, last_epoch + 1):
        put(f"models/epoch.{epoch:03d}", epoch, epoch)
    for name, epoch in [("epoch.003", 3), ("epoch.008", 8), ("best", 9)]:
        put(f"old/{name}", epoch, 100 + epoch)


def first_step(last_epoch, keys):
    put_files(last_epoch)
    with pytest.raises(SystemExit):
        run(FIRST_STEP, "learning_rate_file = None", *keys)
    return ", ".join(sys.modules["__returnn_config__"].seen)


def recorded_rows(task, saved):
    """What RETURNN did with each combination of the keys, when the epochs up to `saved` were under `model`."""
    with open(Path(__file__).with_name("start_table.tsv"), newline="") as file:
        rows = csv.DictReader(file, delimiter="\t")
        return [row for row in rows if (row["task"], row["saved"]) == (task, str(saved))]


def outcome_of(row):
    write_config(FIRST_STEP, "learning_rate_file = None")
    keys = ("task", "load", "load_epoch", "start_epoch", "import_model_train_epoch1")
    arguments = [part for key in keys if row[key] != "-" for part in (f"++{key}", row[key])]
    try:
        status = main(["run", "config.py", *arguments])
    except SystemExit:
        return ", ".join(sys.modules["__returnn_config__"].seen)
    assert status == 1
    return "error"


@pytest.mark.parametrize("saved", [0, 4])
@pytest.mark.parametrize("task", ["train", "forward"])
def test_each_combination_starts_as_in_returnn_or_says_what_it_does(capsys, task, saved):
    put_files(saved)
    rows = recorded_rows(task, saved)
    assert len(rows) == 3 * 3 * 3 * 2
    for row in rows:
        outcome = outcome_of(row)
        has_warned = "warning: " in capsys.readouterr().out
        if row["here"] == "the same":
            assert outcome == row["RETURNN"], row
        else:
            assert outcome == row["here"], row
            assert has_warned or "error" in (outcome, row["RETURNN"]), row


@pytest.mark.parametrize(
    ("last_epoch", "keys", "expected", "warning"),
    [
        (4, [PLAIN, "start_epoch = 4"], "built for 3 29, momentum 3, weight 3 at 4 30", "'load' has no effect"),
        (4, [IMPORT, "start_epoch = 1"], "built for 0 79, weight 108 at 1 80", "are written anew"),
        (4, [FORWARD, NUMBERED, "start_epoch = 1"], "built for 3 29, weight 103 at 3 29", "start_epoch has no effect"),
        (4, [FORWARD, "start_epoch = 1"], "built for 4 39, weight 4 at 4 39", "start_epoch has no effect"),
        (4, ["load_epoch = 2"], "built for 4 39, momentum 4, weight 4 at 5 40", "load_epoch has no effect"),
        (0, [PLAIN, "load_epoch = 2"], "built for 2 89, momentum 109, weight 109 at 3 90", ""),
        (0, [IMPORT, "import_keeps_step = False"], "built for 0 0, weight 108 at 1 0", ""),
        (4, [FORWARD, "forward_at_saved_step = True"], "built for 4 40, weight 4 at 4 40", ""),
        (0, [FORWARD, "allow_random_model_init = True"], "built for 1 0, weight 0 at 1 0", ""),
    ],
)
def test_starts_by_rules_of_our_own(capsys, last_epoch, keys, expected, warning):
    assert first_step(last_epoch, keys) == expected
    assert warning in capsys.readouterr().out


@pytest.mark.parametrize(
    ("last_epoch", "keys", "named"),
    [
        (4, ["start_epoch, load_epoch = 4, 2"], "start_epoch is 4, which goes on from epoch 3, but load_epoch is 2"),
        (0, [IMPORT, "load_epoch = 2"], "models/epoch.002.pt"),
        (0, ["start_epoch = 4"], "start_epoch is 4"),
        (0, [FORWARD], "'model' is models/epoch, but there is no checkpoint"),
    ],
)
def test_keys_that_name_nothing_or_disagree_are_refused(error_of, last_epoch, keys, named):
    put_files(last_epoch)
    assert named in error_of(FIRST_STEP, *keys)


def test_no_fresh_start_over_scores_whose_checkpoints_are_gone(error_of):
    run("num_epochs = 1")
    shutil.move("models", "moved")
    before = Path("learning_rates").read_text()
    for more in ("", "import_model_train_epoch1 = 'moved/epoch.001'"):
        assert "learning_rates has the scores of epochs up to 1, but there is no checkpoint" in error_of(more)
    assert Path("learning_rates").read_text() == before
    run(arguments=["++start_epoch", 1])
    assert list(scores()) == [1, 2]


def test_a_lower_num_epochs_trains_over_no_later_checkpoint_unasked(error_of, capsys):
    run("num_epochs, cleanup_old_models = 5, {'keep_last_n': 1, 'keep_best_n': 0, 'keep': []}")
    assert "epoch.005.pt is left of an earlier training, but num_epochs is 2" in error_of()
    put("other/epoch.001", 1, 1)
    put("other/epoch.005", 5, 5)
    first_step(0, ["model, num_epochs = 'other/epoch', 3"])
    assert "To go on from other/epoch.005.pt, raise num_epochs" in capsys.readouterr().out


def test_epochs_that_were_never_saved_are_trained_again_with_a_warning(capsys):
    crash = "def epoch_start(*, epoch, **_): 1 / (2 - epoch)"
    with pytest.raises(ZeroDivisionError):
        run("save_interval = 2", crash)
    run("save_interval = 2")
    assert "warning: The epochs up to 1 in learning_rates were never saved" in capsys.readouterr().out


class Trap:
    def __reduce__(self):
        return open, ("executed", "w")


def add_to_optimizer_file(change):
    """As older releases of RETURNN wrote it."""
    content = torch.load("models/epoch.001.opt.pt")
    change(content)
    torch.save(content, "models/epoch.001.opt.pt")
    os.remove("models/epoch.001.manifest.json")


def test_pickled_options_in_an_optimizer_file_are_passed_over_and_not_run():
    options = {
        "class": torch.optim.Adam,
        "check": functools.partial(put, epoch=1),
        "list": [torch.nn.LayerNorm, Trap()],
    }

    def change(content):
        content["optimizer_opts"] = options
        content["optimizer"]["param_groups"][0]["check"] = put

    run("model, learning_rate_file = None, 'unbroken'")
    run("num_epochs = 1")
    add_to_optimizer_file(change)
    run()
    assert scores() == scores("unbroken")
    assert not os.path.exists("executed")


def test_a_pickled_object_in_the_optimizers_state_is_refused(error_of):
    run("num_epochs = 1")
    add_to_optimizer_file(lambda content: content["optimizer"]["state"][0].update(more=Trap()))
    assert "could run code" in error_of()
    assert not os.path.exists("executed")
