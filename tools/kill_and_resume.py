"""Kills trainings and forward tasks at random moments, restarts them, and compares each with an unbroken run.

python tools/kill_and_resume.py --kills 300
"""

import argparse
import itertools
import multiprocessing
import os
import random
import shutil
import signal
import socket
import sys
import tempfile
import time
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import attrs
import torch
from torch._C._distributed_c10d import TCPStore

from returnn_core._cli.main import main as returnn_core
from returnn_core.kit import get_registry
from returnn_core_training.scores import read_epochs

TESTS = Path(__file__).resolve().parent.parent / "tests"
CONFIG = TESTS / "engine_torch" / "interrupted_config.py"
EPOCHS = 6
SIGNALS = (signal.SIGKILL, signal.SIGKILL, signal.SIGKILL, signal.SIGTERM)
MOST_KILLS_OF_A_RUN = 6
PATIENCE_SECONDS = 600

# Forks of a process that has imported torch start within milliseconds, so the kills land in the run itself.
PROCESSES = multiprocessing.get_context("forkserver")
_DATASET_MODULES = [
    get_registry().find("datasets", name).partition(":")[0] for name in get_registry().names("datasets")
]
_ENGINE_MODULES = ["returnn_core_engine_torch.training", "returnn_core_engine_torch.forwarding"]
PROCESSES.set_forkserver_preload(["__main__", "torch._dynamo", *_ENGINE_MODULES, *_DATASET_MODULES])


@attrs.frozen
class Case:
    """A way to run CONFIG."""

    variables: Mapping[str, str]
    keys: Mapping[str, Any] = {}
    ranks: int = 1

    @property
    def places(self) -> dict[str, int]:
        """Where CONFIG can signal itself, each with the last visit at which it is asked to."""
        if self.keys.get("task") == "forward":
            return {"step": 4}
        return {"step": 12, "eval": 6, "file": 20}


CASES = {
    "hdf": Case({"DATA": "hdf"}),
    "meta": Case({"DATA": "meta"}),
    "distribute": Case({"DATA": "distribute"}),
    "stream": Case({"DATA": "stream"}),
    "swapped-average": Case({"DATA": "hdf", "SWAP": "1"}),
    "steered": Case({"DATA": "hdf", "STEER": "1"}),
    "two-ranks-steered": Case({"DATA": "hdf", "STEER": "1"}, {"torch_distributed": {}}, ranks=2),
    "two-ranks": Case({"DATA": "distribute"}, {"torch_distributed": {"dataset_distribution": "shard"}}, ranks=2),
    "two-ranks-apart": Case(
        {"DATA": "hdf"}, {"torch_distributed": {"reduce_type": "param", "param_sync_step": 2}}, ranks=2
    ),
    "forward": Case(
        {"DATA": "hdf"},
        {"task": "forward", "load": "../weights.pt", "forward_resume_dir": "journal", "max_seqs": 1},
    ),
}


@attrs.frozen
class Kill:
    """`number` goes to `rank`: at the `visit` to `place`, or from outside after `seconds`."""

    number: signal.Signals
    rank: int
    place: str
    visit: int = 0
    seconds: float | None = None


def choose_kill(case: Case, duration: float, chance: random.Random) -> Kill:
    number = chance.choice(SIGNALS)
    rank = chance.randrange(case.ranks)
    if chance.random() < 0.5:
        return Kill(number, rank, "anywhere", seconds=chance.uniform(0.05, 0.6) * duration)
    place, last_visit = chance.choice(list(case.places.items()))
    if place == "file":  # Only the leader writes.
        rank = 0
    return Kill(number, rank, place, visit=chance.randint(1, last_visit))


def run_rank(folder: Path, case: Case, variables: Mapping[str, str]) -> None:
    os.chdir(folder)
    os.environ.update({**case.variables, **variables}, FILES=str(TESTS / "conformance" / "datasets" / "files"))
    with open("log.txt", "a") as log:
        os.dup2(log.fileno(), 1)
        os.dup2(log.fileno(), 2)
    arguments = ["run", str(CONFIG)]
    for key, value in {"num_epochs": EPOCHS, **case.keys}.items():
        arguments += [f"++{key}", str(value)]
    sys.exit(returnn_core(arguments))


def open_store() -> tuple[TCPStore, dict[str, str]]:
    """What torchrun gives its ranks, on loopback. torchrun itself takes seconds to start."""
    server = socket.create_server(("127.0.0.1", 0))
    port = server.getsockname()[1]
    store = TCPStore("127.0.0.1", port, is_master=True, master_listen_fd=server.detach(), use_libuv=False)
    return store, {
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": str(port),
        "TORCHELASTIC_USE_AGENT_STORE": "True",
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
    }


def attempt(folder: Path, case: Case, kill: Kill | None = None) -> bool:
    """Runs the case once. Returns whether it has finished before the kill."""
    folder.mkdir(exist_ok=True)
    _store, launch = open_store()
    processes = []
    for rank in range(case.ranks):
        variables = {}
        if case.ranks > 1:
            variables = launch | {"RANK": str(rank), "WORLD_SIZE": str(case.ranks)}
        if kill and kill.rank == rank:
            variables["INTERRUPT"] = f"{kill.number.name}:{kill.place}:{kill.visit}"
        processes.append(PROCESSES.Process(target=run_rank, args=(folder, case, variables)))
        processes[-1].start()

    watched = processes[kill.rank if kill else 0]
    if kill and kill.seconds:
        watched.join(kill.seconds)
        if watched.is_alive() and watched.pid:
            os.kill(watched.pid, kill.number)
    watched.join(PATIENCE_SECONDS)
    status = watched.exitcode
    for process in processes:
        if status != 0:  # As torchrun ends the others.
            process.kill()
        process.join()

    if kill and status in (-kill.number, 128 + kill.number):
        return False
    statuses = [process.exitcode for process in processes]
    if any(statuses):
        sys.exit(f"A run in {folder.name} ended with {statuses}, given {kill}:\n{(folder / 'log.txt').read_text()}")
    return True


def last_checkpoint(folder: Path) -> Path:
    return max((folder / "models").glob("epoch.???.pt"))


def outcome(folder: Path, case: Case) -> dict[str, Any]:
    if case.keys.get("task") == "forward":
        return {"outputs": (folder / "outputs").read_bytes(), "files": sorted(path.name for path in folder.rglob("*"))}
    content = torch.load(last_checkpoint(folder), weights_only=True)
    epochs = read_epochs(f"{folder}/learning_rates")
    return {
        "weights": {key: value.numpy().tobytes() for key, value in content["model"].items()},
        "averages": {key: value.numpy().tobytes() for key, value in content.get("average", {}).items()},
        "best epoch": [link.readlink() for link in (folder / "models").glob("*.best")],
        "scores": {number: (data.learning_rate, data.scores) for number, data in epochs.items()},
        "files": sorted(path.name for path in (folder / "models").glob("epoch.*")),
    }


def run_with_kills(folder: Path, case: Case, duration: float, most: int, chance: random.Random) -> list[Kill]:
    """Runs the case to its end. Returns the kills that have hit it."""
    kills: list[Kill] = []
    while len(kills) < most:
        kill = choose_kill(case, duration, chance)
        if attempt(folder, case, kill):
            return kills
        kills.append(kill)
    attempt(folder, case)
    return kills


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--kills", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options = parser.parse_args()
    os.environ["OMP_NUM_THREADS"] = "1"
    chance = random.Random(options.seed)

    kills: list[Kill] = []
    verdicts: list[str] = []
    unbroken: dict[str, tuple[float, dict[str, Any]]] = {}
    with tempfile.TemporaryDirectory() as scratch:
        # The first fork also waits for the imports, so its time tells nothing. Its weights are forwarded.
        attempt(Path(scratch, "first"), CASES["hdf"])
        shutil.copy(last_checkpoint(Path(scratch, "first")), Path(scratch, "weights.pt"))
        for number, name in enumerate(itertools.cycle(options.cases)):
            case = CASES[name]
            if name not in unbroken:
                began = time.monotonic()
                attempt(Path(scratch, name), case)
                unbroken[name] = time.monotonic() - began, outcome(Path(scratch, name), case)
            duration, expected = unbroken[name]

            folder = Path(scratch, f"{name}.{number}")
            most = min(MOST_KILLS_OF_A_RUN, options.kills - len(kills))
            hits = run_with_kills(folder, case, duration, most, chance)
            differences = [key for key, value in outcome(folder, case).items() if value != expected[key]]
            kills += hits
            verdicts.append(f"other {' and '.join(differences)}" if differences else "identical")
            print(f"{name}: {len(hits)} kills, {verdicts[-1]}", flush=True)
            if differences:
                print(*hits, (folder / "log.txt").read_text(), sep="\n")
            if len(kills) >= options.kills:
                break

    differing = len(verdicts) - verdicts.count("identical")
    print(f"By signal: {dict(Counter(kill.number.name for kill in kills))}")
    print(f"By place: {dict(Counter(kill.place for kill in kills))}")
    print(f"{len(kills)} kills in {len(verdicts)} runs; {differing} differ from the unbroken run")
    return 1 if differing else 0


if __name__ == "__main__":
    sys.exit(main())
