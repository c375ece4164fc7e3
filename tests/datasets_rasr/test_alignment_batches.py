"""Decoding many alignments at once has to agree with decoding each, as the size of a read depends on timing."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_rasr.helpers import alignment_block, alignment_spec, runs, weighted, write_archive
from returnn_core import BadSequenceError, open_dataset
from returnn_core_datasets_rasr import decode_alignment
from returnn_core_datasets_rasr.alignment_batches import decode_batch


def usual_entries(seed, count=16):
    random = np.random.default_rng(seed)
    entries = []
    for _ in range(count):
        emissions = random.choice([0, 1, 2, 1 << 26], 12).repeat(random.integers(1, 3, 12)).tolist()
        times = random.choice([1, 1, 1, 1, 7], len(emissions)).cumsum().tolist()
        entries.append(
            alignment_block(runs(emissions, times), [b"ALIGNRLE", b"AALPHRLE"][random.integers(2)], emissions)
        )
    return entries


def assert_agrees(batch, entries):
    expected = [decode_alignment(entry).emissions.tolist() for entry in entries]
    assert batch.counts.tolist() == list(map(len, expected))
    assert batch.emissions.repeat(batch.repeats).tolist() == [emission for each in expected for emission in each]


@given(st.integers(0, 1000))
def test_usual_entries_are_decoded_together(seed):
    entries = usual_entries(seed)
    assert_agrees(decode_batch(entries), entries)


def test_alignments_may_end_at_any_step():
    entries = [alignment_block(runs([run % 3 for run in range(count) for _ in "ab"])) for count in range(1, 100)]
    assert_agrees(decode_batch(entries), entries)


def test_a_damaged_entry_is_declined_or_read_alike():
    random = np.random.default_rng(0)
    whole = usual_entries(0)
    declined = 0
    for _ in range(400):
        entries = list(whole)
        which = random.integers(len(entries))
        content = bytearray(entries[which])
        content[random.integers(len(content))] = random.integers(256)
        entries[which] = bytes(content[: random.choice([len(content), len(content), random.integers(len(content))])])
        batch = decode_batch(entries)
        if batch is None:
            declined += 1
        else:
            assert_agrees(batch, entries)
    assert 0 < declined < 400


@pytest.mark.parametrize(
    "other",
    [
        usual_entries(1)[0],
        b"",
        alignment_block(runs([])),
        alignment_block(runs([1, 1]), b"AALPHRLE", [1]) * 2,
        alignment_block(runs([5]), b"ALIGNEMI"),
        alignment_block(weighted([(0, 1, 1)])),
    ],
    ids=["usual", "no block", "no item", "two blocks", "tied", "weighted"],
)
def test_a_large_read_equals_single_reads(tmp_path, other):
    entries = {f"s{number}": entry for number, entry in enumerate([*usual_entries(0), other])}
    with open_dataset(alignment_spec(write_archive(tmp_path / "a", entries)) | {"seq_ordering": "random"}) as dataset:
        epoch = dataset.epoch(1)
        positions = np.arange(len(epoch))
        for position, seq in zip(positions, epoch.read(positions), strict=True):
            [single] = epoch.read(np.array([position]))
            np.testing.assert_array_equal(seq.data["data"], single.data["data"], strict=True)


def test_a_large_read_names_the_bad_entry(tmp_path):
    entries = {f"s{number}": entry for number, entry in enumerate([*usual_entries(0), alignment_block(runs([99]))])}
    spec = alignment_spec(write_archive(tmp_path / "a", entries))
    with open_dataset(spec) as dataset, pytest.raises(BadSequenceError, match=r"entry 's16' .* no allophone 99"):
        dataset.epoch(1).read(np.arange(17))
