"""Kills trainings at random moments, restarts them, and compares each with an unbroken run, bit by bit.

python tools/kill_and_resume.py --kills 100
"""

import argparse
import itertools
import multiprocessing
import os
import random
import signal
import sys
import tempfile
import time
from collections import Counter
from pathlib import Path
from typing import Any

import torch

from returnn_core._cli.main import main as returnn_core
from returnn_core.kit import get_registry
from returnn_core_engine_torch.scores.score_file import read_epochs

TESTS = Path(__file__).resolve().parent.parent / "tests"
DATASETS = ("hdf", "meta", "distribute", "stream")
EPOCHS = 12
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)

# Forks of a process that has imported torch start within milliseconds, so the kills land in the training itself.
PROCESSES = multiprocessing.get_context("forkserver")
_DATASET_MODULES = [
    get_registry().find("datasets", name).partition(":")[0] for name in get_registry().names("datasets")
]
PROCESSES.set_forkserver_preload(["torch._dynamo", "returnn_core_engine_torch.training", *_DATASET_MODULES])


def train(folder: Path, dataset: str) -> None:
    os.chdir(folder)
    os.environ.update(DATA=dataset, FILES=str(TESTS / "conformance" / "datasets" / "files"))
    with open("output.txt", "a") as output:
        os.dup2(output.fileno(), 1)
        os.dup2(output.fileno(), 2)
    config = TESTS / "engine_torch" / "interrupted_config.py"
    sys.exit(returnn_core(["run", str(config), "++num_epochs", str(EPOCHS)]))


def attempt(folder: Path, dataset: str, seconds: float | None = None, number: int = signal.SIGKILL) -> bool:
    """Runs the training and signals it after `seconds`. Returns whether it finished first."""
    folder.mkdir(exist_ok=True)
    process = PROCESSES.Process(target=train, args=(folder, dataset))
    process.start()
    process.join(seconds)
    if process.is_alive() and process.pid:
        os.kill(process.pid, number)
    process.join()
    if process.exitcode not in (0, -number, 128 + number):
        sys.exit(f"A run on {dataset} ended with status {process.exitcode}:\n{(folder / 'output.txt').read_text()}")
    return process.exitcode == 0


def outcome(folder: Path) -> dict[str, Any]:
    weights = torch.load(folder / "models" / f"epoch.{EPOCHS:03d}.pt", weights_only=True)["model"]
    return {
        "weights": {key: value.numpy().tobytes() for key, value in weights.items()},
        "scores": {n: (data.learning_rate, data.scores) for n, data in read_epochs(f"{folder}/learning_rates").items()},
        "files": sorted(path.name for path in (folder / "models").glob("epoch.*")),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    chance, kills, differing = random.Random(options.seed), Counter[str](), 0
    unbroken: dict[str, tuple[float, dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        attempt(Path(scratch, "warm-up"), DATASETS[0])  # The first fork also waits for the imports.
        for trainings, dataset in enumerate(itertools.cycle(DATASETS), 1):
            if dataset not in unbroken:
                began = time.monotonic()
                attempt(Path(scratch, dataset), dataset)
                unbroken[dataset] = time.monotonic() - began, outcome(Path(scratch, dataset))
            (duration, expected), folder, before = unbroken[dataset], Path(scratch, str(trainings)), kills.total()
            while True:
                number = chance.choice(SIGNALS)
                seconds = chance.uniform(0.1, 0.6) * duration if kills.total() < options.kills else None
                if attempt(folder, dataset, seconds, number):
                    break
                kills[number.name] += 1
            differences = [key for key, value in outcome(folder).items() if value != expected[key]]
            differing += bool(differences)
            verdict = f"other {' and '.join(differences)}" if differences else "identical"
            print(f"{dataset}: {kills.total() - before} kills, {verdict}", flush=True)
            if kills.total() >= options.kills:
                break
    print(f"{kills.total()} kills {dict(kills)} in {trainings} trainings; {differing} differ from the unbroken run")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
