import os
import shutil

import pytest

from engine_torch.commanding import report
from engine_torch.helpers import names, run, scores

# The dev set's accuracy is best in epoch 3, and its other score in the last.
ACCURACY = """
best_score, num_epochs, max_seqs = {"key": "dev_loss_accuracy", "mode": "max"}, 8, 12
accuracies = [None, 0.2, 0.1, 0.7, float("nan"), 0.7, 0.6, 0.3, 0.5]

def train_step(**arguments):
    cross_entropy(**arguments)
    context = get_run_ctx()
    if not context.train_flag:
        context.mark_as_loss(torch.tensor(accuracies[context.epoch]), "accuracy", as_error=True)
"""
LOADED = """
build = get_model
def get_model(*, epoch, **_):
    seen.append(epoch)
    return build()
"""


def test_the_best_checkpoint_outlives_pruning_has_a_name_and_is_what_other_tasks_load():
    run(ACCURACY, "cleanup_old_models = {'keep_last_n': 1, 'keep_best_n': 0, 'keep': []}")
    assert names("*[0-9].pt") == ["epoch.003.pt", "epoch.008.pt"]
    assert os.readlink("models/epoch.best") == "epoch.003.pt"
    assert run(ACCURACY, LOADED, "task = 'eval'") == [3]
    assert run(ACCURACY, LOADED, "task, load_epoch = 'eval', 8") == [8]
    os.remove("learning_rates")
    shutil.move("models", "moved")
    assert run(ACCURACY, LOADED, "task, model = 'eval', 'moved/epoch'") == [3]
    assert run(LOADED, "task, load = 'eval', 'moved/epoch.best'") == [3]


def test_the_scores_command_knows_that_higher_is_better():
    run(ACCURACY, "num_epochs = 5")
    best = report("scores", "learning_rates")["runs"][0]["best"]
    assert best["dev_loss_accuracy"] == {"epoch": 3, "value": pytest.approx(0.7)}
    assert best["dev_loss_ce"]["epoch"] == 5


@pytest.mark.parametrize("interval", [1, 4])
def test_early_stopping_ends_with_a_checkpoint_and_stays_ended(capsys, interval):
    keys = f"early_stopping, save_interval = {{'patience': 2}}, {interval}"
    run(ACCURACY, keys, "num_epochs = 4")
    run(ACCURACY, keys)
    assert "early_stopping: dev_loss_accuracy has not improved for 2 epochs" in capsys.readouterr().out
    assert (max(scores()), names("*.pt")[-1]) == (5, "epoch.005.pt")
    for lost in ([], ["learning_rates"], [f"models/{name}" for name in names("*.opt.pt")]):
        for path in lost:
            os.remove(path)
        run(ACCURACY, keys)
        output = capsys.readouterr().out
        assert "begins" not in output and "ended by early_stopping" in output
    run(ACCURACY, keys, "early_stopping, resume_without_optimizer = {'patience': 3}, True")
    assert max(scores()) == 6


@pytest.mark.parametrize(
    ("keys", "fragment"),
    [
        ("best_score = {'key': 'dev_loss_c'}", "Did you mean 'dev_loss_ce'?"),
        ("best_score = {'key': 'dev_loss_ce', 'mode': 'high'}", "Use 'min' or 'max'"),
        ("early_stopping = 3", 'Use a dict such as {"patience": 5}'),
        ("best_score = {'mode': 'max'}", "needs the option 'key'"),
        ("early_stopping = {'patience': 2}", "needs the score to watch"),
        ("best_score, early_stopping = {'key': 'dev_loss_ce'}, {'patience': 0}", "patience of early_stopping is 0"),
    ],
)
def test_mistakes(error_of, keys, fragment):
    assert fragment in error_of(keys)


def test_epoch_end_gets_the_scores_of_its_pass():
    seen = run("num_epochs = 1; epoch_end = lambda *, scores, **_: seen.append(scores)")
    assert seen == [{"ce": scores()[1][1][f"{name}_loss_ce"]} for name in ("train", "dev")]
