import shutil
from pathlib import Path

import pytest

import returnn_core
from engine_torch.commanding import command, report, snapshot
from engine_torch.helpers import run, write_config
from returnn_core_training.process import checkpoint_lock, output_lock
from support import CONFORMANCE_FILES, ROOT, run_cli

CASES = ROOT / "tests" / "conformance" / "engine" / "public" / "cases"


def check(*parts, flags=(), status=0):
    write_config(*parts)
    return report("check", "config.py", *flags, status=status)


def assert_each_once(messages, *fragments):
    counts = {fragment: sum(fragment in message for message in messages) for fragment in fragments}
    assert counts == dict.fromkeys(fragments, 1) and len(messages) == len(fragments), "\n".join(messages)


def test_a_sound_config_gets_its_figures_and_leaves_no_file():
    write_config("train, log, use_tensorboard = {'class': Frames}, 'run.log', True\nprint('noise')")
    before = snapshot()
    lines = run_cli("check", "config.py", "++max_seqs", 4, "--step").stdout.splitlines()
    assert lines[0] == "train: 12 sequences stored, 12 sequences per epoch, 3 batches per epoch"
    # 45 frames, in batches that are padded to 5, 6 and 6.
    assert lines[2].split() == ["data", "float32", "[3]", "2", "3", "4", "6", f"{1 - 45 / 68:.1%}"]
    assert "Model: Sequential with 54 parameters. The next epoch is 1." in lines
    assert lines[-3].startswith("Largest batch of train: data (4, 6, 3), classes (4, 6), ce ")
    assert lines[-1] == "0 faults, 0 warnings."
    assert snapshot() == before


def test_faults_of_all_kinds_come_in_one_pass():
    faulty = """
    gradient_clipp, save_interval, gradient_noise = 1, 0, -1
    dev = {"class": "HDFDatset"}
    eval_datasets = {"other": {"class": Frames, "seq_ordering": "sortd"}}
    extern_data = {"data": {"dim": 7}, "clases": {"dim": 4, "sparse": True}}
    batch_size, max_seqs = -5, 0
    optimizer, learning_rates, learning_rate_control = {"class": "adamm"}, [0.1, "x"], "newbobb"
    cleanup_old_models, torch_amp, device, load = {"keep_last": 1}, "float17", "cudda", "absent"
    preload_from_files = {"a": {"filename": "gone.pt", "init_for_train": True}, "b": {"filename": None, "prefx": ""}}
    learning_rate_file = "config.py/rates"
    """
    assert_each_once(
        check(faulty, status=1)["faults"],
        *("'gradient_clipp'", "save_interval is 0", "gradient_noise is -1", "'HDFDatset'", "'sortd'", "(None, 7)"),
        *("no key 'clases'", "batch_size is -5", "max_seqs is 0", "'adamm'", "for epoch 2", "'newbobb'", "'keep_last'"),
        *("'float17'", "'cudda'", "absent.pt", "gone.pt", "'prefx'", "config.py/rates"),
    )


@pytest.mark.parametrize(
    ("part", "fragments"),
    [
        ("def broken(:", ["config.py, line"]),
        ("import absent_module", ["ModuleNotFoundError"]),
        ("task = 'trian'", ["Did you mean 'train'?"]),
        ("backend = 'jax'", ["'jax'"]),
        ("get_model = lambda **_: 1 / 0\noptimizer = {'class': 'sgd', 'momentun': 1}", ["ZeroDivision", "'momentun'"]),
        ("lerning_rate = learning_rate\ndel learning_rate", ["key 'lerning_rate'", "no learning rate"]),
        ("dynamic_learning_rate = lambda **_: None", ["The result of dynamic_learning_rate"]),
        ("max_seq_length = 1", ["All 12 sequences", "All 5 sequences"]),
        ("task, dev = 'eval', None", ["nothing to evaluate"]),
        (
            "task, forward_callback = 'forward', 3",
            ["'forward_step'", "no method 'init'", "reads the dataset 'eval'", "there is no checkpoint"],
        ),
    ],
)
def test_faults_are_named(part, fragments):
    assert_each_once(check(part, status=1)["faults"], *fragments)


def test_a_missing_config_is_a_fault():
    assert "fault: The file absent.py does not exist." in command("check", "absent.py", status=1)[0]


def test_a_running_training_is_checked_without_its_lock_and_without_repairs():
    run()
    Path("models/epoch.002.pt").write_bytes(b"cut")
    Path("models/epoch.003.pt.tmp_write").write_bytes(b"being written")
    Path("learning_rates").write_text("{1: Epoch")
    write_config("cleanup_old_models = {'keep_last_n': 1, 'keep_best_n': 0}")
    with checkpoint_lock("models/epoch"), output_lock("learning_rates"):
        before = snapshot()
        result = report("check", "config.py", "--step", "--deep")
        assert snapshot() == before
    assert (result["model"]["weights"], result["model"]["first_epoch"]) == ("models/epoch.001.pt", 2)
    assert any("epoch.002.pt has 3 bytes" in warning for warning in result["warnings"])
    assert any("set this file aside" in warning for warning in result["warnings"])


def test_weights_and_optimizer_state_have_to_fit():
    run()
    assert_each_once(check("optimizer, num_epochs = {'class': 'sgd'}, 3", status=1)["faults"], "saved by Adam")
    wider = "get_model = lambda **_: nn.Sequential(nn.Linear(3, 6))\noptimizer['bettas'] = 1"
    assert_each_once(check(wider, status=1)["faults"], "does not fit the model", "'bettas'")


def test_lost_sequences_are_warnings_unless_strict():
    Path("some.txt").write_text("seq-0\nseq-1\n")
    part = "max_seq_length = 5\ndev['seq_list_filter_file'] = 'some.txt'"
    assert check(part)["warnings"] == [
        "Dataset 'train': 2 of 12 sequences (16.7%) are lost to max_seq_length.",
        "Dataset 'dev': 3 of 5 sequences (60.0%) are lost to seq_list_filter_file.",
    ]
    assert not check(part, flags=["--strict"], status=1)["ok"]


@pytest.mark.parametrize(
    "part",
    [
        "batch_size, max_seqs = 14, None",
        "chunking, batch_size = '3:2', 8",
        "max_seqs = lambda *, seq_idx, **_: 1 + seq_idx // 9",
        "del Frames.lengths\nbatch_size, drop_last_batch = 11, True",
    ],
)
def test_the_figures_are_those_of_the_training(part):
    parts = part, "train['size'], num_epochs, dev = 40, 1, None"
    result = check(*parts, flags=["--step"])
    recording = """
    def train_step(*, extern_data, **more):
        seen.append((extern_data["data"].raw_tensor.shape, int(extern_data["data"].dims[1].dyn_size.sum())))
        cross_entropy(extern_data=extern_data, **more)
    """
    seen, train = run(*parts, recording), result["datasets"]["train"]
    padded = [shape[0] * shape[1] for shape, _ in seen]
    assert (train["batches_per_epoch"], train["estimated"]) == (len(seen), False)
    assert train["keys"]["data"]["padding"] == pytest.approx(1 - sum(frames for _, frames in seen) / sum(padded))
    size, length, _ = result["steps"]["train"]["shapes"]["data"]
    assert size * length == max(padded)


def test_only_a_step_shows_faults_of_the_step_and_it_needs_no_gpu():
    failing = """
    device = "gpu"
    def train_step(*, extern_data, **more):
        assert extern_data["data"].raw_tensor.shape[1] < 6, "too long"
    dev = None
    """
    assert check(failing)["warnings"] == []
    assert_each_once(check(failing, flags=["--step"], status=1)["faults"], "in train_step: AssertionError: too long")


def test_a_forward_step_does_not_touch_the_results():
    forward = """
    task, forward_data, allow_random_model_init = "forward", "dev", True
    class forward_callback(ForwardCallback):
        def __init__(self):
            open("results", "w")
    def forward_step(*, model, extern_data, **_):
        get_run_ctx().mark_as_output(model(extern_data["data"].raw_tensor), "logits")
    """
    result = check(forward, flags=["--step"])
    assert result["steps"]["dev"]["shapes"]["data"] == [3, 6, 3]
    assert not Path("results").exists()


@pytest.mark.parametrize("case", ["mini-train", "mini-forward", "rf-conv-seeded", "distribute-tuples-cached"])
def test_recorded_configs_pass(case, monkeypatch):
    shutil.copytree(CASES / case, ".", dirs_exist_ok=True)
    monkeypatch.setenv("CONFORMANCE_FILES", str(CONFORMANCE_FILES))
    before = snapshot()
    result = report("check", "config.py", "--step")
    assert result["model"]["parameters"] > 0
    assert all(dataset["batches_per_epoch"] > 0 for dataset in result["datasets"].values())
    assert bool(result["steps"]) == (case != "mini-forward")
    assert snapshot() == before


@pytest.mark.parametrize(
    ("text", "fault"),
    [
        ("task = 'nop'", None),
        ("task = 'config:greet'\ndef greet(): pass", None),
        ("task = 'config:great'\ndef greet(): pass", "Did you mean 'greet'?"),
        ("network = {'output': {}}", "is a TensorFlow config"),
        ("task = 'train'", "names no backend"),
    ],
)
def test_check_and_run_agree_on_who_has_the_task(text, fault):
    Path("config.py").write_text(text)
    faults = report("check", "config.py", status=int(bool(fault)))["faults"]
    if fault is None:
        assert faults == []
        assert returnn_core.run("config.py").status == 0
    else:
        with pytest.raises(returnn_core.UserError) as raised:
            returnn_core.run("config.py")
        assert fault in faults[0] and faults[0] == str(raised.value)
