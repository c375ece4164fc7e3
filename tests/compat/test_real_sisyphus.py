"""The real Sisyphus, i6_core and serializers on our root. These tests need checkouts, and the libraries of those."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from compat.sisyphus import job, read_scores, write_corpus
from returnn_core import Config
from support import checkouts

SETUP = Path(__file__).with_name("sisyphus_setup")

# Slurm has no time left at the first question, and a day after that.
SQUEUE = '#!/bin/sh\nif mkdir "$(dirname "$0")/asked" 2>/dev/null; then echo 0:00; else echo 1-00:00:00; fi\n'

WRITE_CONFIGS = """
import returnn.frontend as rf
from i6_core.returnn.config import ReturnnConfig, ReturnnConfigV2
from i6_experiments.common.setups.returnn.serialization import get_serializable_config
from returnn.frontend.encoder.conformer import ConformerEncoder
from returnn.tensor import Dim, batch_dim
from returnn.util.basic import cf
from returnn.util.math import PiecewiseLinear
from sisyphus.hash import short_hash

time = Dim(None, name="time", kind=Dim.Types.Spatial)
features = Dim(40, name="features", kind=Dim.Types.Feature)
dims = {"dims": [batch_dim, time, features, 2 * features + 1, time.ceildiv_left(3)]}
objects = {"encoder": ConformerEncoder, "norm": rf.LayerNorm, "act": rf.swish, "rate": PiecewiseLinear({2: 4, 0: 0})}
first = get_serializable_config(ReturnnConfig(dims))
first.black_formatting = False
first.write("first.config")
ReturnnConfigV2(dims | objects, black_formatting=False).write("second.config")
print(short_hash([first, dims, objects, cf]))
"""


def python_path(root, *names):
    sources = checkouts(*names)
    for library in ("better_exchook", "psutil"):
        pytest.importorskip(library)
    return os.pathsep.join([str(root), str(sources), str(sources / "sisyphus"), os.environ.get("PYTHONPATH", "")])


def test_both_serializers_write_configs_that_load_and_the_hash_is_returnns(root):
    path = python_path(root, "sisyphus", "i6_core", "i6_experiments", "returnn_common")
    assert job("-c", WRITE_CONFIGS, PYTHONPATH=path).stdout.split()[-1] == "LID6pjIWy9f9"  # Recorded with RETURNN.
    for name in ("first.config", "second.config"):
        config = Config()
        config.load_file(name)
        batch, time, features, wider, shorter = config.typed_value("dims")
        assert (batch.is_batch_dim(), features.dimension) == (True, 40)
        assert (wider, shorter) == (2 * features + 1, time.ceildiv_left(3))
    assert (config.typed_value("rate")(1), config.typed_value("norm").__name__) == (2, "LayerNorm")


def test_the_manager_runs_from_a_corpus_to_an_error_rate_and_submits_the_training_again(root):
    path = python_path(root, "sisyphus", "i6_core")
    pytest.importorskip("IPython", reason="needs IPython, which the Sisyphus manager imports")
    if not shutil.which("rsync"):
        pytest.skip("needs rsync, with which BlissToOggZipJob merges its parts")
    write_corpus()
    for file, place in (("settings.py", "."), ("pipeline.py", "config"), ("tones.py", "recipe")):
        Path(place).mkdir(exist_ok=True)
        shutil.copy(SETUP / file, place)
    Path("recipe/i6_core").symlink_to(checkouts("i6_core") / "i6_core")
    Path("work").mkdir()
    Path("squeue").write_text(SQUEUE)
    Path("squeue").chmod(0o755)

    variables = {"PYTHONPATH": path, "ROOT": str(root), "PATH": f"{Path.cwd()}{os.pathsep}{os.environ['PATH']}"}
    manager = subprocess.run(
        [sys.executable, checkouts("sisyphus") / "sisyphus" / "sis", "manager", "-r", "config/pipeline.py"],
        env=os.environ | variables,
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
        start_new_session=True,  # A training that stops for resubmission signals its process group.
        timeout=550,
    )
    assert Path("output/wer").exists(), manager.stdout[-3000:] + manager.stderr[-3000:]
    assert float(Path("output/wer").read_text()) == 0
    assert [epoch for epoch, scores in read_scores("output/scores").items() if scores] == [1, 2, 3, 4]
    (submissions,) = Path("work/i6_core/returnn/training").glob("ReturnnTrainingJob.*/submit_log.run")
    assert len(submissions.read_text().splitlines()) == 2
