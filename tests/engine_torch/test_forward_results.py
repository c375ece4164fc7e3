"""The ready-made ends of a pipeline: greedy CTC, error rates as scores, and the writers."""

import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

from engine_torch.helpers import run, scores
from returnn_core import UserError, open_dataset
from returnn_core_datasets_hdf import SimpleHDFWriter
from returnn_core_datasets_text import read_texts
from returnn_core_engine_torch.ctc import ctc_greedy

FORWARD = """
from returnn_core import Vocabulary
from returnn_core_datasets_hdf import HDFOutputWriter
from returnn_core_datasets_text import HypothesisWriter

task, forward_data, allow_random_model_init = "forward", "dev", True
vocabulary = Vocabulary(None, labels=list("abcd"), unknown_label=None)

def forward_step(*, extern_data, **_):
    context = get_run_ctx()
    context.mark_as_default_output(extern_data["data"])
    context.mark_as_output(extern_data["classes"], "labels")
    context.mark_as_output(extern_data["data"].raw_tensor[:, 0, 0], "score")
    context.mark_as_output([f"it's \\"{tag}\\"" for tag in extern_data["seq_tag"].raw_tensor], "text")
"""


def frames(index):
    return np.random.RandomState(index).randn(2 + index, 3).astype("float32")


def test_greedy_decoding_merges_repeats_and_drops_blanks_and_padding():
    logits = torch.randn(20, 9, 3, generator=torch.Generator().manual_seed(1))
    lengths = [row % 10 for row in range(20)]
    paths = [path[:length] for path, length in zip(logits.argmax(-1).tolist(), lengths, strict=True)]
    expected = [[label for label, _ in itertools.groupby(path) if label != 2] for path in paths]
    assert ctc_greedy(logits, lengths, blank=2) == ctc_greedy(logits, torch.tensor(lengths), blank=-1) == expected
    with pytest.raises(UserError, match=r"Pass \(batch, time, classes\)"):
        ctc_greedy(logits.transpose(0, 1), lengths, blank=2)


def test_a_dev_set_reports_its_errors_over_all_its_words():
    step = """
    from returnn_core_datasets_text import mark_error_rate
    def train_step(*, extern_data, **kwargs):
        cross_entropy(extern_data=extern_data, **kwargs)
        lengths = extern_data["data"].dims[1].dyn_size.tolist()
        mark_error_rate(["a " * n for n in lengths], ["b" + " a" * (n - 1) for n in lengths])
    """
    run(step, "num_epochs = 1")
    assert scores()[1][1]["dev_loss_wer"] == pytest.approx(5 / (2 + 3 + 4 + 5 + 6))


def test_outputs_are_written_to_hdf():
    run(FORWARD, "forward_callback = HDFOutputWriter('out/a.hdf', extra=['labels', 'score'])")
    with open_dataset({"class": "HDFDataset", "files": ["out/a.hdf"]}) as dataset:
        assert (dataset.streams["labels"].sparse, dataset.streams["labels"].dim) == (True, 4)
        seqs = {seq.tag: seq.data for seq in dataset.epoch(1)}
    assert len(seqs) == 5
    for index in range(5):
        data = seqs[f"seq-{index}"]
        assert np.array_equal(data["data"], frames(index))
        assert (data["labels"].tolist(), data["score"].tolist()) == (
            frames(index).argmax(1).tolist(),
            [frames(index)[0, 0]],
        )


def test_hypotheses_are_written_from_labels_and_from_strings():
    run(FORWARD, "forward_callback = HypothesisWriter('a.py.gz', vocabulary, name='labels')")
    assert read_texts("a.py.gz") == {f"seq-{i}": " ".join("abcd"[n] for n in frames(i).argmax(1)) for i in range(5)}
    options = {"vocab_file": None, "labels": list("abcd"), "unknown_label": None}
    run(FORWARD, f"forward_callback = HypothesisWriter('a.py', {options}, name='labels')")
    assert read_texts("a.py") == read_texts("a.py.gz")
    run(FORWARD, "forward_callback = HypothesisWriter('b.py', name='text')")
    assert read_texts("b.py")["seq-2"] == 'it\'s "seq-2"'


@pytest.mark.parametrize(
    ("callback", "message"),
    [
        ("HypothesisWriter('a.py', name='labels')", "pass their vocabulary"),
        ("HypothesisWriter('a.py', name='txt')", "Did you mean 'text'"),
        ("HypothesisWriter('a.py', 'chars.vocab')", "got the path 'chars.vocab' as its vocabulary"),
        ("HDFOutputWriter('config.py')", "exists already"),
    ],
)
def test_mistakes(error_of, callback, message):
    assert message in error_of(FORWARD, f"forward_callback = {callback}")


def test_a_writer_removes_what_a_killed_one_left_but_not_the_draft_of_a_living_one():
    code = "from returnn_core_datasets_hdf import *; import os; w = SimpleHDFWriter('a.hdf', 3); os._exit(0)"
    subprocess.run([sys.executable, "-c", code], check=True)
    (left,) = Path().glob(".a.hdf*")
    first = SimpleHDFWriter("a.hdf", 3)
    with pytest.raises(ZeroDivisionError), SimpleHDFWriter("a.hdf", 3):
        assert not left.exists() and Path(first.tmp_filename).exists()
        raise ZeroDivisionError
    first.close()
    assert [path.name for path in Path().glob("*a.hdf*")] == ["a.hdf"]
