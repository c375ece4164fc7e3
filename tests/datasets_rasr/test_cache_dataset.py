import os
import resource
import shutil

import pytest

from datasets_rasr.helpers import (
    ARCHIVES,
    FILES,
    LABELING,
    alignment_block,
    alignment_spec,
    cache_spec,
    feature_block,
    read_all,
    runs,
    weighted,
    write_archive,
)
from returnn_core import BadSequenceError, CachedFile, Config, UserError, open_dataset
from returnn_core.kit import global_config_ctx
from returnn_core.testing import check_dataset

BOTH = {
    "class": "SprintCacheDataset",
    "data": {
        "data": {"filename": FILES / "parts" / "feat.bundle"},
        "classes": {"filename": FILES / "align.bundle", "allophone_labeling": LABELING},
    },
}


def test_contract():
    check_dataset(BOTH | {"seq_ordering": "laplace:2"})


def test_an_alignment_is_a_target():
    with open_dataset(BOTH) as dataset:
        assert list(dataset.target_keys) == ["classes"]


def test_the_fingerprint_follows_the_archives_of_a_bundle(tmp_path):
    (tmp_path / "x.bundle").write_text("a")
    fingerprints = []
    for frames in ([[1]], [[1]], [[1], [2]]):
        write_archive(tmp_path / "a", {"s": feature_block(frames)})
        with open_dataset(cache_spec(tmp_path / "x.bundle")) as dataset:
            fingerprints.append(dataset.source.fingerprint())
    assert fingerprints[0] == fingerprints[1] != fingerprints[2]


def test_a_bundle_sorts_by_length():
    lengths = [len(frames) for frames in read_all(BOTH | {"seq_ordering": "sorted"}).values()]
    assert lengths == sorted(map(len, read_all(BOTH).values()))


def test_it_follows_another_dataset():
    leader = cache_spec(FILES / "feat.cache") | {"seq_ordering": "random"}
    meta = {
        "class": "MetaDataset",
        "datasets": {"features": leader, "alignment": alignment_spec(FILES / "align.bundle")},
        "data_map": {"data": ("features", "data"), "classes": ("alignment", "data")},
        "seq_order_control_dataset": "features",
    }
    joined = read_all(meta, "classes")
    assert list(joined) == list(read_all(leader))
    assert joined == read_all(BOTH, "classes")


def test_an_empty_first_entry_gets_the_dim_of_a_later_one():
    with open_dataset(cache_spec(ARCHIVES / "blocks-gz.cache")) as dataset:
        assert [seq.data["data"].shape for seq in dataset.epoch(1)] == [(0, 2), (5, 2)]
        assert dataset.source.frame_times(1)[-1].tolist() == [1.54, 1.565]


def test_a_repeated_name_keeps_its_place_and_has_the_later_content(tmp_path, caplog):
    first = write_archive(tmp_path / "1", {"a": feature_block([[1]]), "b": feature_block([[2]])})
    second = write_archive(tmp_path / "2", {"c": feature_block([[3]]), "a": feature_block([[4]])})
    assert list(read_all(cache_spec([first, second])).items()) == [("a", [[4]]), ("b", [[2]]), ("c", [[3]])]
    assert "hold 'a'" in caplog.text


@pytest.mark.parametrize("cached", [False, True])
def test_hundreds_of_archives_with_256_open_files(tmp_path, cached):
    (source := tmp_path / "source").mkdir()
    for number in range(300):
        write_archive(source / str(number), {f"s{number}": feature_block([[number]])})
    (bundle := source / "all.bundle").write_text("\n".join(map(str, range(300))))
    spec = cache_spec(CachedFile(str(bundle)) if cached else bundle) | {"seq_ordering": "random"}
    config = Config({"file_cache_opts": {"cache_directory": str(tmp_path / "cache")}})
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    taken_by_other_tests = len(os.listdir("/dev/fd"))
    resource.setrlimit(resource.RLIMIT_NOFILE, (taken_by_other_tests + 256, limits[1]))
    try:
        with global_config_ctx(config), open_dataset(spec) as dataset:
            if cached:
                shutil.rmtree(source)
            read = {seq.tag: seq.data["data"].item() for _, seq in dataset.epoch(1).numbered(threads=4)}
    finally:
        resource.setrlimit(resource.RLIMIT_NOFILE, limits)
    assert read == {f"s{number}": number for number in range(300)}


def test_a_bundle_behind_a_url():
    assert read_all(cache_spec(CachedFile((FILES / "parts" / "feat.bundle").as_uri()))) == read_all(BOTH)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda path: write_archive(path, {"a": feature_block([[2]])}), "has changed"),
        (lambda path: path.write_bytes(b""), "has changed"),
        (os.remove, "Cannot read"),
    ],
)
def test_a_changed_file_is_an_error_that_cannot_be_skipped(tmp_path, change, message):
    path = write_archive(tmp_path / "a", {"a": feature_block([[1]])})
    os.utime(path, (0, 0))
    with open_dataset(cache_spec(path) | {"skip_bad_seqs": 5}) as dataset:
        change(path)
        with pytest.raises(UserError, match=message) as caught:
            list(dataset.epoch(1))
    assert not isinstance(caught.value, BadSequenceError)


def test_damaged_entries_can_be_skipped_even_the_first(tmp_path):
    entries = {"cut": feature_block([[1]])[:-1], "good": feature_block([[2]]), "wide": feature_block([[3, 4]])}
    spec = cache_spec(write_archive(tmp_path / "a", entries))
    assert read_all(spec | {"skip_bad_seqs": 2}) == {"good": [[2]]}
    with pytest.raises(UserError, match=r"entry 'wide' at byte \d+: Its frames have 2 values"):
        read_all(spec | {"skip_bad_seqs": 1})


def test_tied_classes_and_weights_of_one_and_empty_entries_are_read(tmp_path):
    entries = {
        "tied": alignment_block(runs([126, 126, 0]), b"ALIGNEMI"),
        "ones": alignment_block(weighted([(0, 2, 1), (4, 0, 1)])),
        "empty": b"",
    }
    path = write_archive(tmp_path / "a", entries)
    assert read_all(alignment_spec(path)) == {"tied": [126, 126, 0], "ones": [76, 126], "empty": []}
    with pytest.raises(UserError, match="no phonemes follow"):
        read_all(alignment_spec(path, state_tying_file=None, phoneme_file=FILES / "phonemes"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (alignment_block(weighted([(0, 0, 1), (3, 0, 0.5)])), "Frame 3 has the weight 0.5"),
        (alignment_block(runs([127]), b"ALIGNEMI"), "the class 127, but the state tying has 127"),
        (alignment_block(runs([99])), "There is no allophone 99"),
    ],
    ids=["weight", "class", "allophone"],
)
def test_an_unusable_alignment_is_named(tmp_path, content, message):
    with pytest.raises(UserError, match=f"bad.cache, entry 'seg' .*{message}"):
        read_all(alignment_spec(write_archive(tmp_path / "bad.cache", {"seg": content})))


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ({"classes": {}}, "needs the key 'data'"),
        ({"data": "feat.cache"}, "Write it as {'filename'"),
        ({"data": {"file_name": "x"}}, "Did you mean 'filename'"),
        ({"data": {"filename": None}}, "filename is None"),
        ({"data": {"filename": "x", "data_type": "feats"}}, "Did you mean 'feat'"),
        ({"data": {"filename": FILES / "align.cache"}}, "data_type 'align'"),
        (BOTH["data"] | {"classes": {"filename": FILES / "align.cache"}}, r"data\['classes'\]: .* allophone_labeling"),
        (BOTH["data"] | {"x": {"filename": FILES / "feat.cache", "allophone_labeling": LABELING}}, "data_type 'feat'"),
        (BOTH["data"] | {"x": {"filename": FILES / "feat-holes.cache"}}, "of 'x' lack .*'train/rec0/1'.* 2 more"),
    ],
)
def test_mistakes_show_on_opening(data, message):
    with pytest.raises(UserError, match=message):
        open_dataset({"class": "SprintCacheDataset", "data": data})


def test_window_is_ignored_aloud(caplog):
    assert read_all(BOTH | {"window": 3}) == read_all(BOTH)
    assert "ignores window=3" in caplog.text
