"""Measuring a case: its sides in turn, repeated, and checked against each other."""

import compileall
import datetime
import os
import platform
import re
import sys
import time
from functools import cached_property
from importlib import metadata
from pathlib import Path
from typing import Any

import attrs

from benchmarks import corpora
from benchmarks.definitions import OURS, Case, Side
from benchmarks.environments import Environments, ask
from benchmarks.processes import ROOT, BenchmarkError, Figures, run_job
from benchmarks.suites import CASES

_DIGITS_EPOCHS = 12
_FIND_GPU = "import torch; print(torch.cuda.get_device_name() if torch.cuda.is_available() else '')"


@attrs.define(kw_only=True)
class Session:
    work: Path
    scale: float
    repeats: int
    limit: float
    environments: Environments | None  # None to run without the peers.
    digits: Path | None

    def __attrs_post_init__(self) -> None:
        if self.environments:  # pip has compiled the peers' modules, but not those of an editable install.
            for folder in (ROOT / "core" / "src", *ROOT.glob("plugins/*/src")):
                compileall.compile_dir(folder, quiet=2)

    def prepare(self, name: str) -> list[Path]:
        """Install and generate what the case needs."""
        case = CASES[name]
        if self._obstacle(case):
            return []
        for side in self._sides(case).values():
            self._python(side)
        writer = self.environments.returnn if self.environments else None
        return [corpora.prepare(corpus, self.scale, self.work, writer) for corpus in case.corpora]

    def measure(self, name: str) -> dict[str, Any]:
        """The figures of each run by side, or why there are none."""
        case = CASES[name]
        if obstacle := self._obstacle(case):
            return {"absent": f"not measured: {obstacle}"}
        folders, sides = self.prepare(name), self._sides(case)
        runs: dict[str, list[Figures]] = {label: [] for label in sides}
        for _ in range(self.repeats):
            for label in sides:
                runs[label].append(self._run(name, label, folders))
            check_agreement({label: runs[label][-1] for label, side in sides.items() if side.same_data})
        return {"runs": runs, "setup": self._setup}

    def _run(self, name: str, label: str, folders: list[Path]) -> Figures:
        for folder in folders:
            corpora.warm(folder)
        corpora.touch_memory(int(CASES[name].gigabytes * self.scale * 1e9))
        case, side, began = CASES[name], CASES[name].sides[label], time.monotonic()
        parameters = {"side": side.python, "data": list(map(str, folders)), "scale": self.scale}
        parameters |= case.parameters | side.parameters
        variables = {}
        if case.needs == "digits":
            variables["DIGITS_DATA"] = str(self.digits)
            epochs = max(1, round(_DIGITS_EPOCHS * min(self.scale, 1)))
            parameters["config"] = side.parameters.get("config", {}) | {"num_epochs": epochs}
        log = self.work / "logs" / f"{name}.{'-'.join(re.findall(r'[A-Za-z0-9]+', label))}.log"
        command = [self._python(side), *side.arguments]
        figures = run_job(command, parameters, log, cores=case.cores, limit=self.limit, variables=variables)
        print(f"{name}: {label} ran for {time.monotonic() - began:.1f} s", file=sys.stderr)
        return figures

    def _sides(self, case: Case) -> dict[str, Side]:
        return {label: side for label, side in case.sides.items() if self.environments or side.python == "ours"}

    def _python(self, side: Side) -> str:
        return sys.executable if side.python == "ours" else getattr(self.environments, side.python)

    def _obstacle(self, case: Case) -> str | None:
        if case.needs == "digits" and not self.digits:
            return "needs `--digits`"
        if case.needs == "cuda" and not self._gpu:
            return "needs a GPU"
        return None

    @cached_property
    def _gpu(self) -> str:
        return "" if metadata.version("torch").endswith("+cpu") else ask(sys.executable, _FIND_GPU)

    @cached_property
    def _setup(self) -> str:
        models = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text()) or [platform.machine()]
        memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") / 2**30
        machine = [f"{min(len(os.sched_getaffinity(0)), 2)} cores of {models[0]}", f"{memory:.0f} GiB", self._gpu]
        versions = [f"Python {platform.python_version()}"]
        versions += [f"{name} {metadata.version(name)}" for name in ("torch", "numpy", "h5py", OURS)]
        if self.environments:
            code = "from importlib.metadata import version; print(version('returnn'))"
            versions.append(f"RETURNN {ask(self.environments.returnn, code)}")
        method = "One run" if self.repeats == 1 else f"Medians of {self.repeats} runs"
        size = "" if self.scale == 1 else f", at {self.scale:g} times the sizes named"
        return f"{method}{size}, on {datetime.date.today()}: {', '.join(filter(None, machine))}; {', '.join(versions)}."


def check_agreement(by_side: dict[str, Figures]) -> None:
    """Figures that are text describe what was read, and are the same for all sides that report them."""
    for label, figures in by_side.items():
        for key, value in figures.items():
            if isinstance(value, str) and value != (ours := by_side[OURS].get(key)):
                raise BenchmarkError(f"The sides differ in their {key}: {ours} for {OURS}, but {value} for {label}.")
