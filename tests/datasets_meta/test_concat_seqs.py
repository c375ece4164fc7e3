import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_meta.helpers import checked, meta, of_kind, seqs_of, table, tags_of
from returnn_core import UserError, open_dataset

POSTFIX = "remove_in_between_postfix"
REPEAT = "repeat_in_between_last_frame_up_to_multiple_of"
FIT = "pad_narrow_data_to_multiple_of_target_len"
PAIRS = meta(table(3, rows=[[1, 2, 3], [4, 5, 6, 7, 8], [9]]), table(3, rows=[[1, 0], [2, 0], [0]]))


def concat_seqs(folder, dataset=PAIRS, lines="s0;s1;s2\n", lengths="{'s0': 3, 's1': 5, 's2': 1}", **options):
    (folder / "lines.txt").write_bytes(lines.encode())
    (folder / "lengths.py").write_text(lengths)
    files = {"seq_list_file": folder / "lines.txt", "seq_len_file": folder / "lengths.py"}
    return {"class": "ConcatSeqsDataset", "dataset": dataset, **files, **options}


@pytest.mark.parametrize(
    ("options", "data", "classes"),
    [
        ({}, [1, 2, 3, 4, 5, 6, 7, 8, 9], [1, 0, 2, 0, 0]),
        ({POSTFIX: {"classes": 0}}, [1, 2, 3, 4, 5, 6, 7, 8, 9], [1, 2, 0]),
        ({REPEAT: {"data": 2}}, [1, 2, 3, 3, 4, 5, 6, 7, 8, 8, 9], [1, 0, 2, 0, 0]),
        ({POSTFIX: {"classes": 0}, REPEAT: {"classes": 3}}, [1, 2, 3, 4, 5, 6, 7, 8, 9], [1, 1, 1, 2, 2, 2, 0]),
        ({POSTFIX: {"classes": 0}, FIT: {"data": ("classes", 2)}}, [1, 2, 3, 3, 4, 5, 6, 7, 9], [1, 2, 0]),
    ],
)
def test_every_part_but_the_last_is_adjusted(tmp_path, caplog, options, data, classes):
    with open_dataset(concat_seqs(tmp_path, **options)) as dataset:
        assert dataset.epoch(1).lengths().keys() == {"data", "classes"}
        (seq,) = checked(dataset.epoch(1))
    assert (seq.data["data"].tolist(), seq.data["classes"].tolist()) == (data, classes)
    assert (seq.tag, str(seq.data["text"])) == ("s0;s1;s2", "S0 S1 S2")
    assert not caplog.text


@given(
    groups=st.lists(st.lists(st.sampled_from(["s0", "s1", "s2"]), min_size=1, max_size=4), min_size=1, max_size=5),
    delimiter=st.sampled_from([";", " ", "||"]),
    gap=st.sampled_from(["", " "]),
    line_end=st.sampled_from(["\n", " \r\n", "\n\n"]),
    kind=st.sampled_from(["indexed", "stream"]),
    multiple=st.integers(1, 4),
)
def test_untidy_lines_read_like_clean_ones(tmp_path, groups, delimiter, gap, line_end, kind, multiple):
    lines = "\ufeff" + "".join((delimiter + gap).join(group) + line_end for group in groups)
    options = {"seq_tag_delim": delimiter, REPEAT: {"data": multiple}}
    with open_dataset(concat_seqs(tmp_path, of_kind(kind, 3), lines, **options)) as dataset:
        seqs = checked(dataset.epoch(1))
        assert len(dataset.corpus) == len(groups)
    assert [(seq.tag, str(seq.data["text"])) for seq in seqs] == [
        (delimiter.join(g), " ".join(g).upper()) for g in groups
    ]


def test_lines_are_sorted_and_filtered_by_their_summed_lengths(tmp_path):
    spec = concat_seqs(tmp_path, lines="s1;s0\ns2;s0\ns1\n", seq_ordering="sorted")
    assert tags_of(spec) == ["s2;s0", "s1", "s1;s0"]
    assert tags_of(spec | {"epoch_wise_filter": {(1, 1): {"max_mean_len": 4.2}}}) == ["s2;s0", "s1"]


def test_the_member_gets_the_epoch(tmp_path):
    read = []
    seqs_of(concat_seqs(tmp_path, table(3, reads=lambda *call: read.append(call))), 7)
    assert read == [(7, ["s0", "s1", "s2"])]


def test_a_ratio_far_from_the_multiple_is_reported_once(tmp_path, caplog):
    seqs_of(concat_seqs(tmp_path, **{FIT: {"classes": ("data", 6)}}))
    assert caplog.text.count("far from 6 to 1") == 1


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_a_part_without_the_postfix_makes_a_bad_sequence(tmp_path, kind):
    last = int(seqs_of(table(1))[0].data["data"][-1])
    spec = concat_seqs(tmp_path, of_kind(kind, 3), "s1;s0\ns0;s1\n", **{POSTFIX: {"data": last}})
    assert tags_of(spec | {"skip_bad_seqs": 1}) == ["s0;s1"]
    with pytest.raises(UserError, match=f"'data' of 's1' ends in .*, not in {last}"):
        tags_of(spec)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lines": "s0\n\ns1;s7\n"}, r"lines.txt, line 3: the tag 's7' is missing"),
        ({"lengths": "{'s0': 1}", "seq_ordering": "sorted"}, r"line 1: the tag 's1' has no length in .*lengths.py"),
        ({"lengths": "__import__('os')"}, "lengths.py"),
        ({POSTFIX: {"clases": 0}}, "Did you mean 'classes'"),
        ({REPEAT: {"data": 0}}, "1 or more"),
        ({FIT: {"data": "classes"}}, "target key, multiple"),
    ],
)
def test_mistakes_are_named(tmp_path, options, message):
    with pytest.raises(UserError, match=message):
        tags_of(concat_seqs(tmp_path, **options))


def test_an_order_from_outside_is_refused(tmp_path):
    with open_dataset(concat_seqs(tmp_path)) as dataset, pytest.raises(UserError, match="cannot follow an order"):
        dataset.epoch(1, seq_order=[0])
