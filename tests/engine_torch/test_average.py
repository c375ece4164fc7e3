import os

import pytest
import torch

from engine_torch.helpers import run, weights
from returnn_core._cli.main import main


def average(*paths, out="average.pt", status=0):
    assert main(["average-checkpoints", "--checkpoints", *paths, "--output_path", out]) == status


def save(path, model, **more):
    torch.save({"model": model, **more}, path)
    return path


def test_the_average_of_a_training_loads_like_any_checkpoint():
    run("num_epochs = 3")
    average("models/epoch.003.pt", "models/epoch.001", out="new/average.pt")
    result, parts = torch.load("new/average.pt"), [weights(f"models/epoch.00{epoch}.pt") for epoch in (3, 1)]
    for key, value in result["model"].items():
        torch.testing.assert_close(value, (parts[0][key] + parts[1][key]) / 2)
    assert [result[key] for key in ("epoch", "step", "merged_epochs", "merged_steps")] == [3, 12, [3, 1], [12, 4]]
    run("task, load = 'eval', 'new/average.pt'")


def test_counts_become_floats_half_precision_does_not_overflow_and_the_rest_comes_from_the_first():
    def model(count, note):
        return {"count": torch.tensor(count), "half": torch.tensor([6e4], dtype=torch.half), "_extra_state": note}

    torch.save(model(2, "bare"), "b.pt")
    average(save("a.pt", model(1, "first"), epoch=5, step=9, note="kept"), "b.pt")
    result = torch.load("average.pt")
    assert (result["model"]["count"].dtype, result["model"]["count"].item()) == (torch.float32, 1.5)
    assert (result["model"]["half"].dtype, result["model"]["half"].item()) == (torch.half, 6e4)
    assert (result["model"]["_extra_state"], result["note"], result["epoch"]) == ("first", "kept", 5)


@pytest.mark.parametrize(
    ("other", "message"),
    [
        ({"model": {"w": torch.ones(2), "v": torch.ones(1)}}, "Only one of a.pt and b.pt has 'v'"),
        ({"model": {"w": torch.ones(1)}}, "have 'w' in the shapes [(1,), (2,)]"),
        ({"optimizer": {}}, "b.pt holds no model"),
    ],
)
def test_models_that_differ_are_refused(other, message, capsys):
    torch.save(other, "b.pt")
    average(save("a.pt", {"w": torch.ones(2)}), "b.pt", status=1)
    assert message in capsys.readouterr().err
    assert not os.path.exists("average.pt")


def test_only_an_earlier_average_is_replaced():
    a, b = save("a.pt", {"w": torch.tensor(1.0)}), save("b.pt", {"w": torch.tensor(3.0)})
    average(a)
    average(a, b)
    average(a, out=b, status=1)
    average(a, "average.pt", status=1)
    assert (weights("average.pt")["w"], weights(b)["w"]) == (2, 3)
