import gc
import weakref

import numpy as np
import pytest

from datasets_meta.helpers import checked, concat, meta, names, of_kind, post, table, tags_of, unchanged, variable
from returnn_core import UserError, open_dataset


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_each_epoch_is_that_epoch_of_its_own_dataset(kind):
    spec = variable(lambda epoch, **_: of_kind(kind, 3 + epoch, seq_ordering="random"), random_seed_offset=4)
    with open_dataset(spec, defaults={"seq_ordering": "sorted"}) as dataset:
        for number in (3, 1):
            expected = tags_of(table(3 + number, seq_ordering="random", random_seed_offset=4), number)
            assert [seq.tag for seq in checked(dataset.epoch(number))] == expected
        assert [seq.tag for seq in dataset.epoch(2, seq_list=["s4", "s0"])] == ["s4", "s0"]
        assert dataset.corpus is None


@pytest.mark.parametrize(("cache_size", "closings"), [(1, 3), (2, 0)])
def test_equal_dicts_are_opened_once_while_the_cache_has_room(cache_size, closings):
    closed = []
    spec = table(1, closed=lambda: closed.append(1), rows=[np.array([1, 2])])

    def get_dataset(*, epoch, self, **_):
        spec["tags"][0] = f"{self.name}-{(epoch - 1) // 2 % 2}"  # One dict, changed in place.
        return spec

    with open_dataset(variable(get_dataset, dataset_lru_cache_size=cache_size), name="v") as dataset:
        assert [next(iter(dataset.epoch(n))).tag[-1] for n in range(1, 9)] == list("00110011")
        assert len(closed) == closings
    assert len(closed) == closings + cache_size


def test_a_dataset_stays_open_while_one_of_its_epochs_is_held():
    closed = []
    with open_dataset(variable(lambda epoch, **_: table(epoch, closed=lambda: closed.append(epoch)))) as dataset:
        held = dataset.epoch(1)
        closed.clear()
        dataset.epoch(2)
        dataset.epoch(3)
        assert (closed, len(held)) == ([2], 1)


def test_always_same_tags_lets_it_lead_a_join_and_is_checked():
    same = variable(lambda epoch, **_: table(3, salt=epoch), always_same_tags=True)
    assert tags_of(meta(same, table(3), seq_ordering="reverse"), 2) == names(3)[::-1]
    with pytest.raises(UserError, match="Epoch 2 has other tags"):
        tags_of(variable(lambda epoch, **_: table(epoch), always_same_tags=True), 2)


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (variable(table(2)), "has to be a function"),
        (variable(lambda **_: None), "Expected a dataset"),
        (variable(lambda epoch, **_: table(2, dtype=f"int{16 * epoch}")), "epoch 2 has the dtype int32 for 'data'"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        tags_of(spec, 2)


def test_the_datasets_of_past_epochs_are_freed_without_the_garbage_collector():
    gc.disable()
    try:
        with open_dataset(variable(lambda epoch, **_: meta(table(epoch), table(9), seq_ordering="sorted"))) as dataset:
            assert len(dataset.epoch(2)) == 2
            past = [weakref.ref(each) for each in (dataset.members[0], *dataset.members[0].members)]
            assert len(dataset.epoch(3)) == 3
            assert [reference() for reference in past] == [None] * 3
    finally:
        gc.enable()


@pytest.mark.parametrize(
    ("spec", "option"),
    [
        (variable(lambda **_: table(4)), "partition_epoch"),
        (variable(lambda **_: table(4)), "fixed_random_seed"),
        (post(table(4), map_seq=unchanged), "partition_epoch"),
        (concat(table(4)), "fixed_random_seed"),
    ],
)
def test_an_option_that_a_wrapper_leaves_to_its_member_gets_a_warning(spec, option, caplog):
    assert tags_of(spec | {option: 2}) == names(4)
    assert f"ignores {option}" in caplog.text
