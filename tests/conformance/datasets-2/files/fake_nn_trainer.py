#!/usr/bin/env python3
"""Stand-in for RASR's nn-trainer. It makes the same calls into Python, on both routes. Needs only NumPy.

    fake_nn_trainer.py --config=FILE --*.NAME=VALUE ...

Option syntax and precedence are RASR's; `include` and `$(NAME)` are not supported. `corpus.file` is not Bliss XML but JSON:
{"name", "classes": class count, "segments": [{"name", "duration", "orth", "speaker", "features": T x D, "alignment": T}]}.
Shuffling is seeded as in RASR, but the permutation is NumPy's. Like an embedded interpreter that has nothing else, it
hides all installed packages but NumPy. Settings of its own, for tests:

    --*.fake-die-after=N    stop after N segments (0: before the first call into the module)
    --*.fake-die-how=exit   `exit` (status 1), `kill` (SIGKILL) or `silent` (status 0), all without calling exit()
    --*.fake-late-status=N  exit status after an otherwise complete run
    --*.fake-trace=FILE     append the command line and every call as JSON lines
"""

from __future__ import annotations

import importlib
import json
import os
import re
import signal
import sys
import sysconfig
from collections.abc import Iterator
from typing import Any

import numpy as np

APP = "neural-network-trainer"


class Settings:
    def __init__(self, args: list[str]) -> None:
        given = dict((f"{APP}.{arg[2:]}".split("=", 1) + ["true"])[:2] for arg in args if arg.startswith("--"))
        self.values: dict[str, str] = {}
        if path := given.get(f"{APP}.config"):
            prefix = ""
            with open(path, encoding="utf-8") as lines:
                for line in filter(None, (line.split("#")[0].strip() for line in lines)):
                    if line.startswith("["):
                        prefix = line.strip("[]") + "."
                    else:
                        name, value = line.split("=", 1)
                        self.values[prefix + name.strip()] = value.strip()
        self.values.update(given)

    def get(self, name: str, default: Any = "") -> Any:
        """The matching pattern with the most literal parts wins; on a tie, the one that sorts first."""
        found = []
        for pattern, value in self.values.items():
            parts = pattern.split(".")
            regex = "".join(r"(?:[^.]+\.)*" if part == "*" else re.escape(part + ".") for part in parts)
            if re.fullmatch(regex, f"{APP}.{name}."):
                found.append((parts.count("*") - len(parts), pattern, value))
        if not found:
            return default
        value = min(found)[2]
        return value in ("true", "yes", "on", "1") if isinstance(default, bool) else type(default)(value)


class Trainer:
    def __init__(self, args: list[str]) -> None:
        self.get = Settings(args).get
        self.trace(argv=args)
        with open(self.get("corpus.file"), encoding="utf-8") as source:
            self.corpus = json.load(source)

    def trace(self, **record: Any) -> None:
        def brief(x: Any) -> str:
            return f"{x.dtype}{list(x.shape)}" if isinstance(x, np.ndarray) else repr(x)

        if path := self.get("fake-trace"):
            with open(path, "a", encoding="utf-8") as out:
                print(json.dumps(record, default=brief), file=out)

    def call(self, target: Any, function: str, /, **kwargs: Any) -> Any:
        """All arguments go by keyword. An exception ends the process with status 1."""
        self.trace(call=function, args=kwargs)
        return getattr(target, function)(**kwargs)

    def load(self, prefix: str) -> Any:
        if path := self.get(prefix + "pymod-path"):
            sys.path.insert(0, path)
        return importlib.import_module(self.get(prefix + "pymod-name"))

    def maybe_die(self, done: int) -> None:
        if done == self.get("fake-die-after", -1):
            how = self.get("fake-die-how", "exit")
            if how == "kill":
                os.kill(os.getpid(), signal.SIGKILL)
            os._exit(0 if how == "silent" else 1)

    def names(self, setting: str) -> list[str] | None:
        if not (path := self.get(setting)):
            return None
        with open(path, encoding="utf-8") as lines:
            return [line.strip() for line in lines if line.strip() and not line.startswith("#")]

    def segments(self) -> Iterator[dict[str, Any]]:
        """Order the whole corpus, show the order to Python, and only then apply partition and white list."""
        table = {segment["name"]: segment for segment in self.corpus["segments"]}
        order = self.names("corpus.segment-order")
        if self.get("corpus.segment-order-shuffle", False):
            seed = self.get("corpus.segment-order-shuffle-seed", -1)
            seed = self.get("corpus.seed", -1) if seed == -1 else seed
            listed = list(table) if order is None else order
            order = [listed[i] for i in np.random.RandomState(max(seed, 0)).permutation(len(listed))]
        order = list(table) if order is None else order
        if self.get("corpus.segment-order-sort-by-time-length", False):
            size = self.get("corpus.segment-order-sort-by-time-length-chunk-size", -1)
            size = size if size > 0 else len(order)
            chunks = [order[i : i + size] for i in range(0, len(order), size)]
            order = [name for chunk in chunks for name in sorted(chunk, key=lambda name: table[name]["duration"])]
        keep = self.names("corpus.segments.file")
        if keep == []:
            sys.exit("empty segment white list")
        if self.get("corpus.python-segment-order", False):
            module = self.load("corpus.python-segment-order-")
            config = self.get("corpus.python-segment-order-config")
            arguments = {"corpusName": self.corpus["name"], "segmentList": order, "segmentsInfo": None, "config": config}
            order = self.call(module, "getSegmentList", **arguments)
        parts = self.get("corpus.partition", 0) or 1
        part, done = self.get("corpus.select-partition", 0) % parts, 0
        for index, name in enumerate(order):
            if name not in table:
                sys.exit(f"unknown segment {name!r}")
            if index % parts == part and (keep is None or name in keep or name.rsplit("/")[-1] in keep):
                segment = table[name]
                words = segment["orth"].split()
                yield {
                    **segment,
                    "orth": "".join(word + " " for word in words),  # Not empty: ends in one blank.
                    "features": np.array(segment["features"], dtype=np.float32).T,  # (D, T), Fortran order.
                    "alignment": np.array(segment["alignment"], dtype=np.uint32),
                }
                done += 1
                self.maybe_die(done)

    def python_control(self) -> None:
        if self.get("python-control-loop-type") != "iterate-corpus":
            sys.exit("only python-control-loop-type = iterate-corpus is imitated")
        identity = {"name": "Sprint.PythonControl", "sprint_unit": "NnTrainer.pythonControl", "version_number": 5}
        handles = {"reference": object(), "callback": lambda *args, **kwargs: sys.exit("callback is not imitated")}
        control = self.call(self.load(""), "init", **identity, **handles, config=self.get("pymod-config"))
        if control is None:
            sys.exit("init() gave no object")
        aligned = self.get("extract-alignments", False)
        for index, s in enumerate(self.segments()):
            if index == 0:
                classes = self.corpus["classes"] if aligned else -1
                self.call(control, "init_processing", input_dim=len(s["features"]), output_dim=classes)
            text = {"name": s["name"], "orthography": s["orth"].encode(), "speaker_name": s["speaker"]}
            arrays = {"features": s["features"], "alignment": s["alignment"] if aligned else None, "soft_alignment": None}
            self.call(control, "process_segment", **text, **arrays)
        self.call(control, "exit")

    def python_trainer(self, action: str) -> None:
        if (self.get("trainer"), self.get("buffer-type"), self.get("shuffle", True)) != ("python-trainer", "utterance", False):
            sys.exit("only trainer = python-trainer, buffer-type = utterance, shuffle = false is imitated")
        mode, module = self.get("target-mode", "target-alignment"), None
        for s in self.segments():
            if s["features"].shape[1] > self.get("buffer-size", 16384):
                continue
            if module is None:
                module = self.load("")
                dims = {"inputDim": len(s["features"]), "outputDim": self.get("trainer-output-dimension", 0)}
                flags = {"allowDownsampling": 0, "cudaEnabled": 0, "cudaActiveGpu": -1}
                self.call(module, "init", **dims, **flags, config=self.get("pymod-config"), targetMode=mode)
            common = {"features": s["features"], "weights": None, "segmentName": s["name"]}
            if mode == "target-generic":
                alignment = s["alignment"] if action == "supervised-training" else None
                speaker = {"speaker_name": s["speaker"], "speaker_gender": s["speaker"] and "unknown"}
                self.call(module, "feedInputAndTarget", **common, alignment=alignment, orthography=s["orth"], **speaker)
            elif (action, mode) == ("supervised-training", "target-alignment"):
                self.call(module, "feedInputAndTargetAlignment", **common, targetAlignment=s["alignment"])
            elif (action, mode) == ("supervised-segmentwise-training", "target-segment-orth"):
                self.call(module, "feedInputAndTargetSegmentOrth", **common, targetSegmentOrth=s["orth"])
            elif (action, mode) == ("unsupervised-training", "unsupervised"):
                self.call(module, "feedInputUnsupervised", **common)
            else:
                sys.exit(f"target-mode {mode} does not fit action {action}")
        if module is None:
            sys.exit("no segment")
        self.call(module, "exit")


def hide_installed_packages() -> None:
    stdlib = os.path.realpath(sysconfig.get_path("stdlib"))
    inside = (path for path in sys.path if os.path.realpath(path).startswith(stdlib))
    sys.path[:] = [path for path in inside if not path.endswith(("site-packages", "dist-packages"))]
    sys.meta_path[:] = [f for f in sys.meta_path if getattr(f, "__module__", "").startswith("_frozen_importlib")]


def main() -> int:
    hide_installed_packages()
    trainer = Trainer(sys.argv[1:])
    trainer.maybe_die(0)
    action = trainer.get("action")
    if action == "python-control":
        trainer.python_control()
    elif action in ("supervised-training", "supervised-segmentwise-training", "unsupervised-training"):
        trainer.python_trainer(action)
    else:
        sys.exit(f"unknown action {action!r}")
    return trainer.get("fake-late-status", 0)


if __name__ == "__main__":
    sys.exit(main())
