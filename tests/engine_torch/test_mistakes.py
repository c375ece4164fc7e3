"""Unusual values. `run` refuses the wrong ones before it trains, and `check` finds them too."""

import pytest

from engine_torch.helpers import names, run, same_weights, weights
from returnn_core._cli.main import main


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model = nn.Linear(1, 1)", "model is of the type Linear"),
        ("learning_rate_file = False", "learning_rate_file is of the type bool"),
        ("os.makedirs('d', exist_ok=True); learning_rate_file = 'd'", "not a regular file"),
        ("learning_rate = [0.1, 0.2]", "or learning_rates for a list"),
        ("gradient_clip = (1, 5)", "Use one number"),
        ("learning_rate_decay = -0.5", "Use a positive factor"),
        ("num_allowed_consec_invalid_gradient_steps = -1", "0 or more"),
        ("def epoch_end(*, losses, **_): pass", "epoch_end cannot be called with the keywords epoch, step, model"),
        ("batch_size = lambda epoch: 10", "Write it as batch_size(*, epoch,"),
        ("get_model = lambda size, **_: None", "'size'"),
        ("optimizer['epsilon'] = '1e-8'", "'eps': '1e-8'"),
        ("optimizer['betas'] = 0.9", "'betas': 0.9"),
        ("optimizer.update(eps=1e-3, epsilon=1e-8)", "mean the same"),
        ("optimizer = {'class': 'lbfgs'}", "needs to repeat steps"),
        ("optimizer = {'class': type('Own', (torch.optim.SGD,), {}), 'momentun': 1}", "Did you mean 'momentum'?"),
        ("optimizer.update(weight_decay=1, weight_decay_modules_blacklist=5)", "List classes"),
        ("optimizer['weight_decay_custom_include_check'] = 5", "Use a function"),
        ("optimizer['param_groups_custom'] = lambda **_: None", "returned None"),
        ("grad_scaler = {'init_scale': 'a'}", "init_scale of grad_scaler"),
        ("grad_scaler = {'growth_factor': 0.5}", "growth factor"),
        ("device = 'xla'", "torch finds none"),
        ("preload_from_files = {'a': {'filename': None, 'prefix': 5}}", "prefix is 5"),
        ("preload_from_files = {'a': {'filename': None, 'var_name_mapping': ['w']}}", "var_name_mapping is ['w']"),
        ("log = 'config.py/log'", "config.py/log"),
        ("log = ['.']", "log"),
        ("log = 5", "Use a list of file names"),
        ("log_verbosity = 6", "0 to 5"),
        ("stall_report_minutes = -1", "stall_report_minutes is -1"),
        ("use_tensorboard, tensorboard_opts = True, {'logdir': 'x'}", "Did you mean 'log_dir'?"),
    ],
)
def test_run_and_check_name_the_same_mistake(error_of, capsys, change, message):
    assert message in error_of(change)
    assert not names("epoch*")
    assert main(["check", "config.py"]) == 1
    assert message in capsys.readouterr().out


def test_other_spellings_of_the_same_training():
    run("model, learning_rate_file = 'usual/epoch', None")
    run("import pathlib", "model, optimizer, newbob_multi_num_epochs = pathlib.Path(model), torch.optim.Adam, 0")
    assert same_weights(weights(), weights("usual/epoch.002.pt"))


def test_a_seed_may_have_any_size():
    run("random_seed = 2**70")
    assert "epoch.002.pt" in names()
