"""Writes what users store, with the installed returnn-core: `python write_stored.py stored/<release>`.

Run it once for each release that changes a format. The folders of earlier releases never change.
"""

import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
# The folder of each stopped training, with its $KIND and $STOP. "epoch" ends after its first epoch.
RUNS = {
    "epoch": ("plain", ""),
    "within_epoch": ("plain", "step:15"),
    "within_evaluation": ("plain", "eval:5"),
    "stream": ("stream", "step:15"),
    "distribute": ("distribute", "step:9"),
    "shuffled_batches": ("shuffled_batches", "step:15"),
    "two_ranks": ("two_ranks", "step:9"),
}
# So that the files say nothing of the machine that wrote them.
LAUNCH = """
import platform, socket, sys
socket.gethostname = platform.node = lambda: "localhost"
sys.executable = "/usr/bin/python3"
from returnn_core._cli.main import main
sys.exit(main(sys.argv[1:]))
"""


def sequences(part):
    random = np.random.RandomState(part)
    for number in range(6):
        length = random.randint(2, 7)
        yield f"seq-{part}-{number}", random.randn(length, 3).astype("float32"), random.randint(4, size=length)


def samples():
    return np.sin(np.arange(800) / 5) / 2


def write_data(folder):
    from returnn_core_datasets_audio import OggZipWriter
    from returnn_core_datasets_hdf import SimpleHDFWriter

    for part in range(4):
        writer = SimpleHDFWriter(str(folder / f"part{part}.hdf"), dim=3, extra_type={"classes": (4, 1, "int32")})
        for tag, data, classes in sequences(part):
            writer.insert_batch(data[None], [len(data)], [tag], extra={"classes": classes[None].astype("int32")})
        writer.close()
    with OggZipWriter(folder / "speech.ogg.zip") as archive:
        archive.add("take 1", "grüß dich", samples(), 8000)


def train(data, kind, stop, *arguments):
    """In a new folder, which is returned."""
    folder = Path(tempfile.mkdtemp())
    shutil.copytree(data, folder, dirs_exist_ok=True)
    shutil.copy(HERE / "config.py", folder)
    command = [sys.executable, "-c", LAUNCH, "run", "config.py", *arguments]
    if kind == "two_ranks":
        launcher = ["-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1", "--no-python"]
        command = [sys.executable, *launcher, *command]
    variables = {"KIND": kind, "STOP": stop, "GLOO_SOCKET_IFNAME": "lo"}
    subprocess.run(command, cwd=folder, env=os.environ | variables, check=not stop)
    return folder


def outcome(folder):
    """The last weights, and each epoch's rate and losses."""
    import torch

    weights = torch.load(folder / "models" / "epoch.003.pt")["model"]
    scores = re.findall(r"(?:learningRate=|_loss_ce': )([\d.e-]+)", (folder / "learning_rates").read_text())
    return [value for tensor in weights.values() for value in tensor.flatten().tolist()] + list(map(float, scores))


def dropout_draws():
    """They differ between builds of torch, and with them the weights that a training ends with."""
    import torch

    with torch.random.fork_rng():
        torch.manual_seed(0)
        return torch.nn.functional.dropout(torch.ones(32)).tolist()


def main(target):
    data = target / "data"
    data.mkdir(parents=True)
    write_data(data)
    subprocess.run([sys.executable, "-c", LAUNCH, "make-root", target / "root"], check=True)
    for name, (kind, stop) in RUNS.items():
        folder = train(data, kind, stop, *([] if stop else ["++num_epochs", "1"]))
        shutil.copytree(folder / "models", target / name / "models", ignore=shutil.ignore_patterns("*.lock"))
        shutil.copy(folder / "learning_rates", target / name)
    unbroken = {kind: outcome(train(data, kind, "")) for kind in dict(RUNS.values())}
    unbroken["dropout_draws"] = dropout_draws()
    (target / "unbroken.json").write_text(json.dumps(unbroken) + "\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
