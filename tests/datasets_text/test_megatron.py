import itertools
import os
import random
import struct

import numpy as np
import pytest

from datasets_text.helpers import BYTES, mutations
from returnn_core import UserError, open_dataset
from returnn_core.testing import check_dataset

CODES = {"u1": 1, "i1": 2, "i2": 3, "i4": 4, "i8": 5, "u2": 8}
DOCUMENTS = [[[0], [1, 2]], [], [[3, 4, 5], [], [6]]]


def make(stem, documents=DOCUMENTS, dtype="u2"):
    seqs = [seq for document in documents for seq in document]
    lengths = np.array([len(seq) for seq in seqs], "i4")
    offsets = (np.cumsum(lengths, dtype="i8") - lengths) * np.dtype(dtype).itemsize
    bounds = np.cumsum([0, *map(len, documents)], dtype="i8")
    header = b"MMIDIDX\0\0" + struct.pack("<QBQQ", 1, CODES[dtype], len(seqs), len(bounds))
    stem.with_suffix(".idx").write_bytes(header + lengths.tobytes() + offsets.tobytes() + bounds.tobytes())
    np.array(list(itertools.chain(*seqs)), dtype).tofile(stem.with_suffix(".bin"))
    return stem


def spec(*stems, **options):
    files = {"data_file": [s.with_suffix(".bin") for s in stems], "index_file": [s.with_suffix(".idx") for s in stems]}
    return {"class": "MegatronDataset", "vocab_size": 100, **files, **options}


def contents(spec):
    with open_dataset(spec) as dataset:
        return [(seq.tag, seq.data["data"].tolist()) for seq in dataset.epoch(1)]


def test_the_contract(tmp_path):
    check_dataset(spec(make(tmp_path / "a"), make(tmp_path / "b", dtype="i8"), seq_ordering="laplace:2"))


@pytest.mark.parametrize("dtype", CODES)
def test_any_corpus_reads_back(tmp_path, dtype):
    draw, expected = random.Random(dtype), {}
    for name in "abc":
        documents = [[draw.sample(range(100), draw.randrange(6)) for _ in range(draw.randrange(4))] for _ in range(5)]
        make(tmp_path / name, documents, dtype)
        for number, document in enumerate(documents):
            expected |= {f"{name}/doc-{number}/seq-{entry}": seq for entry, seq in enumerate(document)}
    stems = [tmp_path / name for name in "abc"]
    assert contents(spec(*stems)) == list(expected.items())
    assert dict(contents(spec(*stems, seq_ordering="random"))) == expected


@pytest.mark.parametrize(
    ("position", "content", "message"),
    [
        (0, b"X", "does not start with the header"),
        (9, b"\2", "byte 9: the version is 2"),
        (17, b"\6", "byte 17: the dtype code 6"),
        (18, struct.pack("<Q", 2**60), f"has 126 bytes, but its header lists {2**60} sequences"),
        (38, struct.pack("<i", -1), "entry 1: -1 ids"),
        (54, struct.pack("<q", 2**63 - 1), "entry 0: 1 ids at byte .* lie outside .*a.bin"),
        (102, b"\7", "the document bounds do not rise from 0 to 5"),
    ],
)
def test_a_damaged_index_is_refused_on_opening(tmp_path, position, content, message):
    with open(make(tmp_path / "a").with_suffix(".idx"), "r+b") as file:
        os.pwrite(file.fileno(), content, position)
    with pytest.raises(UserError, match=rf"a\.idx.*{message}"):
        open_dataset(spec(tmp_path / "a"))


def test_any_damage_is_read_or_named(tmp_path):
    index = make(tmp_path / "a").with_suffix(".idx")
    for content in mutations(index.read_bytes()):
        index.write_bytes(content)
        try:
            assert len(contents(spec(tmp_path / "a"))) == 5
        except UserError as error:
            assert "a.idx" in str(error) or "a.bin" in str(error)


def test_an_id_outside_the_vocabulary_is_a_bad_sequence(tmp_path):
    small = spec(make(tmp_path / "a"), vocab_size=6)
    with pytest.raises(UserError, match=r"a\.bin, 'a/doc-2/seq-2': the id 6"):
        contents(small)
    assert len(contents(small | {"skip_bad_seqs": 1})) == 4


def test_options_have_to_agree(tmp_path):
    stem = make(tmp_path / "a")
    with pytest.raises(UserError, match="Two index files are named 'a'"):
        open_dataset(spec(stem, stem))
    with pytest.raises(UserError, match="vocab has 256 labels"):
        open_dataset(spec(stem, vocab=BYTES))
    with pytest.raises(UserError, match="1 data files and 0 index files"):
        open_dataset(spec(stem, index_file=[]))


def test_data_that_is_overwritten_while_open_is_an_error(tmp_path):
    with open_dataset(spec(make(tmp_path / "a"), skip_bad_seqs=9)) as dataset:
        np.arange(9, dtype="u2")[::-1].tofile(tmp_path / "a.bin")
        with pytest.raises(UserError, match=r"a\.bin has changed"):
            list(dataset.epoch(1))
