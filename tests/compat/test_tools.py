"""The root's scripts that this plugin implements."""

import ast
import gzip
import io
import json
from pathlib import Path

import numpy as np
import pytest

from compat.sisyphus import job
from returnn_core._cli.main import main

REFERENCES = {"long": "one two three", "short": "für «x»"}
TEXTS = """
from returnn.datasets.map import FromListDataset

class Texts(FromListDataset):
    def get_seq_tag(self, index):
        return ["long", "short"][index]

eval = {"class": "MapDatasetWrapper", "seq_ordering": "default"}
eval["map_dataset"] = Texts([{"raw": "one two three"}, {"raw": "für «x»"}])
"""
WER = "calculate-word-error-rate"


def write(name, value):
    content = repr(value).encode()
    Path(name).write_bytes(gzip.compress(content) if name.endswith(".gz") else content)
    return name


def rate(*arguments):
    assert main([WER, *arguments, "--out", "wer"]) == 0
    return Path("wer").read_text()


def test_the_word_error_rate_as_the_job_asks_for_it(root):
    hyps = write("hyps.py.gz", {"long": [(-9.0, "one  three"), (0.0, "one two three")], "short": "für x"})
    refs = write("refs.py", REFERENCES)
    job(root / f"tools/{WER}.py", "--expect_full", "--hyps", hyps, "--refs", refs, "--out", "wer")
    assert Path("wer").read_text() == "40.00\n"
    assert rate("--hyps", hyps, "--refs", refs, "--endseq", "0") == "50.00\n"  # The shortest text comes first.
    assert rate("--hyps", hyps, "--refs", refs, "--startseq", "1") == "33.33\n"


def test_references_come_from_a_dataset_or_its_dump():
    Path("config.py").write_text(TEXTS, "utf-8")
    hyps = write("hyps.py", {"long": "one two three four", "short": "für «x»", "extra": "word"})
    assert rate("--hyps", hyps, "--config", "config.py") == "20.00\n"
    assert main(["dump-dataset-raw-strings", "--config", "config.py", "--out", "refs.gz"]) == 0
    dumped = gzip.decompress(Path("refs.gz").read_bytes()).decode()
    assert dumped == "{\n'long': 'one two three',\n'short': 'für «x»',\n}\n"
    assert rate("--hyps", hyps, "--refs", "refs.gz") == "20.00\n"


def test_bytes_of_a_dataset_given_as_text_are_dumped_as_strings():
    Path("lines.txt").write_text("ä b\nc\nd\n", "utf-8")
    vocabulary = {"class": "Utf8ByteTargets"}
    dataset = {"class": "LmDataset", "corpus_file": "lines.txt", "orth_vocab": vocabulary, "seq_end_symbol": None}
    flags = ["--dataset", repr(dataset), "--key", "data", "--endseq", "1", "--out", "out.py"]
    assert main(["dump-dataset-raw-strings", *flags]) == 0
    assert ast.literal_eval(Path("out.py").read_text("utf-8")) == {"line-0": "ä b", "line-1": "c"}


@pytest.mark.parametrize(
    ("hypotheses", "flags", "message"),
    [
        ({"long": "one"}, [], "'short'"),
        (REFERENCES | {"extra": "word"}, ["--expect_full"], "'extra'"),
        (REFERENCES, ["--expect_full", "--endseq", "0"], "leave out 'long'"),
        (REFERENCES, ["--startseq", "2"], "none of the 2"),
    ],
)
def test_no_rate_is_written_for_tags_that_do_not_match(hypotheses, flags, message, capsys):
    files = ["--hyps", write("hyps.py", hypotheses), "--refs", write("refs.py", REFERENCES), "--out", "wer"]
    assert main([WER, *files, *flags]) == 1
    assert message in capsys.readouterr().err
    assert not Path("wer").exists()


def test_old_models_go_only_after_a_yes(monkeypatch):
    Path("work/models").mkdir(parents=True)
    for epoch in range(1, 5):
        Path(f"work/models/epoch.{epoch:03}.pt").write_bytes(b"weights")
    rows = "".join(f"{e}: EpochData(learningRate=1, error={{'dev_loss': {abs(e - 2)}}}),\n" for e in range(1, 5))
    Path("work/scores").write_text("{\n" + rows + "}\n")
    keys = "backend, model, cleanup_old_models = 'torch', 'nowhere', dict(keep_last_n=1, keep_best_n=1, keep=[])"
    Path("work/config.py").write_text(keys)

    def left(answer, *more):
        monkeypatch.setattr("sys.stdin", io.StringIO(answer))
        flags = ["--cwd", "work", "--config", "config.py", "--model", "models/epoch", "--scores", "scores"]
        assert main(["cleanup-old-models", *flags, *more]) == 0
        return sorted(int(path.suffixes[0][1:]) for path in Path("work/models").glob("*.pt"))

    assert left("y\n", "--dry_run") == left("n\n") == [1, 2, 3, 4]
    assert left("y\n") == [2, 4]


def rescoring_task():
    """The right hypothesis wins everywhere only if the real scale of lm is 0.45 to 0.75, of prior -0.38 to -0.22."""
    # Each list has the right text with scores of 0, and before it a wrong one with these scores.
    wrong = {"a": (0.45, -1, 0), "b": (-0.75, 1, 0), "c": (0.22, 0, 1), "d": (-0.38, 0, -1)}
    wrong["impossible"] = (-np.inf, 9, -np.inf)
    for index, name in enumerate(["am", "lm", "prior"]):
        lists = {tag: [(float(scores[index]), "wrong"), (0.0, "right")] for tag, scores in wrong.items()}
        write(f"{name}.py.gz", lists | {"single": [(-1.0, "right")]})
    write("ref.py", dict.fromkeys([*wrong, "single"], "right"))
    scores = ["--names", "am", "lm", "prior", "--scores", "am.py.gz", "lm.py.gz", "prior.py.gz"]
    return ["tune-scales", *scores, "--ref", "ref.py", "--output-scales", "scales", "--output-real-scales", "real"]


@pytest.mark.parametrize(
    "more", [["--output-grid-plot", "grid", "--scale-relative-to", "prior", "lm"], ["--search-mode", "single"]]
)
def test_scales_are_found_by_either_search(more, capsys):
    roles = ["--fixed-scales", "am", "1", "--negative-scales", "prior"]
    assert main([*rescoring_task(), *roles, "--max-scales", "prior", "1", "--device", "cuda", *more]) == 0
    scales, real = (json.loads(Path(name).read_text()) for name in ("scales", "real"))
    factor = scales["lm"] if "grid" in more else 1
    assert real == {"am": 1, "lm": scales["lm"], "prior": -scales["prior"] * factor}
    assert 0.45 < real["lm"] < 0.75
    assert -0.38 < real["prior"] < -0.22
    assert "Word error rate: 0.00%" in capsys.readouterr().out
    assert Path("grid.0.pdf").exists() == ("grid" in more)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        (["--fixed-scales", "ma", "1"], "not among --names"),
        (["--fixed-scales", "am", "nan"], "finite number"),
        (["--max-scales", "am"], "Give pairs"),
        (["--min-scales", "lm", "3"], "from 3.0 to 2.0"),
        (["--scale-relative-to", "lm", "am", "am", "lm"], "circle"),
        (["--output-grid-plot", "grid"], "two free scales"),
        (["--search-mode", "grid", "--num-steps", "101"], "more than 1000000 points"),
        (["--scores", "am.py.gz", "lm.py.gz", "other.py"], "other.py and am.py.gz have different hypotheses for 'a'"),
        (["--scores", "am.py.gz", "lm.py.gz", "ref.py"], "ref.py, entry 'a'"),
        (["--ref", "other.py"], "Only one of other.py and am.py.gz has 'b'"),
    ],
)
def test_mistakes_in_scale_tuning_are_named(more, message, capsys):
    write("other.py", {"a": [(0.0, "right"), (0.0, "wrong")]})
    assert main([*rescoring_task(), *more]) == 1
    assert message in capsys.readouterr().err
    assert not Path("scales").exists()
