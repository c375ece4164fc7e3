import functools
import http.server
import json
import tempfile
import threading
from collections import Counter
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_huggingface.helpers import AUDIO, noise, read_all, table, tags, values, wav
from returnn_core import CachedFile, UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_datasets_huggingface import row_groups
from returnn_core_datasets_huggingface.parquet_files import ParquetFile

FILES = Path(__file__).parent / "files"
RAW = {"features": "raw", "peak_normalization": False}
BYTES = {"class": "Utf8ByteTargets"}


def spec(path, **options):
    return {"class": "ParquetDataset", "path": path, "audio": RAW, "targets": None, **options}


def samples_of(number):
    return noise(number, 400 + 80 * (number * 7 % 5))


def write_shard(path, numbers, **options):
    columns = {
        "id": [f"u{number}" for number in numbers],
        "speech": [{"bytes": wav(samples_of(number)), "path": None} for number in numbers],
        "sentence": [f"text {number}" for number in numbers],
    }
    pq.write_table(table(columns, speech=AUDIO), path, **{"row_group_size": 8, **options})
    return str(path)


def write_columns(folder, features=None, **columns):
    pq.write_table(table({"audio": [wav(noise(0)), wav(noise(1, 200))], **columns}, **features or {}), folder / "a.pq")
    return folder / "a.pq"


def assert_right(seqs):
    for seq in seqs:
        np.testing.assert_array_equal(seq.data["data"], samples_of(int(seq.tag[1:])))
        assert seq.data["raw"].item() == f"text {seq.tag[1:]}"


@pytest.fixture
def shards(tmp_path):
    return [write_shard(tmp_path / f"part-{i:02}.parquet", range(20 * i, 20 * i + 20)) for i in range(3)]


@pytest.fixture
def groups_read(monkeypatch):
    """Counts how often the audio of each row group is read. Only one small group fits into memory."""
    counts, recordings = Counter(), ParquetFile.recordings

    def counted(file, column, group):
        counts[file.name, group] += 1
        return recordings(file, column, group)

    monkeypatch.setattr(ParquetFile, "recordings", counted)
    monkeypatch.setattr(row_groups, "MAX_BYTES_IN_MEMORY", 10_000)
    return counts


def test_audio_that_is_stored_as_samples(tmp_path):
    samples = [noise(0).ravel(), noise(1, 200).ravel()]
    rows = [{"path": None, "array": each.tolist(), "sampling_rate": 8000} for each in samples]
    faulty = [None, rows[0] | {"array": None}, rows[0] | {"sampling_rate": 0}, rows[0] | {"array": [0.5, None]}]
    pq.write_table(table({"speech": faulty + rows}), tmp_path / "a.pq")
    seqs = read_all(spec(tmp_path / "a.pq", audio=RAW | {"sample_rate": 8000}, skip_bad_seqs=4))
    assert [seq.data["data"].ravel().tolist() for seq in seqs] == [each.tolist() for each in samples]


def test_columns_that_only_have_the_usual_names_are_passed_over(tmp_path, caplog):
    path = write_columns(tmp_path, id=[7, 7], duration=["00:01", "00:09"])
    assert tags(spec(path, seq_ordering="sorted")) == ["a.pq/1", "a.pq/0"]
    assert "'id' has repeated values" in caplog.text
    assert tags(spec(path, tag_column="id")) == ["7", "7"]


@pytest.mark.parametrize("name", ["train-00000-of-00001.parquet", "paths_only.parquet"])
def test_reads_what_the_library_wrote(monkeypatch, name):
    monkeypatch.chdir(FILES)
    expected = json.loads((FILES / "expected.json").read_text("utf-8"))[name]
    for seq, row in zip(read_all(spec(name, targets=BYTES)), expected, strict=True):
        samples, audio = seq.data["data"][:, 0], row["audio"]
        assert (seq.tag, seq.data["raw"].item()) == (row["id"], row["text"])
        assert seq.data["classes"].tolist() == list(row["text"].encode())
        assert (list(samples.shape), samples.dtype) == (audio["shape"], audio["dtype"])
        assert [*samples[:4], *samples[-2:]] == pytest.approx(audio["first"] + audio["last"], abs=1e-6)
        assert np.abs(samples).sum() == pytest.approx(audio["abs_sum"], rel=1e-5)


def test_the_features_rate_gets_a_warning_until_audio_has_one(caplog):
    path = FILES / "train-00000-of-00001.parquet"
    resampled = read_all(spec(path, audio=RAW | {"sample_rate": 16000, "resample": True}))
    assert len(resampled[0].data["data"]) == 3200
    assert not caplog.text
    read_all(spec(path))
    assert caplog.text.count("at 8000 Hz, which the library datasets would resample to 16000 Hz") == 1


def test_contract(shards, groups_read):
    check_dataset(spec(shards[0], targets=BYTES, seq_ordering="laplace:3"))


@given(
    st.lists(st.integers(0, 30), min_size=1, max_size=20),
    st.fixed_dictionaries(
        {
            "row_group_size": st.integers(1, 9),
            "compression": st.sampled_from(["none", "snappy", "zstd"]),
            "use_dictionary": st.booleans(),
            "data_page_size": st.sampled_from([100, 1 << 20]),
            "write_batch_size": st.sampled_from([1, 1024]),
            "data_page_version": st.sampled_from(["1.0", "2.0"]),
        }
    ),
    st.randoms(),
)
def test_any_layout_in_any_order(tmp_path_factory, numbers, layout, random):
    path = write_shard(tmp_path_factory.mktemp("layout") / "a.parquet", numbers, **layout)
    order = random.choices(range(len(numbers)), k=20)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(row_groups, "MAX_BYTES_IN_MEMORY", 5000)
        seqs = read_all(spec(path, tag_column="id"), seq_order=order)
    assert [seq.tag for seq in seqs] == [f"u{numbers[index]}" for index in order]
    assert_right(seqs)


@pytest.mark.parametrize(
    ("compression", "ordering", "has_scratch"),
    [("none", "random", False), ("snappy", "random", True), ("snappy", "default", False)],
)
def test_an_epoch_reads_each_group_once(tmp_path, groups_read, caplog, compression, ordering, has_scratch):
    path = write_shard(tmp_path / "a.parquet", range(96), compression=compression, row_group_size=16)
    with open_dataset(spec(path, seq_ordering=ordering)) as dataset:
        seqs = dataset.epoch(1).read(np.arange(96))  # In one thread, as threads would overtake each other.
    assert len({seq.tag for seq in seqs}) == 96
    assert_right(seqs)
    assert list(groups_read.values()) == [1] * 6
    assert ("Keeping the unpacked audio" in caplog.text) == has_scratch


def test_a_missing_scratch_folder_is_named(shards, groups_read, monkeypatch, tmp_path):
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path / "absent"))
    with pytest.raises(UserError, match=r"Cannot keep the unpacked audio .*absent.*Set TMPDIR"):
        read_all(spec(shards, seq_ordering="random"))


def test_tags_texts_and_stated_durations_cost_no_audio(tmp_path, groups_read):
    path = write_columns(tmp_path, id=[7, 8], text=["a", "b"], duration=[0.05, 0.025])
    with open_dataset(spec(path, seq_ordering="sorted")) as dataset:
        assert dataset.epoch(1).tags(np.arange(2)) == ["8", "7"]
    assert values(spec(path, audio=None), "raw") == ["a", "b"]
    assert not groups_read


def test_a_file_with_nothing_but_audio(tmp_path):
    dataset = spec(write_columns(tmp_path), seq_ordering="sorted")
    assert [(seq.tag, seq.data["raw"].item()) for seq in read_all(dataset)] == [("a.pq/1", ""), ("a.pq/0", "")]


def test_a_class_label_is_a_text():
    dataset = spec(FILES / "train-00000-of-00001.parquet", audio=None, text_column="speaker", tag_column="text")
    names = json.loads(pq.read_schema(dataset["path"]).metadata[b"huggingface"])["info"]["features"]["speaker"]["names"]
    assert values(dataset, "raw") == names * 2
    assert tags(dataset)[1] == "drei fünf"


def test_ranges_cached_files_and_urls(shards, tmp_path):
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        name = "part-{00..02}.parquet"
        url = f"http://127.0.0.1:{server.server_port}/{name}"
        try:
            for path in (shards, tmp_path / name, CachedFile(f"{tmp_path}/{name}"), url):
                assert tags(spec(path)) == [f"u{number}" for number in range(60)]
        finally:
            server.shutdown()


def test_shards_below_distribute_files(shards):
    described = {
        "class": "DistributeFilesDataset",
        "files": shards,
        "partition_epoch": 3,
        "get_sub_epoch_dataset": lambda files: spec([CachedFile(file) for file in files], seq_ordering="random"),
    }
    with open_dataset(described) as dataset:
        seqs = [seq for number in (1, 2, 3) for seq in dataset.epoch(number)]
    assert sorted(int(seq.tag[1:]) for seq in seqs) == list(range(60))
    assert_right(seqs)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"words": ["a", "b"]}, {"targets": BYTES}, "has no column 'text'.*text_column.*'words'"),
        ({"sentence": ["a", "b"], "transcript": ["a", "b"]}, {}, "has the texts 'sentence', 'transcript'"),
        ({"text": [1, 2]}, {}, "'text' has int64.*text_column"),
        ({"id": ["a", None]}, {"tag_column": "id"}, "row 1: the tag is None"),
        ({"duration": ["1", "2"]}, {"duration_column": "duration"}, "'duration' has string.*duration_column"),
        ({"n": [1, 2]}, {"audio_column": "n"}, "'n' has the type int64"),
        ({}, {"audio_column": "audios"}, "has no column 'audios'. Did you mean 'audio'"),
    ],
)
def test_mistakes_are_named(tmp_path, columns, options, message):
    with pytest.raises(UserError, match=f"a.pq.*{message}"):
        read_all(spec(write_columns(tmp_path, **columns), **options))


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"text": ["a", None]}, "'text' has no text"),
        ({"audio": [wav(noise(0)), None]}, "it has no audio"),
        ({"audio": [{"bytes": wav(noise(0)), "path": None}, {"bytes": None, "path": "a\0"}]}, "it has no audio"),
        ({"audio": [wav(noise(0)), b"RIFF"]}, "cannot decode"),
        ({"audio": [{"bytes": wav(noise(0)), "path": None}, {"bytes": None, "path": "gone.wav"}]}, "gone.wav"),
    ],
)
def test_a_bad_row_is_named_or_skipped(tmp_path, columns, message):
    dataset = spec(write_columns(tmp_path, **{"text": ["a", "b"], **columns}), targets=BYTES)
    with pytest.raises(UserError, match=f"a.pq, row 1.*{message}"):
        read_all(dataset)
    assert tags(dataset | {"skip_bad_seqs": 1}) == ["a.pq/0"]


def test_the_fingerprint_follows_the_data_behind_a_pattern(shards, tmp_path):
    def fingerprint():
        with open_dataset(spec(tmp_path / "*.parquet")) as dataset:
            return dataset.source.fingerprint()

    before = fingerprint()
    write_shard(shards[0], range(20))
    assert fingerprint() == before
    write_shard(shards[0], range(100, 120))
    assert fingerprint() != before


def test_an_empty_shard_is_passed_over(shards, tmp_path):
    pq.write_table(pq.read_schema(shards[0]).empty_table(), tmp_path / "empty.parquet")
    seqs = read_all(spec([tmp_path / "empty.parquet", shards[1], tmp_path / "empty.parquet"]))
    assert len(seqs) == 20
    assert_right(seqs)


def test_page_checksums_are_verified(tmp_path):
    path = Path(write_shard(tmp_path / "a.parquet", range(10), compression="none", write_page_checksum=True))
    path.write_bytes(path.read_bytes().replace(wav(samples_of(9))[-20:], bytes(20)))
    with pytest.raises(UserError, match=r"a\.parquet, row group 1, column 'speech'.*checksum"):
        read_all(spec(path))


def test_a_folder_may_hold_several_splits_and_is_refused(tmp_path):
    with pytest.raises(UserError, match=r"is a folder.*train-\*\.parquet"):
        read_all(spec(tmp_path))


WAVS = [wav(samples_of(number)) for number in range(2)]


@pytest.mark.parametrize(
    ("columns", "options"),
    [
        ({"audio": [{"bytes": content} for content in WAVS], "txt": ["a", "b"]}, {}),
        ({"audio": [{"rate": 1, "path": "x", "bytes": content} for content in WAVS], "text": ["a", "b"]}, {}),
        ({"audio": pa.array(WAVS, pa.binary_view()), "text": ["a", "b"], "id": ["x", None]}, {}),
        ({"audio": WAVS, "json": [{"n": 1, "text": "a"}, {"n": 2, "text": "b"}], "id": [0.5, 1.5]}, {}),
        (
            {"in": [{"sound": {"bytes": c, "path": None}, "en": {"t": t}} for c, t in zip(WAVS, "ab", strict=True)]},
            {"text_column": "in.en.t"},
        ),
    ],
    ids=["only bytes", "further fields", "views", "from a WebDataset", "nested"],
)
def test_columns_as_other_programs_write_them(tmp_path, columns, options):
    pq.write_table(pa.table(columns), tmp_path / "a.pq", compression="none")
    seqs = read_all(spec(tmp_path / "a.pq", **options))
    assert [(seq.tag, seq.data["raw"]) for seq in seqs] == [("a.pq/0", "a"), ("a.pq/1", "b")]
    for number, seq in enumerate(seqs):
        np.testing.assert_allclose(seq.data["data"], samples_of(number), atol=1e-4)
