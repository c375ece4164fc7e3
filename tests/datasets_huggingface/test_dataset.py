import json
import shutil
import sys

import numpy as np
import pyarrow as pa
import pytest
import soxr
from hypothesis import given
from hypothesis import strategies as st

from datasets_huggingface.helpers import (
    AUDIO,
    SAMPLES,
    SAVED,
    TEXT,
    noise,
    read_all,
    spec,
    tags,
    values,
    wav,
    write_arrow,
)
from returnn_core import CachedFile, Config, Dim, Tensor, UserError, Vocabulary, open_dataset
from returnn_core.kit import global_config_ctx
from returnn_core.testing import check_dataset
from returnn_core_datasets_huggingface import arrow_shards

TABLE = SAVED / "hf-table"  # A path object, which RETURNN refuses.
WORDS = {"dtype": "int32", "shape": [None], "sparse": True, "vocab": {"vocab_file": str(SAVED / "hf-words.vocab")}}
FEAT = {"dtype": "float32", "shape": [None, 3]}


def one_column(folder, column, description, feature=None, **options):
    file = write_arrow(folder / "data.arrow", {"x": column}, x=feature)
    return spec([file], {"x": description}, seq_tag_column=None, **options)


@pytest.mark.parametrize(
    "dataset",
    [
        spec(TABLE, {"feat": FEAT, "text": WORDS}, sorting_seq_len_column_data="feat", seq_ordering="laplace:2"),
        spec(TABLE, {"feat": FEAT}, seq_tag_column=None, seq_ordering="random", use_file_cache=True),
        spec(SAVED / "hf-audio", {"audio": SAMPLES, "text": TEXT}),
    ],
)
def test_contract(dataset):
    check_dataset(dataset)


@given(
    st.lists(st.lists(st.lists(st.integers(0, 99), max_size=4), max_size=5), min_size=1, max_size=3).filter(any),
    st.integers(1, 4),
    st.sampled_from([pa.ipc.new_stream, pa.ipc.new_file]),
    st.sampled_from([pa.list_(pa.int16()), pa.large_list(pa.int16())]),
    st.randoms(),
)
def test_any_rows_in_any_order(tmp_path_factory, shards, batch_size, writer, arrow_type, random):
    folder = tmp_path_factory.mktemp("shards")
    files = [
        write_arrow(folder / f"{number}.arrow", {"x": pa.array(rows, arrow_type)}, batch_size, writer)
        for number, rows in enumerate(shards)
    ]
    rows = [row for shard in shards for row in shard]
    order = random.choices(range(len(rows)), k=8)
    description = {"dtype": "int16", "shape": [None], "sparse": True, "dim": 100}
    with open_dataset(spec(files, {"x": description}, seq_tag_column=None)) as dataset:
        epoch = dataset.epoch(1, seq_order=order)
        assert [(seq.tag, seq.data["x"].tolist()) for seq in epoch] == [(f"seq-{i}", rows[i]) for i in order]
        assert epoch.lengths()["x"].tolist() == [len(rows[i]) for i in order]
        assert all(seq.data["x"].dtype == np.int16 and seq.data["x"].flags.writeable for seq in epoch)
        assert (dataset.streams["x"].sparse, dataset.streams["x"].dim) == (True, 100)


@pytest.mark.parametrize(
    ("column", "description"),
    [
        (pa.array([True, False, True]), {"dtype": "bool", "shape": []}),
        (pa.array([1, 2, 3], pa.int8()), {"dtype": "int8", "shape": [], "sparse": True, "dim": 4}),
        (pa.array(["a", "ü", "a"]).dictionary_encode(), TEXT),
        (pa.array(["a", "", "c"], pa.large_string()), TEXT),
        (pa.array([["a", "bc"], [], ["d"]]), {"dtype": "string", "shape": [None]}),
        (pa.array([[1, 2], [3, 4], [5, 6]], pa.list_(pa.float64(), 2)), {"dtype": "float64", "shape": [2]}),
        (pa.array([[[1, 2]], [[3, 4], [5, 6]], [[7, 8]]]), {"dtype": "int64", "shape": [None, 2]}),
        (pa.array([[1], [], [2, 3]]), Tensor("x", [Dim(None)], "int64", sparse_dim=Dim(4))),
    ],
)
def test_kinds_of_columns(tmp_path, column, description):
    assert values(one_column(tmp_path, column, description), "x") == column.to_pylist()


def test_an_empty_list_keeps_its_inner_axes(tmp_path):
    dataset = one_column(tmp_path, pa.array([[], [[1, 2, 3]]], pa.list_(pa.list_(pa.float32()))), FEAT)
    assert [seq.data["x"].shape for seq in read_all(dataset)] == [(0, 3), (1, 3)]


def test_a_class_label_brings_its_names_and_all_keys_are_targets(tmp_path):
    feature = {"_type": "ClassLabel", "names": ["no", "yes"]}
    described = one_column(tmp_path, [1, 0], {"dtype": "int64", "shape": [], "sparse": True}, feature)
    described |= {"rename_columns": {"x": "data"}, "data_format": {"data": described["data_format"]["x"]}}
    with open_dataset(described) as dataset:
        stream = dataset.streams["data"]
        assert (stream.dim, stream.labels, stream.has_time) == (2, ["no", "yes"], False)
        assert dataset.target_keys == ["data"]


class Dice(Vocabulary):
    is_random = True

    def encode(self, text, random_state=None):
        return random_state.randint(2, size=40).tolist()


def test_a_sampling_vocabulary_is_seeded_by_epoch_and_sequence():
    described = spec(TABLE, {"text": WORDS | {"vocab": Dice.create_vocab_from_labels(["a", "b"])}})
    with open_dataset(described) as dataset:
        first, second = ([seq.data["text"].tolist() for seq in dataset.epoch(number)] for number in (1, 2))
    assert first != second
    assert first[0] != first[1]
    assert values(described, "text", seq_order=[4]) == [first[4]]


@pytest.mark.parametrize("form", ["struct", "bytes", "path", "struct with a path"])
def test_audio_is_mixed_down_and_resampled_as_by_the_library(tmp_path, form):
    samples = noise(0, 401, channels=2)
    (tmp_path / "a.wav").write_bytes(wav(samples))
    cell = {
        "struct": {"bytes": wav(samples), "path": "absent.wav"},
        "bytes": wav(samples),
        "path": str(tmp_path / "a.wav"),
        "struct with a path": {"bytes": None, "path": str(tmp_path / "a.wav")},
    }[form]

    def read(description, **feature):
        options = {"cast_columns": {"x": AUDIO | feature}, "sorting_seq_len_column_data": "x", "seq_ordering": "sorted"}
        return read_all(one_column(tmp_path, [cell], description, **options))[0].data["x"]

    np.testing.assert_array_equal(read(SAMPLES), samples.mean(axis=1))
    expected = [*soxr.resample(samples.mean(axis=1), 8000, 2500), 0]  # The library rounds 125.3 samples up.
    np.testing.assert_allclose(read(SAMPLES, sampling_rate=2500), expected, atol=1e-6)
    assert read({"dtype": "uint8", "shape": [None]}, decode=False).tobytes() == wav(samples)


@pytest.mark.parametrize(("rate", "warnings"), [(8000, 0), (16000, 1)])
def test_the_misspelt_rate_switches_resampling_off(tmp_path, caplog, rate, warnings):
    cast = {"x": AUDIO | {"sample_rate": rate}}
    column = [{"bytes": wav(noise(0)), "path": None}] * 2
    dataset = one_column(tmp_path, column, SAMPLES, AUDIO | {"sampling_rate": 16000}, cast_columns=cast)
    assert [len(samples) for samples in values(dataset, "x")] == [400, 400]
    assert caplog.text.count("called sampling_rate") == warnings


@pytest.mark.parametrize("option", [{"sorting_seq_len_column": "seconds"}, {"sorting_seq_len_column_data": "audio"}])
def test_tags_and_lengths_need_no_audio(tmp_path, option):
    audio = [{"bytes": b"no audio" * size, "path": None} for size in (3, 1, 2)]
    columns = {"id": list("abc"), "audio": audio, "seconds": [0.003, 0.001, 0.002]}
    file = write_arrow(tmp_path / "data.arrow", columns, audio=AUDIO)
    with open_dataset(spec(file, {"audio": SAMPLES}, seq_ordering="sorted", **option)) as dataset:
        assert dataset.epoch(1).tags(np.arange(3)) == ["b", "c", "a"]
        with pytest.raises(UserError, match=r"data\.arrow, row 1, column 'audio', sequence 'b': cannot decode"):
            list(dataset.epoch(1))


def test_text_is_measured_in_characters(tmp_path):
    dataset = one_column(tmp_path, ["abc", "üü"], TEXT, sorting_seq_len_column_data="x", seq_ordering="sorted")
    assert values(dataset, "x") == ["üü", "abc"]


def test_only_a_wish_to_sort_needs_lengths():
    with pytest.raises(UserError, match=r"needs lengths.*sorting_seq_len_column"):
        read_all(spec(TABLE, {"feat": FEAT}, seq_ordering="sorted"))
    with open_dataset(spec(TABLE, {"feat": FEAT}), defaults={"seq_ordering": "sorted"}) as dataset:
        assert not dataset.reorder("sorted_reverse")
        assert list(dataset.epoch(1).indices) == list(range(9))


def test_a_tag_stored_twice_means_its_first_row(tmp_path):
    file = write_arrow(tmp_path / "data.arrow", {"id": list("aba"), "x": list("123")})
    dataset = spec([file], {"x": TEXT})
    assert values(dataset, "x", seq_list=["b", "a"]) == ["2", "1"]
    assert values(dataset, "x", seq_list=["a"], seq_order=[2]) == ["3"]
    assert values(dataset, "x", seq_list=[]) == []
    with pytest.raises(UserError, match="missing: 'c'"):
        read_all(dataset, seq_list=["a", "c"])


@pytest.mark.parametrize(
    "options",
    [
        {"dataset_opts": TABLE, "use_file_cache": True},
        {"dataset_opts": lambda: [CachedFile(file) for file in arrow_shards(TABLE)]},
    ],
)
def test_files_go_through_the_cache(tmp_path, options):
    with global_config_ctx(Config({"file_cache_opts": {"cache_directory": str(tmp_path)}})):
        assert len(tags(spec(None, {"text": TEXT}) | options)) == 9
    assert len(list(tmp_path.rglob("data-*.arrow"))) == 3


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"data_format": {"feats": FEAT}}, "data_format names the column 'feats'.*Did you mean 'feat'"),
        ({"data_format": {"feat": FEAT | {"dtype": "float64"}}}, "says float64.*has float32 with 2 axes and dim 3"),
        ({"data_format": {"feat": FEAT | {"shape": [None, 4]}}}, "says float32 with 2 axes and dim 4"),
        ({"data_format": {"feat": SAMPLES}}, "says float32 with 1 axes"),
        ({"data_format": {"feat": FEAT | {"shap": []}}}, "no option 'shap'"),
        ({"data_format": {"pos": {"dtype": "int64", "shape": [None]}}}, "Set 'sparse': True"),
        ({"data_format": {"text": WORDS | {"dtype": "float32"}}}, "float32 cannot hold 13 labels"),
        ({"data_format": {"ids": {"dtype": "int32", "shape": [None], "sparse": True, "dim": 1}}}, "but dim is 1"),
        ({"seq_tag_column": "duration"}, "seq_tag_column 'duration' has float32"),
        ({"rename_columns": {"id": "name"}}, "seq_tag_column, which may be None, names the column 'id'"),
        ({"rename_columns": {"id": "text"}}, "calls both 'id' and 'text'"),
        ({"cast_columns": {"row": AUDIO}, "seq_tag_column": "row"}, "int64, which is not audio"),
        ({"sorting_seq_len_column": "text"}, "Use sorting_seq_len_column_data"),
        ({"dataset_opts": SAVED}, "has no state.json"),
        ({"dataset_opts": 3}, "dataset_opts is 3"),
        ({"dataset_opts": {"path": "json"}, "use_file_cache": True}, "use_file_cache works for a saved folder"),
        ({"dataset_opts": arrow_shards(TABLE) + arrow_shards(SAVED / "hf-audio")}, "hf-audio.* has no column 'feat'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        read_all(spec(TABLE, {"feat": FEAT}) | options)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        (None, "the value is null"),
        ([[1, None]], "the list holds a null"),
        ([None], "the list holds a null"),
        ([[1, 2], [3]], "its inner lists have the lengths"),
        ([[1, 2, 3]], r"its shape is \(1, 3\)"),
    ],
)
def test_a_bad_row_is_named_or_skipped(tmp_path, row, message):
    dataset = one_column(tmp_path, [[[1, 2]], [[3, 4]], row], {"dtype": "int64", "shape": [None, 2]})
    with pytest.raises(UserError, match=f"data.arrow, row 2, column 'x', sequence 'seq-2': {message}"):
        read_all(dataset)
    assert tags(dataset | {"skip_bad_seqs": 1}) == ["seq-0", "seq-1"]


def test_files_with_other_classes_are_not_joined(tmp_path):
    files = [
        write_arrow(tmp_path / f"{names}.arrow", {"x": [0]}, x={"_type": "ClassLabel", "names": list(names)})
        for names in ("ab", "ba")
    ]
    with pytest.raises(UserError, match=r"other classes.* in .*ba\.arrow"):
        read_all(spec(files, {"x": {"dtype": "int64", "shape": [], "sparse": True}}, seq_tag_column=None))


def test_the_library_is_needed_only_for_its_own_features(monkeypatch):
    monkeypatch.setitem(sys.modules, "datasets", None)
    dataset = spec(SAVED / "hf-audio", {"audio": SAMPLES}, cast_columns={"audio": AUDIO})
    assert len(read_all(dataset)) == 4
    for options in ({"map_func": print}, {"dataset_opts": {}}, {"cast_columns": {"id": {"_type": "Value"}}}):
        with pytest.raises(UserError, match=r"needs the plugin returnn-core-datasets-huggingface\[datasets\]"):
            read_all(dataset | options)


def test_the_fingerprint_follows_the_data(tmp_path):
    def fingerprint(texts):
        with open_dataset(one_column(tmp_path, texts, TEXT)) as dataset:
            return dataset.source.fingerprint()

    assert fingerprint(["a"]) == fingerprint(["a"]) != fingerprint(["a much longer text"])


def test_listing_shards(tmp_path):
    for name in ("state.json", "dataset_info.json"):
        (tmp_path / name).write_text("{}")
    names = [f"data-{number}-of-11.arrow" for number in range(11)]
    for name in [*names, "cache-0123.arrow"]:
        (tmp_path / name).touch()
    assert arrow_shards(tmp_path) == [str(tmp_path / name) for name in names]
    (tmp_path / names[4]).unlink()
    with pytest.raises(UserError, match="lacks shard 4 of 11"):
        arrow_shards(tmp_path)
    (tmp_path / "old-0-of-1.arrow").touch()
    with pytest.raises(UserError, match="must have one set of files"):
        arrow_shards(tmp_path)


@pytest.mark.parametrize(
    ("state", "message"),
    [
        ('{"_data_files": [', "state.json is not JSON.*line 1"),
        ('{"_data_files": [1]}', "state.json has no proper list"),
        (json.dumps({"_data_files": [{"filename": "gone.arrow"}]}), "gone.arrow does not exist"),
    ],
)
def test_a_damaged_folder_is_named(tmp_path, state, message):
    shutil.copyfile(TABLE / "dataset_info.json", tmp_path / "dataset_info.json")
    (tmp_path / "state.json").write_text(state)
    with pytest.raises(UserError, match=message):
        read_all(spec(tmp_path, {"feat": FEAT}))
