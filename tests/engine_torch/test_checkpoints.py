import json
import os
import shutil
from fractions import Fraction
from pathlib import Path

import numpy as np
import pytest
import torch

from engine_torch.helpers import names, run, run_fork, same_weights, scores, weights, write_config
from returnn_core import UserError
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_training.checkpoints import CheckpointStore, manifest, needless_checkpoints
from returnn_core_training.job import Retention
from returnn_core_training.scores.score_file import EpochData

NEWBOB = "learning_rate_control, newbob_relative_error_threshold, num_epochs = 'newbob', -0.9, 3"
RECORD_MODEL = """
build = get_model
def get_model(*, epoch, step, **_):
    seen.append((epoch, step))
    return build()
"""


def cut(path):
    os.truncate(path, os.path.getsize(path) // 2)


def alter(path):
    content = bytearray(Path(path).read_bytes())
    content[content.index(b"learning")] ^= 1
    Path(path).write_bytes(content)


def forget_manifests():
    for path in Path("models").glob("*.json"):
        path.unlink()


def test_the_files_have_returnns_entries_and_load_as_plain_data():
    run("learning_rates = np.linspace(0.1, 0.2, 2); optimizer = {'class': torch.optim.AdamW, 'eps': np.float64(0.1)}")
    model, optimizer = (torch.load(f"models/epoch.002{end}", weights_only=True) for end in (".pt", ".opt.pt"))
    assert model.keys() == {"model", "epoch", "step", "effective_learning_rate", "returnn_version"}
    assert (model["epoch"], model["step"], model["effective_learning_rate"]) == (2, 8, 0.2)
    assert (optimizer["optimizer_class_name"], optimizer["optimizer_opts"]) == ("AdamW", {"eps": 0.1})
    assert optimizer["param_names"] == list(model["model"])
    recorded = json.loads(Path("models/epoch.002.manifest.json").read_text())
    assert (recorded["version"], recorded["files"][".pt"]["size"]) == (2, os.path.getsize("models/epoch.002.pt"))


@pytest.mark.parametrize("damage", [cut, alter, os.remove])
@pytest.mark.parametrize("ending", [".pt", ".opt.pt"])
@pytest.mark.parametrize("manifests", [True, False])
def test_a_damaged_checkpoint_is_set_aside_and_its_epoch_trained_again(capsys, damage, ending, manifests):
    run(NEWBOB)
    expected = weights("models/epoch.003.pt"), scores()
    if not manifests:
        forget_manifests()
    damage(f"models/epoch.003{ending}")
    assert run(NEWBOB, RECORD_MODEL) == [(2, 7)]
    assert f"warning: models/epoch.003{ending}" in capsys.readouterr().out
    assert len(names("*.pt.damaged")) == 1 + (damage is not os.remove)
    assert same_weights(weights("models/epoch.003.pt"), expected[0])
    assert scores() == expected[1]


@pytest.mark.parametrize("damage", [cut, alter])
def test_a_damaged_manifest_is_noticed(damage):
    run()
    damage("models/epoch.002.manifest.json")
    assert run(RECORD_MODEL) == [(1, 3)]


@pytest.mark.parametrize(
    ("replaced", "resumed"), [([".pt", ".opt.pt"], (2, 98)), ([".pt"], (1, 3)), ([".opt.pt"], (1, 3))]
)
def test_an_epoch_that_returnn_has_saved_again_outweighs_our_manifest(replaced, resumed):
    run()
    for path in (f"models/epoch.002{ending}" for ending in replaced):
        content = torch.load(path) | {"step": 99, "returnn_version": "1.20261022.211313+git.a6e5adc"}
        content.pop("returnn_core", None)
        torch.save(content, path)
    assert run(RECORD_MODEL, "task = 'eval'") == [(2, 98 if ".pt" in replaced else 7)]
    assert run(RECORD_MODEL, "num_epochs = 3") == [resumed]


def test_a_file_of_ours_that_was_saved_again_with_other_values_is_damage():
    run()
    torch.save(torch.load("models/epoch.002.pt") | {"step": 99}, "models/epoch.002.pt")
    assert run(RECORD_MODEL) == [(1, 3)]


def test_without_a_sound_checkpoint_training_stops_every_time(error_of):
    run()
    cut("models/epoch.001.pt"), cut("models/epoch.002.pt")
    before = names()
    for _ in range(2):
        assert "++start_epoch 1" in error_of()
    assert names() == before
    assert run(RECORD_MODEL, arguments=["++start_epoch", "1"]) == [(1, 0)]


def test_a_file_without_manifest_whose_directory_points_outside_it_is_damaged():
    torch.save({"model": {}}, "lone.pt")
    content = bytearray(Path("lone.pt").read_bytes())
    content[content.index(b"PK\x06\x06") + 51] ^= 1  # The offset of the zip directory.
    Path("lone.pt").write_bytes(content)
    with pytest.raises(manifest.DamagedError):
        TORCH_FILES.verify("lone", ".pt")


def test_a_file_that_cannot_be_read_stops_the_run_and_is_not_set_aside(error_of):
    run()
    os.remove("models/epoch.002.manifest.json")
    os.mkdir("models/epoch.002.manifest.json")
    assert "Cannot read models/epoch.002.manifest.json" in error_of()
    assert not names("*damaged*")


def test_a_later_format_is_refused_and_left_alone(error_of, monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(manifest, "VERSION", 3)
        run()
    assert "Upgrade returnn-core" in error_of("num_epochs = 3")
    assert not names("*damaged*")


def test_a_finished_training_is_left_alone_even_without_optimizer_states():
    run("num_epochs = 4")
    assert run(RECORD_MODEL, "num_epochs = 2") == []
    for name in names("*.opt.pt"):
        os.remove(f"models/{name}")
    assert run(RECORD_MODEL, "num_epochs = 4") == []


def test_leftovers_go_and_other_files_stay():
    run()
    for name in ("epoch.003.pt.tmp_write", "epoch.003.step9.partial.tmp_write", "epoch2.003.pt.tmp_write"):
        Path("models", name).touch()
    run()
    assert names("*tmp*") == ["epoch2.003.pt.tmp_write"]


@pytest.mark.parametrize("damage", [cut, os.remove, lambda path: os.truncate(path, 0), "stale", "code"])
def test_a_lost_score_file_is_rebuilt_and_the_schedule_goes_on(capsys, damage):
    run(NEWBOB, "num_epochs, model, learning_rate_file = 5, None, 'unbroken'")
    run(NEWBOB)
    texts = {"stale": "{1: EpochData(learningRate=0.05, error={})}", "code": "open('executed', 'w')"}
    Path("learning_rates").write_text(texts[damage]) if damage in texts else damage("learning_rates")
    run(NEWBOB, "num_epochs = 5")
    assert "warning: Rebuilt the epochs 1, 2, 3 of learning_rates" in capsys.readouterr().out
    assert scores() == scores("unbroken")
    assert scores()[5][0] == 0.05 / 8
    assert not os.path.exists("executed")


def test_a_lost_score_file_without_manifests_is_an_error(error_of):
    run()
    forget_manifests()
    os.remove("learning_rates")
    assert "learning_rates does not exist" in error_of("num_epochs = 3")


def test_a_missing_evaluation_comes_before_the_next_rate():
    run(NEWBOB, "model, learning_rate_file = None, 'unbroken'")
    crash = """
    def epoch_start(*, epoch, dataset_name, **_):
        if (epoch, dataset_name) == (2, "dev"):
            raise ZeroDivisionError
    """
    with pytest.raises(ZeroDivisionError):
        run(NEWBOB, crash)
    run(NEWBOB)
    assert scores() == scores("unbroken")


def test_a_full_disk_keeps_the_older_checkpoints():
    large = "get_model = lambda **_: nn.Sequential(nn.Linear(3, 20000), nn.Linear(20000, 4))"
    run(large)
    before = names()
    write_config(large, "num_epochs = 3; import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (50000, 50000))")
    run_fork(status=1)
    output = Path("output.txt").read_text()
    assert "Cannot write models/epoch.003.opt.pt" in output and "after 50,000 bytes" in output
    assert names() == before
    run(large, "num_epochs = 3")


def test_weights_that_are_not_finite_are_never_saved(error_of):
    poison = "def epoch_end(*, model, epoch, dataset_name, **_):\n    if epoch == 2: model[0].bias.data[0] = np.nan"
    assert "'0.bias' are not finite" in error_of(poison)
    assert names("*.pt") == ["epoch.001.opt.pt", "epoch.001.pt"]


@pytest.mark.parametrize(
    ("keys", "arguments", "epochs", "last_step"),
    [
        ("import_model_train_epoch1 = 'old.7/epoch.002'", (0, 7), [1, 2, 3], 20),
        ("load = 'old.7/best.pt'", (2, 7), [1, 2, 3], 20),
        ("load = 'old.7/epoch.002.pt'", (2, 7), [3], 12),
        ("load = 'link.pt'", (2, 7), [3], 12),
        ("load = 'bare.pt'", (1, 0), [1, 2, 3], 13),
        ("load = 'old.7/renamed.099.pt'; start_epoch = 1", (2, 7), [1, 2, 3], 20),
    ],
)
def test_where_a_training_starts(keys, arguments, epochs, last_step):
    run("model, learning_rate_file = 'old.7/epoch', None")
    shutil.copy("old.7/epoch.002.pt", "old.7/best.pt")
    shutil.copy("old.7/epoch.002.pt", "old.7/renamed.099.pt")
    os.symlink("old.7/epoch.002.pt", "link.pt")
    torch.save(weights("old.7/epoch.002.pt"), "bare.pt")
    assert run(RECORD_MODEL, keys, "num_epochs = 3") == [arguments]
    assert [checkpoint.epoch for checkpoint in CheckpointStore("models/epoch", TORCH_FILES).models()] == epochs
    assert torch.load("models/epoch.003.pt")["step"] == last_step


def test_start_epoch_loads_the_epoch_before_and_warns_of_later_checkpoints(capsys):
    run("start_epoch = 1")
    assert "written anew" not in capsys.readouterr().out
    assert run(RECORD_MODEL, "start_epoch = 2") == [(1, 3)]
    assert "up to models/epoch.002.pt are written anew" in capsys.readouterr().out


def test_a_training_whose_optimizer_states_are_gone_is_told_how_to_go_on(error_of):
    run()
    for path in Path("models").glob("*.opt.pt"):
        path.unlink()
    assert "++resume_without_optimizer True" in error_of("num_epochs = 3")
    assert run(RECORD_MODEL, arguments=["++num_epochs", 3, "++resume_without_optimizer", "True"]) == [(2, 7)]


def test_other_tasks_check_what_they_load(error_of, capsys):
    run()
    alter("models/epoch.002.pt")
    assert run(RECORD_MODEL, "task, load_epoch = 'eval', -1") == [(1, 3)]
    assert "another checksum" in capsys.readouterr().out
    assert "another checksum" in error_of("task, load_epoch = 'eval', 2")
    assert "Did you mean models/epoch.001.pt" in error_of("task, load = 'eval', 'models/epoch.01'")


def test_numpy_numbers_load_but_other_objects_do_not(error_of):
    run()
    torch.save({"model": weights(), "effective_learning_rate": np.float64(0.1), "epoch": np.int64(4)}, "numpy.pt")
    assert run(RECORD_MODEL, "task, load = 'eval', 'numpy.pt'") == [(4, 0)]
    torch.save({"model": weights(), "path": Path()}, "object.pt")
    assert "could run code" in error_of("task, load = 'eval', 'object.pt'")


def test_a_model_with_objects_in_its_state_resumes_once_the_config_trusts_them(error_of):
    stateful = """
    from fractions import Fraction
    class get_model(nn.Linear):
        def __init__(self, **_): super().__init__(3, 4)
        def get_extra_state(self): return Fraction(1, 3)
        def set_extra_state(self, state): seen.append(float(state))
    """
    run(stateful, "num_epochs = 1")
    assert "add_safe_globals" in error_of(stateful)
    with torch.serialization.safe_globals([Fraction]):  # Takes the config's entry out again.
        assert run(stateful, "torch.serialization.add_safe_globals([Fraction])") == [1 / 3]


@pytest.mark.filterwarnings("ignore")
def test_damage_to_a_file_in_torchs_old_format_never_gives_a_traceback():
    torch.save({"model": {"w": torch.zeros(2)}}, "old.pt", _use_new_zipfile_serialization=False)
    content, refused = Path("old.pt").read_bytes(), 0
    for place in range(1, len(content)):
        Path("old.pt").write_bytes(content[:place])
        with pytest.raises(UserError):
            TORCH_FILES.read_verified("old.pt")
        Path("old.pt").write_bytes(content[:place] + b"\7" + content[place + 1 :])
        try:
            TORCH_FILES.read_verified("old.pt")
        except UserError:
            refused += 1
    assert refused > len(content) / 2  # The format has no checksums, so some changes pass.


def test_a_changed_model_or_optimizer_is_named(error_of):
    run()
    more = "num_epochs = 3"
    renamed = error_of(more, "get_model = lambda **_: nn.Linear(3, 4)")
    assert "lacks the model's entries 'weight', 'bias'" in renamed and "surplus entries '0.weight'" in renamed
    assert "size mismatch for 0.weight" in error_of(more, "get_model = lambda **_: nn.Sequential(nn.Linear(3, 4))")
    assert "saved by Adam, but the optimizer is SGD" in error_of(more, "optimizer = {'class': 'sgd'}")
    assert "1 parameter groups" in error_of(more, "optimizer['weight_decay'] = 0.1")


def test_optimizer_state_follows_the_names_of_the_parameters():
    run("model, learning_rate_file = 'unbroken/epoch', None")
    run("num_epochs = 1")
    run("optimizer['param_groups_custom'] = lambda model, **_: list(model.parameters())[::-1]")
    assert same_weights(weights(), weights("unbroken/epoch.002.pt"))


def test_a_dry_run_writes_nothing():
    run("dry_run = True")
    assert os.listdir() == ["config.py"]


def kept(count, values=None, **options):
    models = [CheckpointStore("m", TORCH_FILES).checkpoint(epoch) for epoch in range(1, count + 1)]
    epochs = {epoch: EpochData(1.0, error) for epoch, error in enumerate(values or [], 1)}
    needless = needless_checkpoints(models, epochs, Retention(**options))
    return [checkpoint.epoch for checkpoint in models if checkpoint not in needless]


def test_which_checkpoints_stay():
    assert kept(4) == [1, 2, 3, 4]
    assert kept(10) == [4, 5, 8, 9, 10]
    assert kept(50) == [5, 10, 20, 40, 49, 50]
    assert kept(100) == [10, 20, 40, 80, 99, 100]
    assert kept(239) == [20, 40, 80, 160, 238, 239]
    assert kept(500) == [20, 40, 80, 160, 320, 499, 500]
    few = {"keep_last_n": 1, "keep_best_n": 1, "keep": []}
    assert kept(5, [{"a": np.nan}, {}, {"a": 1}, {"a": 1}, {"a": 2}], **few) == [3, 5]
    assert kept(3, [{"a": -np.inf}, {"a": 1}, {"a": 2}], **few) == [2, 3]
    assert kept(3, [{"same": 1, "b": 2}, {"same": 1, "b": 1}, {"same": 1, "b": 3}], **few) == [2, 3]


def test_pruning_removes_whole_units_and_tolerates_files_that_are_gone():
    run("apply_cleanup_old_models_to_optim_states, num_epochs = True, 3")
    os.remove("models/epoch.001.opt.pt")
    run("num_epochs, cleanup_old_models = 4, {'keep_last_n': 1, 'keep_best_n': 0, 'keep': [2]}")
    assert names("*.pt") == ["epoch.002.pt", "epoch.004.opt.pt", "epoch.004.pt"]
    assert names("*.json") == ["epoch.002.manifest.json", "epoch.004.manifest.json"]


@pytest.mark.parametrize(("answer", "count"), [("n", 3), ("y", 1)])
def test_the_cleanup_task_asks_first(monkeypatch, answer, count):
    run("num_epochs = 3")
    monkeypatch.setattr("builtins.input", lambda _: answer)
    run("task, cleanup_old_models = 'cleanup_old_models', {'keep_last_n': 1, 'keep_best_n': 0}")
    assert len(CheckpointStore("models/epoch", TORCH_FILES).models()) == count
