import pytest

from datasets_meta.helpers import KINDS, checked, checked_tags, concat, meta, names, of_kind, opaque, table, tags_of
from returnn_core import UserError, open_dataset


@pytest.mark.parametrize("kind", KINDS)
def test_each_member_keeps_its_own_options_and_batches_span_members(kind):
    first = {"seq_ordering": "random", "partition_epoch": 2}
    spec = concat(of_kind(kind, 7, **first), table(names(3, "t"), seq_ordering="reverse"))
    assert checked_tags(spec, 4) == [*tags_of(table(7, **first), 4), "t2", "t1", "t0"]


@pytest.mark.parametrize("kind", ["indexed", "stream size"])
def test_its_own_partitions_and_repeats_are_honoured(kind):
    members = of_kind(kind, 5, seq_ordering="random"), table(names(2, "t"))
    second_pass = tags_of(concat(*members), 2)
    parts = [checked_tags(concat(*members, partition_epoch=2), number) for number in (3, 4)]
    assert parts == [second_pass[:4], second_pass[4:]]
    assert checked_tags(concat(*members, repeat_epoch=2), 2) == second_pass * 2


def test_it_follows_an_order_from_outside():
    with open_dataset(concat(table(2), table(names(2, "t")))) as dataset:
        assert [seq.tag for seq in checked(dataset.epoch(1, seq_list=["t1", "s0", "t0"]))] == ["t1", "s0", "t0"]


def test_dense_and_text_keys_keep_their_description():
    with open_dataset(concat(table(2, dtype="float32"), table(2, dtype="float32"))) as dataset:
        assert (dataset.streams["data"].sparse, dataset.streams["text"].dim) == (False, None)


def test_an_engines_default_order_is_passed_over():
    assert tags_of(concat(table(5)), defaults={"seq_ordering": "sorted"}) == names(5)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (concat(table(2), seq_ordering="random"), "'seq_ordering'"),
        (concat(table(2), unique_seq_tags=True), "'unique_seq_tags'"),
        (concat(opaque(2), partition_epoch=2), "'partition_epoch'.*unknown size"),
        (concat(table(2), meta(table(2), table(2))), r"ConcatDataset.1' has the keys \['classes'"),
        (concat(table(2), table(2, dtype="float32")), "has the sparse False for 'data'"),
        (concat(), "one or more"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        tags_of(spec)
