import gzip
import os
import resource
import subprocess

import pytest

from datasets_text.helpers import BYTES, lm
from returnn_core import UserError, open_dataset
from returnn_core_datasets_text import text_corpus
from support import CLI


def text_dict(path):
    return {"class": "TextDictDataset", "filename": path, "vocab": BYTES, "item_format": "single"}


@pytest.mark.parametrize("change", ["reordered", "grown", "replaced"])
@pytest.mark.parametrize("kind", ["disk", "memory", "gzip", "dict"])
def test_a_file_that_changes_while_open_is_an_error(write, monkeypatch, kind, change):
    if kind == "disk":
        monkeypatch.setattr(text_corpus, "_MAX_KEPT_BYTES", 0)
    name = "c.gz" if kind == "gzip" else "c.txt"
    path = write(name, "{\n'a': 'x',\n'bb': 'y',\n}\n")
    os.utime(path, (1, 1))  # The clock may not tick between two writes.
    describe = text_dict if kind == "dict" else lm
    with open_dataset(describe(path) | {"skip_bad_seqs": 9}) as dataset:
        before = [seq.data["data"].tolist() for seq in dataset.epoch(1)]
        assert before[-1] in ([ord("}")], [ord("y")])
        content = "{\n'bb': 'y',\n'a': 'x',\n}\n" + "# more\n" * (change == "grown")
        if change == "replaced":
            os.replace(write(f"new-{name}", content), path)
        else:
            write(name, content)
        with pytest.raises(UserError, match=f"{name} has changed"):
            list(dataset.epoch(2))


def test_a_large_file_is_read_from_the_disk_as_a_small_one_is_from_memory(write, monkeypatch):
    spec = lm([write("a.txt", "\ufeffé b\r\n\r\nc"), write("b.txt", "d\n")], seq_ordering="reverse")
    monkeypatch.setattr(text_corpus, "_MAX_KEPT_BYTES", 0)
    with open_dataset(spec) as dataset:
        assert [bytes(seq.data["data"]).decode() for seq in dataset.epoch(1)] == ["d", "c", "é b"]


def test_the_fingerprint_tells_reordered_lines_from_a_copy(write):
    files = [write("a.txt", "a\nbb\n"), write("copy.txt", "a\nbb\n"), write("reordered.txt", "bb\na\n")]
    first, copy, reordered = (open_dataset(lm(file)).source.fingerprint() for file in files)
    assert first == copy != reordered


READERS = {
    "corpus": (lm, "NUL byte"),
    "dict": (text_dict, "limit"),
    "lexicon": (lambda path: lm(__file__, orth_vocab=None, phone_info={"lexicon_file": path}), "limit"),
    "symbols": (lambda path: lm(__file__, orth_symbols_map_file=path), "limit"),
    "merges": (
        lambda path: lm(__file__, orth_vocab={"vocab_file": None, "labels": ["UNK"], "bpe_file": path}),
        "limit",
    ),
    "pieces": (lambda path: lm(__file__, orth_vocab={"class": "SentencePieces", "model_file": path}), "limit"),
    "megatron": (lambda p: {"class": "MegatronDataset", "data_file": p, "index_file": p, "vocab_size": 9}, "header"),
}


def error_under_a_memory_cap(spec):
    result = subprocess.run(
        [*CLI, "dump-dataset", repr(spec)],
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_AS, (500 << 20, 500 << 20)),
        env=os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
        capture_output=True,
        text=True,
    )
    assert result.returncode == 1 and "Traceback" not in result.stderr, result.stderr
    return result.stderr


@pytest.mark.parametrize("reader", READERS)
def test_a_huge_file_is_refused_without_being_read(tmp_path, reader):
    with open(tmp_path / "huge", "wb") as file:
        file.truncate(5 << 30)
    describe, reason = READERS[reader]
    message = error_under_a_memory_cap(describe(str(tmp_path / "huge")))
    assert str(tmp_path / "huge") in message and reason in message


def test_a_gzipped_corpus_that_exceeds_the_memory_is_named(tmp_path):
    (tmp_path / "c.gz").write_bytes(gzip.compress((b"a" * 99_999 + b"\n") * 10) * 2000)
    assert "c.gz does not fit into the memory" in error_under_a_memory_cap(lm(str(tmp_path / "c.gz")))
