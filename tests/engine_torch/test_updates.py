import numpy as np
import pytest
import torch

from engine_torch.helpers import ONE_WEIGHT, names, run, same_weights, scores, weights

FIRST = "models/epoch.001.pt"


@pytest.mark.parametrize(
    ("keys", "expected"),
    [
        ("", [0, -1, -2, -3]),
        ("accum_grad_multiple_step, num_epochs = 3, 2", [0, 0, 0, -3, -3, -3, -3, -6]),
        ("accum_grad_multiple_step = lambda global_train_step, **_: 2 if global_train_step else 1", [0, -1, -1, -3]),
        ("gradient_clip = 0.5", [0, -0.5, -1, -1.5]),
        ("gradient_clip_global_norm = 0.25", [0, -0.25, -0.5, -0.75]),
        ("torch_amp, accum_grad_multiple_step, gradient_clip = 'bfloat16', 2, 1.5", [0, 0, -1.5, -1.5]),
        ("dynamic_learning_rate = lambda epoch_continuous, **_: 1 + epoch_continuous", [0, -1, -2.25, -3.75]),
        (
            "optimizer['param_groups_custom'] = lambda model, **_: "
            "[{'params': model.parameters(), 'learning_rate_multiplier': 2}]",
            [0, -2, -4, -6],
        ),
    ],
)
def test_the_path_of_one_weight(keys, expected):
    assert run(ONE_WEIGHT, keys) == pytest.approx(expected, rel=1e-5)


def test_the_logged_norm_is_unscaled_unclipped_and_averaged_over_updates(capsys):
    run(ONE_WEIGHT, "log_grad_norm, gradient_clip, accum_grad_multiple_step, torch_amp = True, 0.1, 3, 'bfloat16'")
    assert scores()[1][1]["train_loss_grad_norm:p2"] == 3
    assert "The last 1 batches make no whole update" in capsys.readouterr().out


def test_the_optimizers_groups_do_not_change_how_the_clipped_norm_is_rounded():
    keys = "gradient_clip_global_norm, train['size'] = 0.01, 60"
    run(keys)
    groups = "lambda model, **_: [{'params': [p]} for p in reversed(list(model.parameters()))]"
    run(keys, f"optimizer['param_groups_custom'], model, learning_rate_file = {groups}, 'grouped/epoch', None")
    assert same_weights(weights(), weights("grouped/epoch.002.pt"))


def test_reported_losses_do_not_vary_with_accumulation():
    run("learning_rate, model = 0.0, None")
    run("learning_rate, model, accum_grad_multiple_step, learning_rate_file = 0.0, None, 3, 'accumulated'")
    assert scores() == scores("accumulated")


def test_gradient_noise_is_cut_at_two_deviations():
    steps = np.diff(run(ONE_WEIGHT, "slope, gradient_noise, max_seqs = (lambda: 0.0), 0.5, 1; train['size'] = 300"))
    assert 0.9 < abs(steps).max() <= 1.0001
    assert steps.std() == pytest.approx(0.44, abs=0.05)


def test_a_non_finite_loss_stops_the_run_and_names_the_batch(error_of):
    message = error_of(ONE_WEIGHT, "train = {'class': Frames}; slope = lambda: np.inf if len(seen) == 2 else 1")
    assert "'line' is not finite" in message and "'seq-3', 'seq-4', 'seq-5'" in message and "lengths 5, 6, 2" in message
    assert not names("*.pt")


def test_invalid_gradients_are_skipped_within_a_budget(error_of):
    invalid = "stop_on_nonfinite_train_score, slope = False, lambda: np.nan if len(seen) in (2, 3) else 1"
    assert "in 2 updates in a row" in error_of(ONE_WEIGHT, invalid, "num_allowed_consec_invalid_gradient_steps = 1")
    assert run(ONE_WEIGHT, invalid, "num_allowed_consec_invalid_gradient_steps = 2") == [0, -1, -1, -1]
    assert np.isnan(scores()[1][1]["train_loss_line"])


def test_autocast_surrounds_the_step_and_the_scaler_resumes():
    amp = """
    torch_amp, grad_scaler = "bfloat16", {"init_scale": 4.0, "growth_interval": 3}
    def train_step(*, model, extern_data, **_):
        seen.append(model(extern_data["data"].raw_tensor).dtype)
        cross_entropy(model=model, extern_data=extern_data)
    """
    assert set(run(amp, "num_epochs = 1")) == {torch.bfloat16}
    run(amp)
    state = torch.load("models/epoch.002.opt.pt")["returnn_core"]["grad_scaler"]
    assert (state["scale"], state["_growth_tracker"]) == (16, 2)


def test_default_float_dtype():
    run("default_float_dtype = 'float64'")
    assert weights()["0.weight"].dtype == torch.float64
    assert torch.get_default_dtype() == torch.float32


@pytest.mark.parametrize(
    ("options", "decayed"),
    [
        ("{}", ["0.weight", "3.weight"]),
        ("{'weight_decay_modules_blacklist': ['torch.nn.Linear']}", ["2.weight"]),
        (
            "{'weight_decay_custom_include_check': lambda module, **_: isinstance(module, nn.LayerNorm) or None}",
            ["0.weight", "2.bias", "2.weight", "3.weight"],
        ),
    ],
)
def test_weight_decay_groups(options, decayed):
    run(f"num_epochs, optimizer = 1, {{'class': 'torch.optim.AdamW', 'weight_decay': 0.1}} | {options}")
    saved = torch.load("models/epoch.001.opt.pt")
    groups = [
        (g["weight_decay"], [saved["param_names"][i] for i in g["params"]]) for g in saved["optimizer"]["param_groups"]
    ]
    assert groups == [(0.1, decayed), (0, sorted(weights(FIRST).keys() - decayed))]


OWN_GROUPS = """
def own_groups(*, model, rf_model, optimizer_opts, **_):
    spared = optimizer_opts.pop("weight_decay_modules_blacklist", None)
    facts = {"spared": spared, "is_plain": rf_model is None, "scale": optimizer_opts.pop("own_scale")}
    return [{"params": model.parameters(), **facts}]

optimizer |= {"param_groups_custom": own_groups, "weight_decay_modules_blacklist": ["torch.nn.Linear"], "own_scale": 2}
"""


def test_a_function_for_the_groups_sees_the_options_for_weight_decay():
    run(OWN_GROUPS, "num_epochs = 1")
    (group,) = torch.load("models/epoch.001.opt.pt")["optimizer"]["param_groups"]
    assert (group["spared"], group["is_plain"], group["scale"]) == (["torch.nn.Linear"], True, 2)


@pytest.mark.parametrize("cls", ["nn.Sequential", "type('Own', (nn.Sequential,), {'forward': lambda s, x: s[0](x)})"])
def test_compiling_changes_neither_keys_nor_numbers(cls):
    model = f"num_epochs, get_model = 1, lambda **_: {cls}(nn.Linear(3, 4))"
    run(model, "model, learning_rate_file = 'eager/epoch', None")
    graphs = run(model, "torch_compile = {'backend': lambda graph, _: seen.append(graph) or graph}")
    assert graphs
    assert same_weights(weights(FIRST), weights("eager/epoch.001.pt"))


@pytest.mark.cuda
def test_a_gpu_gives_the_scores_of_the_cpu():
    plain = "model, get_model = None, lambda **_: nn.Linear(3, 4)"
    run(plain)
    run(plain, "device, learning_rate_file, torch_log_memory_usage, reset_dev_memory_caches = 'gpu', 'gpu', True, True")
    assert scores("gpu")[2][1] == pytest.approx(scores()[2][1], rel=1e-3)


@pytest.mark.cuda
def test_a_gpu_resumes_its_dropout_and_scaler_within_an_epoch():
    gpu = """
    device, torch_amp, accum_grad_multiple_step, stop_at = "cuda", "float16", 2, None
    def train_step(*, extern_data, **kwargs):
        seen.append((extern_data["data"].raw_tensor.is_cuda, extern_data["data"].dims[1].dyn_size_ext.device))
        if get_run_ctx().step == stop_at:
            signal.raise_signal(signal.SIGTERM)
        cross_entropy(extern_data=extern_data, **kwargs)
    """
    assert set(run(gpu, "model, learning_rate_file = None, 'unbroken'")) == {(True, "cpu")}
    run(gpu, "stop_at = 2", status=143)
    run(gpu)
    assert scores()[2][1] == pytest.approx(scores("unbroken")[2][1], rel=1e-4)
