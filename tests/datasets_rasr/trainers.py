"""Dataset dicts for stand-ins of RASR's trainer."""

import json
import sys

from datasets_rasr.helpers import FILES

TRAINER = FILES / "fake_nn_trainer.py"
SEGMENTS = [
    {
        "name": "c/1",
        "duration": 3,
        "orth": "é b",
        "speaker": " x ",
        "features": [[1], [2], [3]],
        "alignment": [0, 1, 2],
    },
    {"name": "c/2", "duration": 1, "orth": "b", "speaker": "y", "features": [[4]], "alignment": [3]},
    {"name": "c/3", "duration": 2, "orth": "", "speaker": None, "features": [[5], [6]], "alignment": [4, 4]},
]

# Gives a script `module` and `control`, as RASR has them after its first call.
_PRELUDE = """
import importlib, os, sys, time
import numpy as np
settings = dict(argument[4:].split("=", 1) for argument in sys.argv[1:])
sys.path.insert(0, settings["pymod-path"])
module = importlib.import_module(settings["pymod-name"])
control = module.init(name="Sprint.PythonControl", config=settings["pymod-config"], new_argument=1)
def send(**changes):
    control.process_segment(**{"name": "s", "features": np.ones((2, 3), order="F"), "new_argument": 1, **changes})
"""


def write_corpus(folder, segments=SEGMENTS):
    (folder / "corpus.json").write_text(json.dumps({"name": "c", "classes": 5, "segments": segments}))
    return folder / "corpus.json"


def fake(folder, *settings, route="control", segments=SEGMENTS, **options):
    arguments = [f"--config={FILES}/rasr-{route}.config", f"--*.corpus.file={write_corpus(folder, segments)}"]
    return {
        "class": "ExternSprintDataset",
        "sprintTrainerExecPath": [sys.executable, TRAINER],
        "sprintConfigStr": arguments + [f"--{setting}" for setting in settings],
        **options,
    }


def scripted(script, **options):
    """For what the stand-in trainer cannot do."""
    command = [sys.executable, "-c", _PRELUDE + script]
    return {"class": "ExternSprintDataset", "sprintTrainerExecPath": command, "sprintConfigStr": "", **options}
