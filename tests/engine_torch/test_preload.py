import pytest
import torch
from safetensors.torch import save_file

from engine_torch.helpers import run, weights

MODEL = """
learning_rate, num_epochs = 0.0, 1
def get_model(**_):
    model = nn.Sequential(nn.Linear(3, 4), nn.Linear(4, 4))
    for parameter in model.parameters():
        nn.init.zeros_(parameter)
    return model
load_model_post_hooks = [lambda model, **_: seen.extend(int(v.flatten()[0]) for v in model.state_dict().values())]
"""


@pytest.fixture(autouse=True)
def files():
    first = {"weight": torch.full((4, 3), 1.0), "bias": torch.full((4,), 2.0)}
    torch.save({"model": first}, "first.pt")
    torch.save({"bias": torch.full((4,), 3.0)}, "bare.pt")
    save_file(first, "first.safetensors")


def entries(**by_name):
    defaults = {"filename": "first.pt", "prefix": "0.", "init_for_train": True}
    return f"preload_from_files = { {name: defaults | options for name, options in by_name.items()} }"


BARE = {"filename": "bare", "checkpoint_key": None}


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        (entries(a={}), [1, 2, 0, 0]),
        (entries(a={"filename": "first.safetensors"}), [1, 2, 0, 0]),
        (entries(a={"init_for_train": False}), [0, 0, 0, 0]),
        (entries(a={"init_for_train": False}) + "; task = 'eval'", [1, 2, 0, 0]),
        (entries(a={}) + "; task = 'eval'", [0, 0, 0, 0]),
        (entries(a=BARE, b={}), [1, 3, 0, 0]),
        (entries(a={"ignore_params_prefixes": ["0.w"], "ignore_missing": True}), [0, 2, 0, 0]),
        (entries(a=BARE, b={"filename": None, "pattern": "*.weight"}), [0, 3, 0, 0]),
        (entries(a={"var_name_mapping": {"1.bias": "0.bias"}, "ignore_missing": True}), [1, 0, 0, 2]),
        (
            entries(a=BARE)
            + "; preload_from_files['a']['custom_missing_load_func'] = lambda shape, **_: 7 * torch.ones(shape)",
            [7, 3, 0, 0],
        ),
    ],
)
def test_what_is_loaded(keys, expected):
    assert run(MODEL, keys) == expected


def test_a_resumed_training_does_not_preload_again():
    run(MODEL)
    assert run(MODEL, entries(a={}), "num_epochs = 2") == [0, 0, 0, 0]


@pytest.mark.parametrize(("key", "expected"), [("import_model_train_epoch1", [1, 2, 0, 0]), ("load", [0, 0, 0, 0])])
def test_init_for_train_applies_over_imported_weights_but_not_over_loaded_ones(key, expected):
    run(MODEL, "model, learning_rate_file = 'old/epoch', None")
    assert run(MODEL, entries(a={}), f"{key}, start_epoch = 'old/epoch.001', 1") == expected


def test_always_makes_buffers_that_are_loaded_in_every_run_and_never_saved():
    always = entries(a={"init_for_train": "always"})
    run(MODEL, always, "learning_rate = 0.1")
    assert list(weights("models/epoch.001.pt")) == ["1.weight", "1.bias"]
    record = (
        "num_epochs, load_model_post_hooks, epoch_end = 2, [], lambda model, **_: seen.append(model[0].bias.tolist())"
    )
    assert run(MODEL, always, record) == [[2, 2, 2, 2]] * 2


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"prefix": ""}, "The file gives 'weight', 'bias', and the model has '0.weight'"),
        ({"prefix": "1."}, "size mismatch for 1.weight"),
        (BARE, "nothing supplies the model's entries '0.weight'"),
        ({"filename": "bare.pt"}, "Set checkpoint_key"),
        ({"filename": "config.py"}, "no torch file"),
    ],
)
def test_files_that_do_not_fit(error_of, options, message):
    assert message in error_of(MODEL, entries(a=options))
