"""Our own datasets go through the kit that we give to plugin authors."""

import numpy as np
import pytest

from compat.user_datasets import Items
from returnn_core.kit import get_registry
from returnn_core.testing import check_dataset
from support import CONFORMANCE_FILES

WORDS = {"class": "Vocabulary", "vocab_file": None, "labels": ["a", "b", "c"], "unknown_label": None}


def file(name):
    return str(CONFORMANCE_FILES / name)


def hdf(*paths, **options):
    return {"class": "HDFDataset", "files": [file(path) for path in paths], **options}


def shuffled(paths):
    return hdf(*paths, seq_ordering="random")


def with_noise(seq, *, rng, **_):
    seq.data["data"].raw_tensor = seq.data["data"].raw_tensor + np.float32(rng.uniform())
    return seq


def features(**_):
    return hdf("feat.hdf", seq_ordering="random")


FILES = {"files": [file(f"dist-feat{number}.hdf") for number in range(6)], "get_sub_epoch_dataset": shuffled}
OPTIONS = {
    "HDFDataset": hdf("feat.hdf", "more.hdf", seq_ordering="laplace:.4"),
    "OggZipDataset": {
        "path": file("speech.ogg.zip"),
        "audio": {"features": "log_mel_filterbank", "num_feature_filters": 8, "with_delta": True},
        "targets": {"class": "SamplingBytePairEncoding", "vocab_file": file("bpe.vocab"), "breadth_prob": 0.5},
        "seq_ordering": "random",
    },
    "LmDataset": {"corpus_file": file("lm.txt"), "orth_vocab": {"class": "Utf8ByteTargets"}, "seq_ordering": "random"},
    "TextDictDataset": {"filename": "texts.py", "vocab": WORDS, "seq_ordering": "random"},
    "StaticDataset": {"data": [{"data": np.ones((1 + i % 3, 2), "float32") * i} for i in range(8)]},
    "Task12AXDataset": {"num_seqs": 8},
    "MapDatasetWrapper": {"map_dataset": Items, "seq_ordering": "random"},
    "DistributeFilesDataset": FILES | {"seq_ordering": "random"},
    "ConcatFilesDataset": FILES,
    "MetaDataset": {
        "datasets": {"features": hdf("feat.hdf"), "alignment": hdf("align.hdf")},
        "data_map": {"data": ("features", "data"), "classes": ("alignment", "data")},
        "seq_ordering": "random",
    },
    "ConcatSeqsDataset": {
        "dataset": hdf("feat.hdf"),
        "seq_list_file": file("groups.txt"),
        "seq_len_file": file("seg-lens.py"),
        "seq_ordering": "random",
    },
    "ConcatDataset": {"datasets": [hdf("feat.hdf"), hdf("more.hdf", seq_ordering="sorted")]},
    "CombinedDataset": {
        "datasets": {"speech": hdf("feat.hdf"), "text": hdf("ids.hdf")},
        "data_map": {("speech", "data"): "data", ("text", "data"): "classes"},
        "seq_ordering": "random",
    },
    "MultiProcDataset": {"dataset": features(), "num_workers": 1, "buffer_size": 2},
    "PostprocessingDataset": {"dataset": features(), "map_seq": with_noise},
    "VariableDataset": {"get_dataset": features},
    "MultiEpochDataset": {"dataset": features(), "multi_epoch": 2},
}
PARTITIONED_INSIDE = {"MultiEpochDataset", "PostprocessingDataset", "VariableDataset"}
# These need files or a child process that the tests of their plugin make, and go through the kit there.
CHECKED_WITH_THEIR_PLUGIN = {
    "datasets_corpora": "AudioFilesDataset KaldiDirDataset LhotseDataset NemoManifestDataset WebDataset",
    "datasets_hdf": "NextGenHDFDataset",
    "datasets_huggingface": "HuggingFaceDataset ParquetDataset",
    "datasets_meta": "AnythingDataset",
    "datasets_rasr": "ExternSprintDataset SprintCacheDataset",
    "datasets_text": "MegatronDataset TranslationDataset TranslationFactorsDataset",
    "datasets_toy": "DummyDataset DummyDatasetMultipleDataKeys DummyDatasetMultipleSequenceLength "
    "TaskNumberBaseConvertDataset",
}
ELSEWHERE = {name for names in CHECKED_WITH_THEIR_PLUGIN.values() for name in names.split()}


@pytest.mark.parametrize("name", sorted(set(get_registry().names("datasets")) - ELSEWHERE))
def test_each_installed_class_keeps_the_contract(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "texts.py").write_text(repr({f"t{i}": [(-1.0, "a b " * i), (-2.5, "c")] for i in range(8)}))
    check_dataset({**OPTIONS[name], "class": name}, partitions=1 if name in PARTITIONED_INSIDE else 3)
