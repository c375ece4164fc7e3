import importlib
import json

import numpy as np
import pytest

from datasets_rasr.helpers import ARCHIVES, FILES, feature_block, write_archive
from returnn_core import UserError

ALIGNMENTS = json.loads((ARCHIVES / "expected.json").read_text(encoding="utf-8"))["alignments.cache"]


@pytest.fixture
def cache():
    return importlib.import_module("returnn.sprint.cache")


@pytest.mark.parametrize("name", ALIGNMENTS)
def test_alignments_need_no_allophones(cache, name):
    archive = cache.open_file_archive(ARCHIVES / "alignments.cache")
    items = [(time, emission, pytest.approx(weight, abs=1e-7)) for time, emission, weight in ALIGNMENTS[name]["items"]]
    assert archive.read(name, "align_raw") == [(time, emission, None, weight) for time, emission, weight in items]
    assert archive.read(name, "align") == [(time, e % 2**26, e // 2**26, weight) for time, e, weight in items]


def test_writing_and_reading_features(cache):
    archive = cache.FileArchive("a.cache", must_exists=False)
    archive.add_feature_cache("c/é", [np.array([1, 2]), np.array([3, 4])], [(0, 0.5), (1, 1.5)])
    assert archive.has_entry("c/é")
    with pytest.raises(UserError, match="finalize"):
        archive.read("c/é", "feat")
    archive.finalize()
    for reader in (archive, cache.FileArchive("a.cache")):
        assert list(reader.file_list()) == ["c/é", "c/é.attribs"]
        times, frames = reader.read("é", "feat")
        assert [(time.dtype, time.tolist()) for time in times] == [("float64", [0, 0.5]), ("float64", [1, 1.5])]
        assert [(frame.dtype, frame.tolist()) for frame in frames] == [("float32", [1, 2]), ("float32", [3, 4])]
        assert reader.read("c/é.attribs", "str").startswith("<flow-attributes>")
        info = reader.ft["c/é"]
        assert (info.name, info.pos, info.size, info.compressed, info.index) == ("c/é", 21, 74, 0, 0)
    with pytest.raises(UserError, match="finished archive"):
        cache.FileArchive("a.cache", must_exists=False).addFeatureCache("b", [[1]], [(0, 1)])


def test_wrong_names_and_types(cache):
    archive = cache.FileArchive(FILES / "feat.cache")
    with pytest.raises(KeyError):
        archive.read("1", "feat")  # Several names end so.
    with pytest.raises(UserError, match="Did you mean 'feat'"):
        archive.read("train/rec0/1", "feats")
    with pytest.raises(UserError, match="is not utf-8 text"):
        archive.read("train/rec0/1", "str")
    with pytest.raises(UserError, match="does not exist"):
        cache.FileArchive("missing.cache")


def test_bundles(cache, tmp_path):
    bundle = cache.open_file_archive(FILES / "align.bundle")
    assert list(bundle.archives) == [str(FILES / "parts" / f"align.cache.{number}") for number in (1, 2, 3)]
    assert bundle.read("train/rec0/1", "align") == cache.FileArchive(FILES / "align.cache").read(
        "train/rec0/1", "align"
    )

    (tmp_path / "allophones").write_text("# Number of allophones: 2\na{#+#}\n\nb{#+#}\n")
    bundle.setAllophones("allophones")
    assert bundle.get_allophones_list() == bundle.files["train/rec0/1"].allophones == ["a{#+#}", "b{#+#}"]

    bundle.add_bundle_or_archive(write_archive(tmp_path / "more", {"c/new": feature_block([[7]]), "c/none": b""}))
    assert bundle.read("new", "feat")[1] == [7]
    assert bundle.read("c/none", "feat") == ([], [])
    with pytest.raises(KeyError):
        bundle.read("old", "feat")
