"""Which of our plugins has a name, and how to install it. Only messages use this; lookup never does."""

import importlib.util
import json
import shlex
from importlib import metadata
from pathlib import Path
from urllib.parse import unquote, urlparse

# By the plugin's folder, then by kind.
_OFFERS = {
    "cache": {"caches": "FileCache", "commands": "cache"},
    "compat": {
        "datasets": "MapDatasetWrapper",
        "commands": "calculate-word-error-rate cleanup-old-models dump-dataset-raw-strings make-root tune-scales",
    },
    "datasets_audio": {"datasets": "OggZipDataset", "commands": "bliss-to-ogg-zip make-archive"},
    "datasets_corpora": {"datasets": "AudioFilesDataset KaldiDirDataset LhotseDataset NemoManifestDataset WebDataset"},
    "datasets_distribute": {"datasets": "ConcatFilesDataset DistributeFilesDataset"},
    "datasets_hdf": {"datasets": "HDFDataset NextGenHDFDataset", "commands": "hdf-dump"},
    "datasets_huggingface": {"datasets": "HuggingFaceDataset ParquetDataset"},
    "datasets_meta": {
        "datasets": "AnythingDataset CombinedDataset ConcatDataset ConcatSeqsDataset MetaDataset MultiEpochDataset "
        "MultiProcDataset PostprocessingDataset VariableDataset",
    },
    "datasets_rasr": {"datasets": "ExternSprintDataset SprintCacheDataset"},
    "datasets_text": {
        "datasets": "LmDataset MegatronDataset TextDictDataset TranslationDataset TranslationFactorsDataset",
        "vocabularies": "BytePairEncoding HuggingFaceTokenizer SamplingBytePairEncoding SentencePieces",
        "text_processors": "convert_to_ascii english_cleaners english_cleaners_keep_special expand_abbreviations "
        "normalize_numbers transliteration_cleaners",
        "commands": "vocab wer",
    },
    "datasets_toy": {
        "datasets": "DummyDataset DummyDatasetMultipleDataKeys DummyDatasetMultipleSequenceLength StaticDataset "
        "Task12AXDataset TaskNumberBaseConvertDataset",
    },
    "engine_torch": {"engines": "torch", "commands": "average-checkpoints checkpoint export-onnx"},
    "frontend": {},
    "fst": {"commands": "make-lexicon"},
    "training": {"commands": "check profile scores"},
}
# pip cannot find these dependencies by itself, as they are not on the index.
_NEEDS = {
    "datasets_corpora": "datasets_audio",
    "datasets_huggingface": "datasets_audio",
    "engine_torch": "training",
    "frontend": "engine_torch",
}
OUR_DISTRIBUTIONS = {"returnn-core"} | {f"returnn-core-{folder.replace('_', '-')}" for folder in _OFFERS}
KNOWN_MODULES = {"returnn": "compat"} | {f"returnn_core_{folder}": folder for folder in _OFFERS}


def known_offers(kind: str) -> dict[str, str]:
    """The names of one kind that our plugins offer, each with the plugin's folder."""
    return {name: folder for folder, offers in _OFFERS.items() for name in offers.get(kind, "").split()}


def install_hint(folder: str, extra: str = "") -> str:
    """The end of a sentence "... needs ", for the plugin in `plugins/<folder>`, or for one of its extras."""
    name = f"returnn-core-{folder.replace('_', '-')}"
    suffix = f"[{extra}]" if extra else ""
    arguments = [_pip_argument(folder, suffix)]
    while folder in _NEEDS and not importlib.util.find_spec(f"returnn_core_{_NEEDS[folder]}"):
        folder = _NEEDS[folder]
        arguments.insert(0, _pip_argument(folder, ""))
    remark = " (in a clone of returnn-core)" if arguments[0].startswith("./") else ""
    return f"the plugin {name}{suffix}. Install it with: pip install {shlex.join(arguments)}{remark}"


def _pip_argument(folder: str, suffix: str) -> str:
    """Points to where the core came from. A bare name would send pip to the index, which does not have us."""
    origin = json.loads(metadata.distribution("returnn-core").read_text("direct_url.json") or "{}")
    url = origin.get("url", "")
    if "vcs_info" in origin:
        vcs = origin["vcs_info"]
        source = f"{vcs['vcs']}+{url}@{vcs['commit_id']}#subdirectory=plugins/{folder}"
        return f"returnn-core-{folder.replace('_', '-')}{suffix} @ {source}" if suffix else source
    if url.startswith("file:"):
        beside = Path(unquote(urlparse(url).path), origin.get("subdirectory", "")).parent
        for path in (beside / "plugins" / folder, *sorted(beside.glob(f"returnn_core_{folder}-*.whl"))):
            if path.exists():
                return f"{path}{suffix}"
    return f"./plugins/{folder}{suffix}"
