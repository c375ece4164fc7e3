"""The example engine, installed where there is no torch. It has nothing but the training layer's public interface."""

import ast
import importlib
import json
import shutil

import pytest

from returnn_core_training.scores import read_epochs
from support import ROOT, Environment

EXAMPLE = ROOT / "examples" / "numpy_engine"
STOPPING = """
import os, signal
plain_step, calls = train_step, []

def train_step(**arguments):
    calls.append(None)
    if len(calls) == int(os.environ.get("STOP_IN_CALL", 0)):
        os.kill(os.getpid(), signal.SIGTERM)
    return plain_step(**arguments)
"""


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    environment = Environment(tmp_path_factory.mktemp("numpy") / "env", without=["torch"])
    environment.pip("install", ROOT / "core", ROOT / "plugins/training", ROOT / "plugins/datasets_toy", EXAMPLE)
    assert "No module named 'torch'" in environment.run("python", "-c", "import torch", status=1).stderr
    shutil.copy(EXAMPLE / "softmax.py", environment.folder)
    (environment.folder / "stopping.py").write_text(STOPPING)
    return environment


def train(environment, name, **options):
    places = ["++model", f"{name}/epoch", "++learning_rate_file", f"{name}/scores"]
    return environment.run("returnn-core", "run", "softmax.py", "stopping.py", *places, **options).stdout


def outcome(folder):
    epochs = read_epochs(str(folder / "scores"))
    weights = json.loads((folder / "epoch.006.model.json").read_text())["model"]
    return {epoch: (data.learning_rate, data.scores) for epoch, data in epochs.items()}, weights


def test_a_stopped_and_damaged_training_ends_like_an_unbroken_one(environment):
    train(environment, "whole")
    scores, weights = outcome(environment.folder / "whole")
    assert scores[6][1]["train_loss_loss"] < 0.8 * scores[1][1]["train_loss_loss"]
    assert scores[1][0] == 0.5 and scores[6][0] < 0.5

    broken = environment.folder / "broken"
    train(environment, "broken", status=143, STOP_IN_CALL="3")
    assert [path.name for path in broken.glob("*.partial")] == ["epoch.001.step3.partial"]
    assert "Epoch 6, dev" in train(environment, "broken")
    assert outcome(broken) == (scores, weights)

    last = broken / "epoch.006.model.json"
    last.write_text(last.read_text().replace("1", "2"))
    assert "epoch.006.model.json has another checksum" in train(environment, "broken")
    assert outcome(broken) == (scores, weights)

    (run,) = json.loads(environment.run("returnn-core", "scores", "broken/scores", "--json").stdout)["runs"]
    assert [epoch["learning_rate"] for epoch in run["epochs"]] == [rate for rate, _ in scores.values()]


def test_check_covers_the_job_the_data_and_the_engines_own_part(environment):
    report = json.loads(environment.run("returnn-core", "check", "softmax.py", "--json").stdout)
    assert report["model"] == {"class": "dict", "parameters": 18, "weights": None, "first_epoch": 1}
    assert report["datasets"]["train"]["seqs_per_epoch"] == 200

    mistakes = ["++momentum", "-1", "++save_interval", "0", "++extern_data", "{'data': {'dim': 8}}", "++momentun", "1"]
    faults = json.loads(environment.run("returnn-core", "check", "softmax.py", *mistakes, "--json", status=1).stdout)
    for fragment in ("momentum is -1", "save_interval is 0", "declares the shape (None, 8)", "mean 'momentum'?"):
        assert any(fragment in fault for fault in faults["faults"]), faults["faults"]


@pytest.mark.parametrize("folder", [EXAMPLE / "src", ROOT / "plugins" / "engine_torch" / "src"], ids=["numpy", "torch"])
def test_engines_import_only_public_names_of_the_training_layer(folder):
    nodes = [node for file in folder.rglob("*.py") for node in ast.walk(ast.parse(file.read_text()))]
    imports = [n for n in nodes if isinstance(n, ast.ImportFrom) and n.module.startswith("returnn_core_training")]
    assert imports
    for node in imports:
        assert {alias.name for alias in node.names} <= set(importlib.import_module(node.module).__all__)
