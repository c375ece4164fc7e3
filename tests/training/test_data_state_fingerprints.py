import shutil
from pathlib import Path

import pytest

from datasets_distribute.helpers import distribute, lines, write_files
from datasets_meta.helpers import Table, combined, concat, meta, multi_proc, names, post, table, unchanged, variable
from returnn_core import open_dataset
from returnn_core_training.data_state import differences, fingerprint


def taken(spec, number=1):
    with open_dataset(spec, name="train") as dataset:
        return fingerprint(dataset.epoch(number))


def changes(old, new):
    return "; ".join(differences(taken(old), taken(new)))


WRAPPERS = {
    "none": dict,
    "meta": lambda spec: meta(spec, table(9), seq_order_control_dataset="a"),
    "concat": concat,
    "combined": lambda spec: combined({"a": spec}),
    "stream": lambda spec: post(spec, map_seq_stream=unchanged),
    "variable": lambda spec: variable(lambda **_: spec),
    "multi_epoch": lambda spec: {"class": "MultiEpochDataset", "dataset": spec, "multi_epoch": 2},
    "workers": lambda spec: multi_proc(spec, 1),
}


@pytest.mark.parametrize("name", WRAPPERS)
def test_tags_and_order_are_seen_through_every_wrapper(name):
    wrap = WRAPPERS[name]
    saved = taken(wrap(table(6, seq_ordering="random")))
    assert differences(saved, taken(wrap(table(6, seq_ordering="random")))) == []
    found = "; ".join(differences(saved, taken(wrap(table(names(6)[::-1], seq_ordering="reverse")))))
    assert "has other tags" in found and "has changed from random to reverse" in found


def test_files_that_are_reordered_changed_added_or_gone_are_named(tmp_path):
    a, b, c = write_files(tmp_path / "first", [2, 2, 2])
    assert "are in another order ('1.lines' stands where '0.lines' stood)" in changes(lines([a, b]), lines([b, a]))
    assert "'train' no longer has '1.lines'; 'train' now also has '2.lines'" in changes(lines([a, b]), lines([a, c]))
    assert "sequences in the epoch has changed from 2 to 4" in changes(lines([a]), lines([a, c]))
    saved = taken(lines([a]))
    Path(a).write_text(Path(c).read_text())
    assert "'train' has other content in '0.lines'" in differences(saved, taken(lines([a])))


def test_a_copy_of_the_corpus_is_the_same_data(tmp_path):
    files = write_files(tmp_path / "first", [2, 3])
    copy = shutil.copytree(tmp_path / "first", tmp_path / "second", copy_function=shutil.copy)
    assert changes(distribute(files), distribute(sorted(map(str, copy.iterdir())))) == ""


def test_the_files_of_later_epochs_count_and_a_long_list_stays_small(tmp_path):
    files = write_files(tmp_path, [1] * 200)
    old, new = (distribute(listed, partition_epoch=100) for listed in (files, [*files[:-2], *files[:-3:-1]]))
    assert changes(old, new) == "'train' has other content in 'the later files'"
    assert len(str(taken(old))) < 4000
    assert differences(taken(old, 1), taken(old, 2)) == []


def test_nothing_is_read_and_a_source_may_describe_itself():
    class Remote:
        streams = Table([]).streams

        def __init__(self, revision):
            self.fingerprint = lambda: revision

        def __len__(self):
            return 3

        def read(self, indices, epoch):
            raise AssertionError

    found = changes({"class": Remote, "revision": 1}, {"class": Remote, "revision": 2})
    assert found == "the content of 'train' has changed from 1 to 2"


def test_the_options_of_a_wrapper_count():
    old, new = (combined({"a": table(4), "b": table(4)}, weights={"a": 1, "b": b}) for b in (1, 3))
    assert changes(old, new) == "the sampling of 'train' has changed from 0.5 : 0.5 to 0.25 : 0.75"
