import gzip
import os
import pickle

import numpy as np
import pytest

from datasets_audio.helpers import (
    RAW,
    audio_archive,
    encoded,
    index_text,
    noise,
    opened,
    read_all,
    text_archive,
    text_entries,
    texts,
    write_zip,
)
from returnn_core import EpochContext, UserError, Vocabulary
from returnn_core_datasets_audio import OggZipDataset, archives

SECOND = encoded(noise(8000))


def add_noise(*, audio, sample_rate, random_state):
    return audio + random_state.uniform()


@pytest.fixture
def ten(tmp_path):
    return text_archive(tmp_path / "ten.zip", text_entries(10))


def test_only_classes_get_the_processed_text(tmp_path):
    path = text_archive(tmp_path / "a.zip", [{"text": "É b", "duration": 1, "file": "f.ogg"}])
    vocabulary = Vocabulary.create_vocab_from_labels(["b", "é"])
    data = read_all(path, targets=vocabulary, targets_post_process="lowercase")["f.ogg"]
    assert {key: (values.dtype.name, values.tolist()) for key, values in data.items()} == {
        "classes": ("int32", [1, 0]),
        "orth": ("uint8", list("É b".encode())),
        "raw": ("str96", "É b"),
    }
    with pytest.raises(UserError, match=r"a\.zip, text of sequence 'f\.ogg': 'É' is not in"):
        read_all(path, targets=vocabulary)


def test_sort_lengths_round_down_in_binary_and_integer_durations_count(tmp_path):
    entries = [{"text": "", "duration": seconds, "file": str(seconds)} for seconds in (2, 0.29, 0.3)]
    assert OggZipDataset(text_archive(tmp_path / "a.zip", entries), None, None).sort_lengths().tolist() == [200, 28, 30]


@pytest.mark.parametrize(("size", "count"), [(3, 3), (1, 1), (0.55, 5), (1.0, 10), (99, 10)])
def test_fixed_random_subset(ten, size, count):
    wanted = [f"s{i}" for i in np.random.RandomState(7).permutation(10)[:count]]
    assert list(texts(ten, fixed_random_subset=size, fixed_random_subset_seed=7)) == wanted


@pytest.mark.parametrize("size", [0.01, -1, 2.5, "3"])
def test_an_impossible_subset(ten, size):
    with pytest.raises(UserError, match="fixed_random_subset"):
        opened(ten, fixed_random_subset=size)


def test_a_segment_file_keeps_index_order_and_reports_unknown_tags(ten, tmp_path, caplog):
    (tmp_path / "list").write_bytes(b"\xef\xbb\xbfs7\r\n\r\n s2 \r\nother")
    assert list(texts(ten, segment_file=tmp_path / "list")) == ["s2", "s7"]
    assert "match no sequence: 'other'" in caplog.text


@pytest.mark.parametrize(("content", "message"), [("\n", "lists no tags"), ("other\n", "matches no sequence")])
def test_a_segment_file_never_selects_everything_by_accident(ten, tmp_path, content, message):
    (tmp_path / "list").write_text(content)
    with pytest.raises(UserError, match=message):
        opened(ten, segment_file=tmp_path / "list")


def test_a_renamed_archive_uses_its_sole_index(tmp_path):
    path = audio_archive(tmp_path / "old.zip", {"x.ogg": SECOND}).rename(tmp_path / "new.zip")
    assert read_all(path, RAW)["tag-x.ogg"]["data"].shape == (8000, 1)
    with pytest.raises(UserError, match=r"no index other\.txt.*'old'"):
        opened(path, content_name="other")


def test_among_several_indexes_the_name_decides(tmp_path):
    path = write_zip(tmp_path / "a.zip", {f"{name}.txt": index_text(text_entries(1, name)) for name in "abc"})
    link = tmp_path / "link.zip"
    link.symlink_to(path)
    with pytest.raises(UserError, match="Set content_name to one of: 'a', 'b', 'c'"):
        opened(link)
    assert list(texts(link, resolve_symlink_for_name=True)) == ["a0"]
    assert list(texts([link, path], content_name=["c", "b"])) == ["c0", "b0"]


def test_a_separate_index_replaces_that_of_its_archive(ten, tmp_path):
    other = text_archive(tmp_path / "other.zip", text_entries(1, "other"))
    index = tmp_path / "ten.txt.gz"
    index.write_bytes(gzip.compress(index_text(text_entries(1, "new")).encode()))
    assert list(texts([index, other, ten])) == ["other0", "new0"]
    with pytest.raises(UserError, match="archive named 'ten', but path lists none"):
        opened([index, other])


@pytest.mark.parametrize(("folder", "text_file"), [("a", "README.txt"), ("old", "old.txt")])
def test_a_separate_index_finds_the_audio_in_a_renamed_or_annotated_archive(tmp_path, folder, text_file):
    path, index = write_zip(tmp_path / "a.zip", {text_file: "", f"{folder}/x": SECOND}), tmp_path / "a.txt.gz"
    index.write_bytes(gzip.compress(b"[{'text': '', 'duration': 1, 'file': 'x'}]"))
    assert len(read_all([path, index], RAW)["x"]["data"]) == 8000


def test_an_index_beyond_the_size_limit(ten, tmp_path, monkeypatch):
    monkeypatch.setattr(archives, "MAX_INDEX_BYTES", 100)
    (tmp_path / "ten.txt.gz").write_bytes(gzip.compress(b" " * 1000))
    for path in (ten, [ten, tmp_path / "ten.txt.gz"]):
        with pytest.raises(UserError, match=r"ten\.txt.*limit of 100 bytes"):
            opened(path)


def test_a_directory(tmp_path):
    (tmp_path / "d.ogg").mkdir()
    (tmp_path / "d.ogg" / "x.ogg").write_bytes(SECOND)
    (tmp_path / "d.ogg.txt").write_text(index_text([{"text": "", "duration": 1, "file": f} for f in ("x.ogg", "y")]))
    assert list(read_all(f"{tmp_path}/d.ogg/", RAW, skip_bad_seqs=1)) == ["x.ogg"]
    with pytest.raises(UserError, match=r"sequence 'y': cannot read .*d\.ogg/y"):
        read_all(tmp_path / "d.ogg", RAW)


def test_the_cache_managers_copy_is_read_under_the_original_name(tmp_path, monkeypatch):
    copy = write_zip(tmp_path / "copy", {f"{name}.txt": index_text(text_entries(1, name)) for name in "ab"})
    (tmp_path / "cf").write_text(f"#!/bin/sh\necho '{copy}'\n")
    (tmp_path / "cf").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    assert list(texts(tmp_path / "far" / "b.zip", use_cache_manager=True)) == ["b0"]


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "does not exist"),
        (lambda path: path.write_bytes(b""), "it is empty"),
        (lambda path: path.write_bytes(path.read_bytes()[:-30]), "cut short"),
        (lambda path: path.write_bytes(path.read_bytes()[30:]), "a part of it is missing"),
        (lambda path: path.write_bytes(SECOND), "another format"),
        (lambda path: path.write_bytes(path.read_bytes().replace(b"text 3", b"text 4")), "CRC"),
        (lambda path: write_zip(path, {}), "has no index"),
    ],
)
def test_a_bad_archive_fails_on_opening(ten, damage, message):
    damage(ten)
    with pytest.raises(UserError, match=rf"ten\.zip.*{message}"):
        opened(ten, skip_bad_seqs=9)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such member"), (b"noise", "cannot decode"), (SECOND[:-9], "cut short"), (b"alter me", "CRC")],
    ids=["absent", "undecodable", "cut", "altered"],
)
def test_a_bad_member_is_named_and_can_be_skipped(tmp_path, caplog, content, message):
    path = audio_archive(tmp_path / "a.zip", {"1.ogg": SECOND, "2.ogg": content, "3.ogg": SECOND})
    path.write_bytes(path.read_bytes().replace(b"alter me", b"altered!"))
    with pytest.raises(UserError, match=rf"a\.zip, member a/2\.ogg, sequence 'tag-2\.ogg': .*{message}"):
        read_all(path, RAW)
    assert list(read_all(path, RAW, skip_bad_seqs=1)) == ["tag-1.ogg", "tag-3.ogg"]
    assert "tag-2.ogg" in caplog.text


def test_audio_needs_a_file(ten):
    with pytest.raises(UserError, match="'s0' has no 'file'"):
        read_all(ten, RAW)


@pytest.mark.parametrize(("duration", "warnings"), [(1.05, 0), (3.0, 1)])
def test_wrong_durations_give_one_warning(tmp_path, caplog, duration, warnings):
    assert len(read_all(audio_archive(tmp_path / "a.zip", {"1": SECOND, "2": SECOND}, duration), RAW)) == 2
    assert caplog.text.count("but the index says") == warnings


def test_each_file_keeps_its_rate_unless_one_is_demanded(tmp_path):
    path = audio_archive(tmp_path / "a.zip", {"8": SECOND, "16": encoded(noise(16000), 16000)})
    assert [data["data"].shape for data in read_all(path, {}).values()] == [(101, 40)] * 2
    with pytest.raises(UserError, match="'tag-16': the audio has 16000 Hz"):
        read_all(path, {"sample_rate": 8000})


def test_augmentation_depends_on_epoch_and_tag_but_not_on_order(tmp_path):
    path = audio_archive(tmp_path / "a.zip", dict.fromkeys("123", SECOND))

    def first_samples(**options):
        return {
            tag: data["data"][0, 0]
            for tag, data in read_all(path, {**RAW, "pre_process": add_noise}, **options).items()
        }

    assert first_samples() == first_samples(seq_ordering="reverse")
    assert len({*first_samples().values(), *first_samples(epoch=2).values()}) == 6


def test_a_pickle_is_a_description_that_gives_the_same_data(tmp_path):
    path = audio_archive(tmp_path / "a.zip", dict.fromkeys(map(str, range(200)), SECOND))
    source = OggZipDataset(path, {"pre_process": add_noise}, None)
    pickled = pickle.dumps(source)
    assert len(pickled) < 1000
    (original,), (copy,) = (s.read(np.array([7]), EpochContext(1, 1)) for s in (source, pickle.loads(pickled)))
    np.testing.assert_array_equal(copy.data["data"], original.data["data"])


def test_many_archives_hold_few_descriptors_and_closing_frees_them(tmp_path):
    paths = [audio_archive(tmp_path / f"{i}.zip", {str(i): SECOND}) for i in range(80)]
    before = len(os.listdir("/dev/fd"))
    with opened(paths, RAW) as dataset:
        assert [seq.tag for seq in dataset.plan(1)] == [f"tag-{i}" for i in range(80)]
        assert len(os.listdir("/dev/fd")) <= before + 32
    assert len(os.listdir("/dev/fd")) <= before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"audio": {"window_length": 1}}, "Did you mean 'window_len'"),
        ({"audio": "raw"}, "audio is 'raw'"),
        ({"targets": "vocab.txt"}, "targets is 'vocab.txt'"),
        ({"content_name": ["a", "b"]}, "2 names for 1 paths"),
        ({"path": []}, r"path is \[\]"),
    ],
)
def test_wrong_options(ten, options, message):
    with pytest.raises(UserError, match=message):
        opened(**{"path": ten} | options)
