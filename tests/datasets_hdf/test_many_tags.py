import sys

import pytest

from datasets_hdf.helpers import make_file, open_files
from returnn_core import UserError
from returnn_core_datasets_hdf import tags

NAMES = [["a", "é\n", ""], ["d", "e", "f"], ["g", "h", "i"]]


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Two processes share these, so the middle file is split."""
    monkeypatch.setattr(tags, "_MIN_TAGS_PER_PROCESS", 2)
    monkeypatch.setattr(tags, "data_threads", lambda: 2)
    return [make_file(tmp_path / f"{n}.hdf", {"seqTags": [t.encode() for t in names]}) for n, names in enumerate(NAMES)]


def loaded(files):
    with open_files(*files) as dataset:
        return list(dataset.corpus.tags)


def test_a_helper_process_reads_the_second_half(files, monkeypatch):
    read_here, real = [], tags._blocks
    monkeypatch.setattr(tags, "_blocks", lambda spans: read_here.extend(spans) or real(spans))
    assert loaded(files) == [tag for names in NAMES for tag in names]
    assert [(span.start, span.stop) for span in read_here] == [(0, 3), (0, 1)]


@pytest.mark.parametrize("program", ["/absent/python", "false", "echo"])
def test_a_helper_that_fails_or_prints_something_else_changes_nothing(files, monkeypatch, program):
    monkeypatch.setattr(sys, "executable", program)
    assert loaded(files) == [tag for names in NAMES for tag in names]


def test_a_bad_tag_in_a_helpers_share_is_named(files):
    make_file(files[1], {"seqTags": [b"d", b"e", b"\xff"]})
    with pytest.raises(UserError, match=r"1\.hdf: entry 2 of 'seqTags'.*is not UTF-8"):
        loaded(files)
