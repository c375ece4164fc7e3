from itertools import islice

import numpy as np
import pytest

from datasets_meta.helpers import (
    checked,
    content,
    names,
    of_kind,
    plain,
    post,
    seqs_of,
    table,
    tags_of,
    unchanged,
)
from returnn_core import Dim, Tensor, TensorDict, UserError, Vocabulary, open_dataset
from returnn_core.kit import IndexedEpoch
from returnn_core_datasets_meta import LaplaceOrdering, Sequential


def giving(function):
    """A `map_seq` whose data is `function(tensors, **keywords)`."""

    def map_seq(seq, **keywords):
        seq.data["data"].raw_tensor = np.array(function(seq, **keywords), np.int32)
        return seq

    return map_seq


def rows(seqs):
    return [seq.data["data"].tolist() for seq in seqs]


DRAWING = giving(lambda _, rng, **__: [rng.randint(2**30)])


def test_map_seq_gets_the_sequence_its_scalars_and_the_keywords():
    seen = []

    def map_seq(seq, *, epoch, seq_idx, rng, **rest):
        scalars = [seq.data[key].raw_tensor.item() for key in ("seq_tag", "seq_idx", "complete_frac", "text")]
        seen.append((epoch, seq_idx, *scalars, seq["data"].sparse_dim.dimension, len(seq["data"].dims), len(rest)))
        seq["data"].raw_tensor += 1
        return TensorDict([seq["data"], seq["text"]])

    with open_dataset(post(table(2), map_seq=map_seq)) as dataset:
        assert isinstance(dataset.epoch(3), IndexedEpoch)
        assert dataset.streams["data"].labels[:2] == ["0", "1"]
        seqs = checked(dataset.epoch(3))  # Reads repeatedly, so the change in place must not reach the source.
        assert [seq.tag for seq in dataset.epoch(3, seq_list=["s1"])] == ["s1"]
    assert [(seq.tag, *rows([seq])) for seq in seqs] == [(tag, (content(tag) + 1).tolist()) for tag in names(2)]
    assert sorted(seen[:2]) == [(3, 0, "s0", 0, 0.5, "S0", 100, 1, 1), (3, 1, "s1", 1, 1.0, "S1", 100, 1, 1)]


def test_map_seq_draws_depend_on_epoch_sequence_and_repeat_but_not_on_the_order():
    def draws(epoch=1, **options):
        return {seq.tag: rows([seq]) for seq in seqs_of(post(table(4, **options), map_seq=DRAWING), epoch)}

    assert draws() == draws(seq_ordering="reverse") != draws(2)
    assert len({row[0] for row in rows(seqs_of(post(table(4, repeat_epoch=2), map_seq=DRAWING)))}) == 8


@pytest.mark.parametrize("kind", ["indexed", "stream"])
def test_map_seq_gives_the_same_with_workers(kind):
    spec = post(of_kind(kind, 40, seq_ordering="random"), map_seq=DRAWING)
    with open_dataset(spec | {"num_workers": 2}) as dataset:
        assert list(map(plain, checked(dataset.epoch(2)))) == list(map(plain, seqs_of(spec, 2)))


def test_map_outputs_describes_new_keys():
    def map_seq(seq, **_):
        hot = np.eye(2, dtype=np.float32)[seq["data"].raw_tensor % 2]
        arrays = {"hot": hot, "odd": hot[:, 1].astype(np.int8), "weight": np.float32(2), "undeclared": hot}
        return TensorDict(
            Tensor(key, [Dim(None) for _ in array.shape], array.dtype.name, raw_tensor=array)
            for key, array in arrays.items()
        )

    parity = Dim(2, vocab=Vocabulary.create_vocab_from_labels(["even", "odd"]))
    outputs = {
        "hot": {"shape": (None, 2), "dtype": "float32"},
        "odd": {"dims": [Dim(None)], "dtype": "int8", "sparse_dim": parity},
        "weight": {"dims": [], "dtype": "float32"},
    }
    with open_dataset(post(table(3), map_seq=map_seq, map_outputs=outputs)) as dataset:
        found = {key: (s.shape, s.sparse, s.dim, s.has_time, s.labels) for key, s in dataset.streams.items()}
        assert [list(seq.data) for seq in checked(dataset.epoch(1))] == [list(outputs)] * 3
    assert found == {
        "hot": ((2,), False, 2, True, None),
        "odd": ((), True, 2, True, ["even", "odd"]),
        "weight": ((), False, None, False, None),
    }


def test_a_stream_may_drop_add_and_reorder_while_progress_never_falls():
    def map_seq_stream(seqs, *, epoch, rng, **_):
        first, _, third, fourth = seqs
        yield from (third, first)
        fourth["data"].raw_tensor = np.array([epoch, rng.randint(99)], np.int32)
        yield TensorDict([fourth["data"], fourth["text"]])

    with open_dataset(post(table(4), map_seq_stream=map_seq_stream, random_seed_offset=3)) as dataset:
        assert dataset.epoch(2).size is None
        seqs = checked(dataset.epoch(2))
        with pytest.raises(UserError, match="cannot follow an order"):
            dataset.epoch(1, seq_list=["s0"])
    assert [(seq.tag, seq.complete_frac) for seq in seqs] == [("s2", 0.75), ("s0", 0.75), ("seq-2", 1.0)]
    assert rows(seqs)[2] == [2, np.random.RandomState(5).randint(99)]


def test_laplace_ordering_sorts_groups_stably_in_alternating_directions():
    lengths = [2, 1, 2, 1, 3, 1, 2, 1]
    source = table(8, rows=[[0] * length for length in lengths])
    with open_dataset(post(source, map_seq_stream=Sequential(LaplaceOrdering(3)))) as dataset:
        assert dataset.epoch(1).size == 8
        assert [int(seq.tag[1]) for seq in checked(dataset.epoch(1))] == [1, 0, 2, 4, 3, 5, 7, 6]
    seqs = seqs_of(post(source, map_seq_stream=Sequential(LaplaceOrdering(3), unchanged)))
    assert [seq.complete_frac for seq in seqs] == [i / 8 for i in range(1, 9)]


def test_sequential_chains_map_seq_callbacks_in_order():
    chain = Sequential(giving(lambda _, epoch, **__: [epoch]), giving(lambda seq, **_: seq["data"].raw_tensor * 3))
    assert rows(seqs_of(post(table(1), map_seq=chain), 2)) == [[6]]


def test_stream_workers_get_inputs_and_give_outputs_in_turn():
    def map_seq_stream(seqs, *, rng, **_):
        draw = np.array([rng.randint(2**30)], np.int32)
        for seq in seqs:
            if seq["seq_idx"].raw_tensor == 3:
                return
            seq["data"].raw_tensor = draw
            yield seq

    with open_dataset(post(table(90), map_seq_stream=map_seq_stream, num_workers=2)) as dataset:
        assert len(list(islice(dataset.epoch(1), 3))) == 3  # Abandoned half-way.
        seqs = checked(dataset.epoch(4))
    assert [seq.tag for seq in seqs] == ["s0", "s1", *names(90)[2::2]]
    seeds = [(4 * 683859 * 2 + 30411 * worker) % (2**32 - 1) for worker in (0, 1)]
    assert rows(seqs[:2]) == [[np.random.RandomState(seed).randint(2**30)] for seed in seeds]


def test_an_error_of_the_input_arrives_in_its_place_through_workers():
    got = []
    spec = post(table(60, bad=["s37"]), map_seq_stream=unchanged, num_workers=2)
    with open_dataset(spec) as dataset, pytest.raises(UserError, match="s37 is damaged"):
        got.extend(seq.tag for seq in dataset.epoch(1))
    assert got == names(37)


def test_an_engines_default_order_is_passed_over():
    assert tags_of(post(table(5), map_seq=unchanged), defaults={"seq_ordering": "sorted"}) == names(5)


KEEPS = {"map_seq_stream_preserves_num_seqs": True}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "exactly one"),
        ({"map_seq": unchanged, "map_seq_stream": unchanged}, "exactly one"),
        ({"map_seq": unchanged, "seq_ordering": "random"}, "'seq_ordering'"),
        ({"map_seq": lambda seq, epoch, seq_idx, rng: seq}, r"\*\*kwargs"),
        ({"map_seq": lambda seq, **_: None}, "has to give a TensorDict"),
        ({"map_seq": giving(lambda *_, **__: [[1]])}, r"'data' of 's0' as int32 with the shape \(1, 1\)"),
        ({"map_seq": unchanged, "map_outputs": {"data": {"shape": (None,)}}}, "not as float32"),
        ({"map_seq": unchanged, "map_outputs": {"other": {"dim": 3}}}, "gave no 'other'"),
        ({"map_seq_stream": lambda seqs, **_: None}, "Make it yield"),
        ({"map_seq_stream": lambda seqs, **_: islice(seqs, 2), **KEEPS}, "gave 2 for 3"),
        ({"map_seq_stream": lambda seqs, **_: list(seqs) * 2, **KEEPS}, "gave more for 3"),
        ({"map_seq_stream": LaplaceOrdering(2, "date")}, "Did you mean 'data'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        tags_of(post(table(3), **options))
