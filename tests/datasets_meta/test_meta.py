import json
import pickle

import numpy as np
import pytest

from datasets_meta.helpers import (
    KINDS,
    checked,
    checked_tags,
    combined,
    content,
    meta,
    names,
    of_kind,
    opaque,
    post,
    seqs_of,
    table,
    tags_of,
    unchanged,
)
from returnn_core import UserError, open_dataset
from returnn_core.kit import Batching, Corpus, Cursor, iter_batches

MORE_REVERSED = names(12)[::-1]


@pytest.mark.parametrize("follower", KINDS)
@pytest.mark.parametrize("leader", KINDS)
def test_members_of_any_kind_are_joined_in_the_control_datasets_order(leader, follower):
    order = {"seq_ordering": "random", "partition_epoch": 2}
    members = of_kind(leader, 9, **order), of_kind(follower, MORE_REVERSED, salt=1)
    with open_dataset(meta(*members, seq_order_control_dataset="a")) as dataset:
        seqs = checked(dataset.epoch(4))
        assert [seq.tag for seq in dataset.epoch(1, seq_list=["s3", "s1", "s3"])] == ["s3", "s1", "s3"]
        assert list(dataset.epoch(1, seq_list=[])) == []
    assert [seq.tag for seq in seqs] == tags_of(table(9, **order), 4)
    for seq in seqs:
        assert seq.data["data"].tolist() == content(seq.tag).tolist()
        assert seq.data["classes"].tolist() == content(seq.tag, 1).tolist()


@pytest.mark.parametrize("leader", ["indexed", "stream corpus"])
def test_without_control_its_own_options_order_the_leaders_tags(leader, caplog):
    order = {"seq_ordering": "laplace:2", "partition_epoch": 2, "random_seed_offset": 3}
    spec = meta(of_kind(leader, 9, seq_ordering="reverse"), table(MORE_REVERSED, salt=1), **order)
    assert checked_tags(spec, 3) == tags_of(table(9, **order), 3)
    assert "'MetaDataset.a' ignores seq_ordering" in caplog.text


def test_with_control_its_own_options_are_ignored_with_a_warning_and_engine_defaults_in_silence(caplog):
    spec = meta(table(5), table(5), seq_order_control_dataset="b")
    assert tags_of(spec, defaults={"seq_ordering": "sorted"}) == names(5)
    assert not caplog.text
    assert tags_of(spec | {"seq_ordering": "reverse", "partition_epoch": 2}) == names(5)
    assert "ignores seq_ordering and partition_epoch" in caplog.text


def test_it_can_be_sorted_later_only_with_a_file_of_lengths_and_without_control(tmp_path):
    (tmp_path / "lengths").write_text("{'s0': 2, 's1': 3, 's2': 1}")
    with_file = {"seq_order_seq_lens_file": tmp_path / "lengths"}
    for options, sorts in [({}, False), (with_file, True), (with_file | {"seq_order_control_dataset": "a"}, False)]:
        with open_dataset(meta(table(3), table(3), **options)) as dataset:
            assert dataset.reorder("sorted_reverse") == sorts
            assert [seq.tag for seq in dataset.epoch(1)] == (["s1", "s0", "s2"] if sorts else names(3))


def test_sort_lengths_are_those_of_the_leaders_own_data_key_unless_a_file_gives_them(tmp_path):
    spec = meta(table(3, rows=[[1, 1], [1], [1, 1, 1]]), table(3), seq_ordering="sorted")
    assert tags_of(spec) == ["s1", "s0", "s2"]
    lens, order_lens = tmp_path / "lens.json", tmp_path / "order.py"
    lens.write_text("\ufeff" + json.dumps({f"s{i}": {"data": -i + 9, "classes": i} for i in range(3)}), "utf-8")
    order_lens.write_text("{'s0': 2, 's1': 3, 's2': 1}")
    assert tags_of(spec | {"seq_lens_file": lens}) == ["s2", "s1", "s0"]
    assert tags_of(spec | {"seq_lens_file": lens, "seq_order_seq_lens_file": order_lens}) == ["s2", "s0", "s1"]
    for text, message in [("{\n'", "line 2: invalid JSON"), ('{"s0": {"data": 1}}', "no valid length for 's1'")]:
        lens.write_text(text)
        with pytest.raises(UserError, match=f"lens.json.* {message}"):
            tags_of(spec | {"seq_lens_file": lens})


@pytest.mark.parametrize("kind", ["indexed", "stream"])
@pytest.mark.parametrize("pickled", [False, True])
def test_lists_by_name_are_matched_by_position(tmp_path, kind, pickled):
    lists = {"a": ["s2", "s0"], "b": ["t0", "t1"]}
    option = {name: tmp_path / name for name in lists}
    for name, tags in lists.items():
        option[name].write_bytes(("\ufeff" + " \r\n\r\n".join(tags)).encode())
    if pickled:
        (option := tmp_path / "lists.pkl").write_bytes(pickle.dumps(lists))
    seqs = seqs_of(meta(of_kind(kind, 3), of_kind(kind, names(2, "t")), seq_list_file=option, seq_ordering="reverse"))
    assert [(seq.tag, str(seq.data["text"])) for seq in seqs] == [("s0", "T1"), ("s2", "T0")]


def test_a_list_has_to_agree_with_the_control_dataset(tmp_path):
    (tmp_path / "a").write_text("s0\ns1\n")
    (tmp_path / "b").write_text("t1\nt0\n")
    lists = {"a": tmp_path / "a", "b": tmp_path / "b"}
    for kind in KINDS:
        members = of_kind(kind, 2, seq_ordering="reverse"), table(names(2, "t"))
        seqs = seqs_of(meta(*members, seq_list_file=lists, seq_order_control_dataset="a"))
        assert [(seq.tag, str(seq.data["text"])) for seq in seqs] == [("s1", "T0"), ("s0", "T1")]
    with pytest.raises(UserError, match=r"has 2 tags.*control dataset 'a' has 3"):
        open_dataset(meta(table(3), table(3), seq_list_file=tmp_path / "a", seq_order_control_dataset="a"))
    (tmp_path / "b").write_text("t1\n")
    with pytest.raises(UserError, match="differ in length: 2 for 'a', 1 for 'b'"):
        open_dataset(meta(table(3), table(3), seq_list_file=lists))


def test_only_selected_tags_are_required_and_missing_ones_are_reported_for_both_sides(tmp_path):
    spec = meta(table(6), table(["s1", "s0", "x"]), seq_ordering="sorted")
    with pytest.raises(UserError, match=r"b': 4 of the 6 tags.*'s\d'.*has 3 sequences.*'x'.*a', which has 6"):
        tags_of(spec)
    (tmp_path / "keep").write_text("s0\ns1\n")
    assert sorted(tags_of(spec | {"seq_list_filter_file": tmp_path / "keep"})) == ["s0", "s1"]


def test_tags_that_a_later_sub_epoch_will_miss_are_announced_at_once(caplog):
    assert tags_of(meta(table(4), table(3), partition_epoch=2)) == ["s0", "s1"]
    assert "lacks 1 of the 4 tags, or stores them twice, such as 's3'" in caplog.text


def test_a_tag_that_is_stored_twice_cannot_be_looked_up():
    with pytest.raises(UserError, match="more than once: 's1'"):
        tags_of(meta(table(2), table(["s1", "s0", "s1"])))
    assert tags_of(meta(table(1), table(["s1", "s0", "s1"]))) == ["s0"]


@pytest.mark.parametrize(("tags", "look_ups"), [(names(9), 0), (MORE_REVERSED, 1)])
def test_tags_are_looked_up_at_most_once_and_resuming_reads_nothing_twice(monkeypatch, tags, look_ups):
    calls, read, lookup = [], [], Corpus.lookup
    monkeypatch.setattr(Corpus, "lookup", lambda *arguments: calls.append(1) or lookup(*arguments))
    with open_dataset(meta(table(9), table(tags, reads=lambda _, got: read.extend(got)))) as dataset:
        for number in (1, 1, 2):  # RETURNN fails if an epoch is started twice.
            epoch = dataset.epoch(number)
        assert epoch.lengths().keys() == {"data", "classes"}
        batches = list(iter_batches(epoch, Batching(batch_size=100), start=Cursor(7)))
    assert batches[0].tags == read == ["s7", "s8"]
    assert len(calls) == look_ups


@pytest.mark.parametrize("leader", ["indexed", "stream", "stream size corpus indices"])
def test_a_sequence_that_one_member_cannot_read_is_skipped_in_all(leader):
    spec = meta(of_kind(leader, 4), table(4, bad=["s1"]), seq_order_control_dataset="a")
    seqs = seqs_of(spec | {"skip_bad_seqs": 1})
    assert [(seq.tag, str(seq.data["text"])) for seq in seqs] == [("s0", "S0"), ("s2", "S2"), ("s3", "S3")]
    with pytest.raises(UserError, match="s1 is damaged"):
        seqs_of(spec)


def test_gaps_in_a_leading_stream_do_not_shift_a_following_stream():
    leader = meta(opaque(4), table(4, bad=["s1"]), seq_order_control_dataset="a", skip_bad_seqs=1)
    seqs = seqs_of(meta(leader, opaque(4), seq_order_control_dataset="a"))
    assert [(seq.tag, str(seq.data["text"])) for seq in seqs] == [("s0", "S0"), ("s2", "S2"), ("s3", "S3")]


def test_a_stream_that_ignores_the_given_order_is_caught():
    with pytest.raises(UserError, match="gave 's0' in place of 's2'"):
        tags_of(meta(table(3), opaque(3, obeys=False), seq_ordering="reverse"))
    with pytest.raises(UserError, match="ended before 's2'"):
        tags_of(meta(table(3), opaque(2, obeys=False)))


def test_descriptions_come_from_the_members_and_unmentioned_ones_stay_closed(caplog):
    spec = meta(table(3, dtype="float64"), table(3), data_dims={"classes": (200, 1)}, data_dtypes={"data": "float32"})
    spec["datasets"]["unused"] = {"class": "NoSuchDataset"}
    with open_dataset(spec) as dataset:
        found = {key: (stream.dtype, stream.sparse, stream.dim) for key, stream in dataset.streams.items()}
        assert [seq.tag for seq in dataset.epoch(1, seq_order=np.array([2, 0], np.uint8))] == ["s2", "s0"]
    assert found == {"data": ("float64", False, None), "classes": ("int32", True, 200), "text": ("string", False, None)}
    assert "data_dtypes is ignored" in caplog.text


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (meta(table(3), post(table(3), map_seq_stream=unchanged)), "MetaDataset.b.*cannot follow an order"),
        (meta(table(3), combined({"x": table(3)})), "MetaDataset.b.*cannot follow an order"),
        (meta(opaque(3), table(3)), "Set seq_order_control_dataset='a'"),
        (meta(table(3), table(3), seq_order_control_dataset="c"), "unknown dataset 'c'"),
        (meta(table(3), table(3), data_map={"classes": ("a", "data")}), "no key 'data'"),
        (meta(table(3), table(3), data_map={"data": ("a", "date")}), "Did you mean 'data'"),
        (meta(table(3), table(3), data_map={"data": "a"}), "Write it as"),
    ],
)
def test_mistakes_are_refused_on_opening(spec, message):
    with pytest.raises(UserError, match=message):
        open_dataset(spec)


def test_a_repeated_tag_is_an_error_even_if_both_members_list_the_same_tags():
    with pytest.raises(UserError, match="stored more than once: 'a'"):
        tags_of(meta(table(["a", "b", "a"]), table(["a", "b", "a"])))
