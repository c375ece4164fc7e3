"""With the real library `datasets`."""

import shutil

import numpy as np
import pytest

from datasets_huggingface.helpers import SAMPLES, SAVED, TEXT, read_all, spec, tags, values
from returnn_core import UserError
from returnn_core.testing import check_dataset

datasets = pytest.importorskip("datasets", reason="needs the plugin's extra 'datasets'")

ROWS = {"id": list("abcd"), "n": [3, 1, 2, 0], "word": ["no", "yes", "yes", "no"]}
NUMBER = {"dtype": "int64", "shape": []}


@pytest.fixture
def saved(tmp_path):
    datasets.Dataset.from_dict(ROWS).save_to_disk(tmp_path / "saved", num_shards=2)
    return tmp_path / "saved"


def double_the_odd(dataset):
    doubled = dataset.map(lambda row: {"m": 2 * row["n"]}, keep_in_memory=True)
    return doubled.filter(lambda row: row["n"] % 2, keep_in_memory=True)


def test_mapping_renaming_and_casting_come_in_that_order(saved):
    cast = {"x": {"_type": "Value", "dtype": "float32"}}
    dataset = spec(saved, {"x": NUMBER | {"dtype": "float32"}}, map_func=double_the_odd)
    dataset |= {"rename_columns": {"m": "x"}, "cast_columns": cast}
    assert [(seq.tag, seq.data["x"].item()) for seq in read_all(dataset)] == [("a", 6.0), ("b", 2.0)]
    check_dataset(dataset, partitions=2)


def test_a_cast_writes_no_file(saved):
    before = sorted(saved.iterdir())
    cast = {"word": {"_type": "ClassLabel", "names": ["yes", "no"]}}
    assert values(spec(saved, {"word": NUMBER | {"sparse": True}}, cast_columns=cast), "word") == [1, 0, 0, 1]
    assert sorted(saved.iterdir()) == before


def test_selected_rows_keep_their_tags_and_lengths():
    chosen = datasets.Dataset.from_dict(ROWS).select([2, 0, 1])
    assert tags(spec(chosen, {"n": NUMBER})) == ["c", "a", "b"]
    assert values(spec(lambda: chosen, {"n": NUMBER}), "n", seq_list=["b", "c"]) == [1, 2]
    assert tags(spec(chosen, {"n": NUMBER}, sorting_seq_len_column="n", seq_ordering="sorted")) == ["b", "c", "a"]


def test_audio_passes_through_map_func(tmp_path):
    folder = shutil.copytree(SAVED / "hf-audio", tmp_path / "audio")
    plain = spec(folder, {"audio": SAMPLES})
    assert values(plain | {"map_func": lambda rows: rows.select([3, 1])}, "audio") == values(plain, "audio")[3::-2]


@pytest.mark.parametrize("shape", [(2, 3), (None, 3), (None, 2, 3)])
def test_array_features(tmp_path, shape):
    rows = np.arange(24, dtype=np.float32).reshape(-1, *(size or 2 for size in shape)).tolist()
    feature = getattr(datasets, f"Array{len(shape)}D")(shape, "float32")
    datasets.Dataset.from_dict({"x": rows}, datasets.Features({"x": feature})).save_to_disk(tmp_path)
    assert values(spec(tmp_path, {"x": {"dtype": "float32", "shape": shape}}, seq_tag_column=None), "x") == rows


def test_load_dataset(tmp_path, monkeypatch):
    monkeypatch.setattr(datasets.config, "HF_HUB_OFFLINE", True)  # Or it would count a download at the hub.
    (tmp_path / "rows.jsonl").write_text('{"id": "a", "text": "one"}\n{"id": "b", "text": "two"}\n')
    arguments = {"path": "json", "data_files": str(tmp_path / "rows.jsonl"), "cache_dir": str(tmp_path / "cache")}
    assert values(spec(arguments | {"split": "train"}, {"text": TEXT}), "text") == ["one", "two"]
    with pytest.raises(UserError, match="gives the splits 'train'"):
        read_all(spec(arguments, {"text": TEXT}))
    with pytest.raises(UserError, match=r"load_dataset failed.*absent\.jsonl"):
        read_all(spec(arguments | {"data_files": str(tmp_path / "absent.jsonl")}, {"text": TEXT}))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"map_func": lambda rows: None}, "map_func gives a NoneType"),
        ({"map_func": lambda rows: rows.to_iterable_dataset()}, "map_func gives a IterableDataset"),
        ({"map_func": lambda rows: rows.with_transform(print)}, "has a transform"),
        ({"cast_columns": {"n": {"_type": "Valu"}}}, "cast_columns has .*Valu"),
        ({"cast_columns": {"id": {"_type": "Value", "dtype": "int64"}}}, "row 0 .*column 'id': cannot cast"),
    ],
)
def test_mistakes_are_named(saved, options, message):
    with pytest.raises(UserError, match=message):
        read_all(spec(saved, {"n": NUMBER}, **options))


def test_a_folder_of_splits_is_named(tmp_path):
    datasets.DatasetDict(train=datasets.Dataset.from_dict(ROWS)).save_to_disk(tmp_path)
    with pytest.raises(UserError, match=r"holds several splits.*train"):
        read_all(spec(tmp_path, {"n": NUMBER}))
