"""The moving average of the weights, and saves without the frozen ones."""

import os

import pytest
import torch
from torch.optim.swa_utils import AveragedModel, get_ema_multi_avg_fn

from engine_torch.helpers import ONE_WEIGHT, run, same_weights, scores, weights, write_config
from engine_torch.ranks import RANKS, distributed, run_ranks
from returnn_core._cli.main import main

AVERAGE = "weight_average = {'decay': 0.75}"
ELSEWHERE = "model, learning_rate_file = 'unbroken/epoch', 'unbroken/scores'"
STOP = """
step_without_stop = train_step
def train_step(**arguments):
    if get_run_ctx().train_flag and get_run_ctx().step == {}:
        signal.raise_signal(signal.SIGTERM)
    step_without_stop(**arguments)
"""
# Only the last layer is trained. The others keep their random values, or get those of base.pt.
FROZEN = """
save_frozen_weights = False
build = get_model
def get_model(**_):
    model = build()
    model[:3].requires_grad_(False)
    return model
"""
BASES = [
    "",
    "import_model_train_epoch1 = 'base.pt'",
    "preload_from_files = {'base': {'filename': 'base.pt', 'init_for_train': True}}",
]


def average(path="models/epoch.002.pt"):
    return torch.load(path, weights_only=True)["average"]


def write_base(seed):
    torch.manual_seed(seed)
    layers = [torch.nn.Linear(3, 5), torch.nn.Dropout(), torch.nn.LayerNorm(5), torch.nn.Linear(5, 4)]
    torch.save({"model": torch.nn.Sequential(*layers).state_dict()}, "base.pt")


def test_the_average_is_torchs_is_evaluated_and_leaves_the_training_alone():
    keys = "dev, num_epochs, accum_grad_multiple_step = {'class': Frames, 'size': 1}, 2, 2"
    run(ONE_WEIGHT, AVERAGE, keys)
    model = torch.nn.ParameterDict({"w": torch.zeros(())})
    expected = AveragedModel(model, multi_avg_fn=get_ema_multi_avg_fn(0.75))
    for _ in range(4):
        model["w"].data -= 2
        expected.update_parameters(model)
    assert weights()["w"] == -8
    assert average()["w"] == expected.module["w"] == scores()[2][1]["dev_loss_line"]
    assert run(ONE_WEIGHT, AVERAGE, keys, "task = 'eval'") == [expected.module["w"]]
    assert run(ONE_WEIGHT, keys, "task = 'eval'") == [-8]


@pytest.mark.parametrize("base", BASES)
def test_a_training_with_an_average_and_without_frozen_weights_resumes_exactly(capsys, base):
    write_base(1)
    parts = FROZEN, AVERAGE, base, "num_epochs = 3"
    run(*parts, ELSEWHERE, "save_frozen_weights = True")
    run(*parts, "num_epochs = 1")
    run(*parts, STOP.format(6), status=143)
    run(*parts)
    whole = weights("unbroken/epoch.003.pt")
    assert same_weights(weights("models/epoch.003.pt"), {name: whole[name] for name in ("3.weight", "3.bias")})
    assert same_weights(average("models/epoch.003.pt"), average("unbroken/epoch.003.pt"))
    assert scores() == scores("unbroken/scores")
    capsys.readouterr()
    run(*parts, "task = 'eval'")
    assert f"dev_loss_ce {scores()[3][1]['dev_loss_ce']!r}" in capsys.readouterr().out


@pytest.mark.parametrize("base", BASES)
def test_another_base_model_is_refused(error_of, base):
    write_base(1)
    run(FROZEN, base, "num_epochs = 1")
    write_base(2)
    for task in ("train", "eval"):
        message = error_of(FROZEN, base, f"random_seed, task = 5, {task!r}")
        assert "another base model: '0.weight', '0.bias' differ" in message
    assert os.path.exists("models/epoch.001.pt")


def test_a_weight_that_was_trained_before_it_was_frozen_is_saved():
    freeze = "def epoch_start(*, model, epoch, **_): model[0].requires_grad_(epoch == 1)"
    run(FROZEN, freeze, "optimizer['param_groups_custom'] = lambda model, **_: list(model.parameters())")
    assert list(weights()) == ["0.weight", "0.bias", "3.weight", "3.bias"]


def test_the_mean_of_such_checkpoints_loads():
    run(FROZEN)
    assert (
        main(
            [
                "average-checkpoints",
                "--checkpoints",
                "models/epoch.001.pt",
                "models/epoch.002.pt",
                "--output_path",
                "mean.pt",
            ]
        )
        == 0
    )
    run(FROZEN, "task, load = 'eval', 'mean.pt'")


@pytest.mark.parametrize("reduce_type", ["grad", "param", "fsdp"])
def test_all_of_it_resumes_exactly_on_two_ranks(reduce_type):
    steering = """
    save_frozen_weights, num_epochs = False, 9
    best_score, early_stopping = {"key": "dev_loss_epoch"}, {"patience": 2}
    counts = {"steps": 0}
    saved_state = {"counts": counts}

    def get_model(**_):
        model = Net()
        model.layers[0].requires_grad_(False)
        return model

    def train_step(*, model, extern_data, **_):
        cross_entropy(model=model, extern_data=extern_data)
        counts["steps"] += 1 + RANK
        for name, value in (("epoch", get_run_ctx().epoch), ("counted", counts["steps"])):
            get_run_ctx().mark_as_loss(torch.tensor(float(value)), name, as_error=True)
    """
    parts = RANKS, distributed(reduce_type), AVERAGE, steering
    write_config(*parts, ELSEWHERE)
    run_ranks(2)
    write_config(*parts, "num_epochs = 1")
    run_ranks(2)
    write_config(*parts)
    assert "ended by early_stopping" in run_ranks(2)
    assert scores() == scores("unbroken/scores") and max(scores()) == 3
    assert "layers.0.weight" not in weights("models/epoch.003.pt")
    assert same_weights(average("models/epoch.003.pt"), average("unbroken/epoch.003.pt"))
    assert average()["layers.1.weight"].shape == (4, 5)
