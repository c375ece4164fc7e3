"""The wrapper and the sequential reader of the plugin guide, as they stand there."""

import gzip
import re
import sys
import types

import pytest

from datasets_meta.helpers import names, seqs_of, table, tags_of
from returnn_core import UserError
from returnn_core.testing import check_dataset
from support import ROOT


@pytest.fixture
def guide(monkeypatch):
    module = types.ModuleType("guide")
    monkeypatch.setitem(sys.modules, "guide", module)
    for code in re.findall(r'title="wrapping/.*?"\n(.*?)```', (ROOT / "docs/plugins.md").read_text(), re.S):
        assert code.count("\n") <= 25
        exec(code, vars(module))
    return module


def test_the_wrapper_mixes_in_noise(guide):
    clean, noise = table(9, rows=[[1, 2, 3]] * 9, dtype="float32"), table(2, rows=[[10], [20, 30]], dtype="float32")
    spec = {"class": guide.NoisyDataset, "dataset": clean, "noise": noise}
    check_dataset(spec | {"seq_ordering": "random"})
    assert {tuple(seq.data["data"].tolist()) for seq in seqs_of(spec)} == {(2, 3, 4), (3, 5, 5)}
    assert tags_of(spec | {"dataset": clean | {"bad": ["s8"]}, "skip_bad_seqs": 1}) == names(8)


def test_the_sequential_reader_skips_and_divides(guide, tmp_path):
    path = tmp_path / "numbers.jsonl.gz"
    path.write_bytes(gzip.compress(b"[1, 2]\n[3]\n" * 4 + b"[4,\n[5]\n"))
    spec = {"class": guide.JsonLinesDataset, "path": path}
    with pytest.raises(UserError, match=r"line 9.*skip_bad_seqs"):
        tags_of(spec)
    check_dataset(spec | {"skip_bad_seqs": 1})
    assert tags_of(spec | {"_num_shards": 4, "_shard_index": 1}) == ["line-2", "line-6", "line-10"]
