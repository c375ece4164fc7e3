"""Installs the distributions with pip, into environments outside the checkout, and runs them there."""

import shutil
import subprocess
import sys

import pytest

from support import CONFORMANCE_FILES, ROOT, Environment

TRAINING = ROOT / "tests" / "conformance" / "engine" / "public" / "cases" / "train-ctc-oggzip" / "config.py"


@pytest.fixture
def clone(tmp_path):
    """A repository with the working tree's sources, committed or not."""
    folder = tmp_path / "clone"
    for name in ("core", "plugins", "tools"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    git = [
        "git",
        "-C",
        folder,
        "-c",
        "user.name=test",
        "-c",
        "user.email=test@example.com",
        "-c",
        "commit.gpgsign=false",
    ]
    for arguments in (["init", "-q"], ["add", "."], ["commit", "-qm", "Sources"]):
        subprocess.run([*git, *arguments], check=True)
    return folder


def check_that_it_trains(environment):
    located = environment.run("python", "-c", "import returnn_core_engine_torch as e; print(e.__file__)")
    assert located.stdout.startswith(str(environment.folder))
    environment.run("returnn-core", "run", TRAINING, CONFORMANCE_FILES=str(CONFORMANCE_FILES))
    assert (environment.folder / "models" / "epoch.003.pt").exists()


def test_install_from_a_git_url(tmp_path, clone):
    environment = Environment(tmp_path / "env")
    environment.pip("install", f"git+{clone.as_uri()}")
    shutil.rmtree(clone)
    check_that_it_trains(environment)


def test_wheels_outlive_the_checkout(tmp_path, clone):
    environment = Environment(tmp_path / "env")
    environment.pip("wheel", "--no-deps", "-w", tmp_path / "dist", clone, clone / "core", *clone.glob("plugins/*"))
    shutil.rmtree(clone)
    environment.pip("install", *(tmp_path / "dist").glob("*.whl"))
    check_that_it_trains(environment)


def test_core_and_hdf_alone(tmp_path, clone):
    environment = Environment(tmp_path / "env", without=["torch", "soundfile", "scipy", "sentencepiece"])
    environment.pip("install", clone / "core", clone / "plugins" / "datasets_hdf")
    script = f"""
import importlib.util
from returnn_core import CachedFile, open_dataset
file = CachedFile({str(CONFORMANCE_FILES / "dense.hdf")!r})
with open_dataset({{"class": "HDFDataset", "files": [file, file]}}) as dataset:
    print(next(iter(dataset.epoch(1))).data["data"].shape[1], importlib.util.find_spec("torch"))
"""
    result = environment.run("python", "-c", script)
    assert result.stdout.split() == ["5", "None"]
    assert result.stderr.count("Reading each CachedFile from its source") == 1

    for plugins, text in {
        "datasets_audio": "import returnn_core\nreturnn_core.open_dataset({'class': 'OggZipDataset'})",
        "training engine_torch": "backend = 'torch'",
        "compat": "from returnn.tensor import Dim",
    }.items():
        (environment.folder / "config.py").write_text(text)
        (line,) = environment.run("returnn-core", "run", "config.py", status=1).stderr.splitlines()
        assert line.endswith("pip install " + " ".join(str(clone / "plugins" / name) for name in plugins.split()))


def test_an_editable_install_leaves_the_path_alone_when_pip_reads_it_again(tmp_path):
    code = f"""
import site, sys, zipfile
sys.path.append("tools")
import backend
zipfile.ZipFile({str(tmp_path)!r} + "/" + backend.build_editable({str(tmp_path)!r})).extractall({str(tmp_path)!r})
sys.path[:] = [path for path in sys.path if not path.endswith("src")]
site.addsitedir({str(tmp_path)!r})
before = sys.path[:]
site.addsitedir({str(tmp_path)!r})
print(sys.path[0], sys.path == before)
"""
    result = subprocess.run([sys.executable, "-c", code], cwd=ROOT, capture_output=True, text=True)
    assert result.stdout == f"{ROOT / 'core' / 'src'} True\n", result.stderr
