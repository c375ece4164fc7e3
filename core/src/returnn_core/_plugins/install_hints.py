"""Which of our plugins has a name, and how to install it. Only messages use this; lookup never does."""

import json
import shlex
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlparse

_DATASETS = {
    "datasets_audio": "OggZipDataset",
    "datasets_distribute": "DistributeFilesDataset ConcatFilesDataset",
    "datasets_hdf": "HDFDataset",
    "datasets_meta": "MetaDataset ConcatSeqsDataset ConcatDataset CombinedDataset MultiProcDataset "
    "PostprocessingDataset VariableDataset",
    "datasets_text": "LmDataset TextDictDataset",
    "datasets_toy": "StaticDataset Task12AXDataset",
}
KNOWN_OFFERS = {
    "datasets": {name: folder for folder, names in _DATASETS.items() for name in names.split()},
    "vocabularies": dict.fromkeys(["BytePairEncoding", "SamplingBytePairEncoding", "SentencePieces"], "datasets_text"),
    "engines": {"torch": "engine_torch"},
    "commands": {
        "average-checkpoints": "engine_torch",
        "bliss-to-ogg-zip": "datasets_audio",
        "check": "engine_torch",
        "checkpoint": "engine_torch",
        "export-onnx": "engine_torch",
        "hdf-dump": "datasets_hdf",
        "make-root": "compat",
        "scores": "engine_torch",
    },
}
KNOWN_MODULES = {"returnn": "compat"} | {
    f"returnn_core_{folder}": folder for folder in (*_DATASETS, "cache", "compat", "engine_torch", "frontend")
}


def install_hint(folder: str, extra: str = "") -> str:
    """The end of a sentence "... needs ", for the plugin in `plugins/<folder>`, or for one of its extras."""
    name, suffix = f"returnn-core-{folder.replace('_', '-')}", f"[{extra}]" if extra else ""
    return f"the plugin {name}{suffix}. Install it with: {_install_command(folder, name, suffix)}"


def _install_command(folder: str, name: str, suffix: str) -> str:
    """Points to where the core came from. A bare name would send pip to the index, which does not have us."""
    origin = json.loads(metadata.distribution("returnn-core").read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if vcs := origin.get("vcs_info"):
        source = f"{vcs['vcs']}+{url}@{vcs['commit_id']}#subdirectory=plugins/{folder}"
        return "pip install " + shlex.quote(f"{name}{suffix} @ {source}" if suffix else source)
    if url.startswith("file:"):
        beside = Path(unquote(urlparse(url).path), origin.get("subdirectory", "")).parent
        for path in (beside / "plugins" / folder, *sorted(beside.glob(f"returnn_core_{folder}-*.whl"))):
            if path.exists():
                return "pip install " + shlex.quote(f"{path}{suffix}")
    return f"pip install {shlex.quote(f'./plugins/{folder}{suffix}')} (in a clone of returnn-core)"
