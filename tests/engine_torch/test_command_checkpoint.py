import os
import shutil
from pathlib import Path

import pytest

from engine_torch.commanding import command, report, snapshot
from engine_torch.helpers import names, run, scores
from returnn_core_training.process import checkpoint_lock
from support import run_cli

FEW = ["--keep-last", 1, "--keep-best", 0, "--keep", ""]


@pytest.fixture(autouse=True)
def six_epochs(own_folder, tmp_path_factory):
    if (trained := tmp_path_factory.getbasetemp() / "six-epochs").exists():
        shutil.copytree(trained, ".", dirs_exist_ok=True)
    else:
        run("num_epochs = 6")
        shutil.copytree(".", trained)


def flip(name):
    content = bytearray(Path(name).read_bytes())
    content[100] ^= 1
    Path(name).write_bytes(content)


def drop_manifests():
    for name in names("*.json"):
        os.remove(f"models/{name}")


@pytest.mark.parametrize("place", ["config.py", ".", "models", "models/epoch"])
def test_show_lists_a_training_however_it_is_named(place):
    saves = report("checkpoint", "show", place)["checkpoints"]
    assert [(save["epoch"], save["step"]) for save in saves] == [(epoch, 4 * epoch) for epoch in range(1, 7)]
    assert [save["holds"] for save in saves] == ["model"] * 4 + ["model, optimizer"] * 2
    assert [save["scores"] for save in saves] == [values for _, values in scores().values()]
    assert sum(save["bytes"] for save in saves) == sum(os.path.getsize(f"models/{name}") for name in names("epoch*"))


def test_show_prints_tables():
    assert run_cli("checkpoint", "show", "models").stdout.splitlines()[1].split()[:4] == [
        *("models/epoch.001.pt", "1", "4", "model")
    ]
    lines = [line.split() for line in command("checkpoint", "show", "models/epoch.002")[0].splitlines()]
    assert ["step", "8"] in lines and ["0.weight", "float32", "(5,", "3)"] in lines
    assert lines[-1] == ["6", "tensors", "with", "54", "values"]
    assert report("checkpoint", "show", "models/epoch.006.opt.pt")["optimizer_class_name"] == "Adam"


def test_verify_names_every_damaged_file_and_changes_none():
    assert report("checkpoint", "verify", "models")["resumes_from"] == "models/epoch.006.pt"
    flip("models/epoch.006.opt.pt")
    flip("models/epoch.001.manifest.json")
    os.truncate("models/epoch.002.pt", 10)
    os.remove("models/epoch.003.pt")
    before = snapshot()
    out = command("checkpoint", "verify", "models", status=1)[0]
    for fragment in ("006.opt.pt has another", "001.manifest.json is cut", "002.pt has 10 bytes", "003.pt is missing"):
        assert fragment in out
    assert "6 checkpoints, 4 damaged." in out and "can resume from models/epoch.005.pt." in out
    assert not report("checkpoint", "verify", "models/epoch.006.opt.pt", status=1)["ok"]
    assert report("checkpoint", "verify", "models/epoch.006.pt")["ok"]
    assert snapshot() == before


def test_verify_needs_no_manifest():
    drop_manifests()
    flip("models/epoch.004.pt")
    states = [result["state"] for result in report("checkpoint", "verify", "models", status=1)["checkpoints"]]
    assert states == ["sound"] * 3 + ["damaged"] + ["sound"] * 2


def test_a_dry_run_says_what_cleanup_then_removes():
    Path("other").write_text(str({e: f"EpochData(1, {{'ce': {abs(e - 3)}}})" for e in range(1, 7)}).replace('"', ""))
    with open("config.py", "a") as file:
        file.write("\ncleanup_old_models = {'keep_last_n': 3, 'keep_best_n': 1, 'keep': [1]}\n")
    arguments = ["checkpoint", "cleanup", "config.py", "--keep-last", 1, "--scores", "other"]
    with checkpoint_lock("models/epoch"):
        before = snapshot()
        planned = report(*arguments, "--dry-run")
        assert "Another run is writing" in command(*arguments, status=1)[1]
        assert snapshot() == before
    assert (planned["kept"], planned["removed"]) == ([1, 3, 6], [2, 4, 5])
    assert report(*arguments) == planned | {"dry_run": False}
    assert names("*.pt") == ["epoch.001.pt", "epoch.003.pt", "epoch.006.opt.pt", "epoch.006.pt"]
    assert command(*arguments)[0] == "All 3 checkpoints stay.\n"


def test_a_torch_file_is_known_by_its_content():
    os.rename("models/epoch.006.pt", "epoch.pt.damaged")
    assert report("checkpoint", "show", "epoch.pt.damaged")["epoch"] == 6


def test_cleanup_keeps_the_way_to_resume():
    os.remove("models/epoch.006.opt.pt")
    assert report("checkpoint", "cleanup", "models", *FEW)["kept"] == [5, 6]


def test_cleanup_removes_nothing_if_what_stays_is_damaged_or_the_best_are_unknown():
    flip("models/epoch.006.pt")
    assert "Nothing is removed" in command("checkpoint", "cleanup", "models", *FEW, status=1)[1]
    drop_manifests()
    assert "--scores" in command("checkpoint", "cleanup", "models", "--keep-best", 1, status=1)[1]
    assert len(names("epoch.???.pt")) == 6


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        (["show", "models/other"], 1, "no checkpoint such as models/other.001.pt"),
        (["show", "models/epoch.007.pt"], 1, "does not exist"),
        (["show", "config.py", "++model", "elsewhere/x"], 1, "elsewhere/x.001.pt"),
        (["verify", "models", "--keep-best", 0], 2, "--keep-best goes with cleanup only"),
        (["cleanup", "models/epoch.001.pt"], 1, "is one checkpoint"),
        (["cleanup", "models", "--keep-last", 0], 1, "1 or more"),
        (["cleanup", "models", "--keep", "1-3"], 2, "such as 10,20"),
        (["cleanup", "config.py", "++cleanup_old_model", "True"], 1, "Did you mean 'cleanup_old_models'?"),
    ],
)
def test_bad_input_is_explained(arguments, status, message):
    before = snapshot()
    assert message in command("checkpoint", *arguments, status=status)[1]
    assert snapshot() == before
