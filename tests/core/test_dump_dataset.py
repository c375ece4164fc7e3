import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from returnn_core._cli.moments import Moments
from support import CONFORMANCE_FILES, cli_error, run_cli

CONFIG = """#!rnn.py
import numpy as np
from returnn_core import Seq, Stream

class Ramps:
    streams = {"data": Stream("float32", (2,)), "classes": Stream("int32", sparse=True, dim=2, labels=["no", "yes"])}

    def __len__(self):
        return 13

    def read(self, indices, epoch):
        return [
            Seq(f"ramp-{i}", {"data": np.full((i, 2), [i, 7], "float32"), "classes": np.array([i % 2], "int32")})
            for i in indices
        ]

print("the config speaks")
train = {"class": Ramps}
eval_datasets = {"backwards": {"class": Ramps, "seq_ordering": "reverse"}}
"""


@pytest.fixture
def config(tmp_path):
    (tmp_path / "returnn.config").write_text(CONFIG)
    return tmp_path / "returnn.config"


def test_prints_keys_targets_labels_and_the_first_sequences(config):
    lines = run_cli("dump-dataset", config).stdout.splitlines()
    assert lines[1:5] == [
        "Dataset keys: ['data', 'classes']",
        "Dataset target keys: ['classes']",
        "  data: float32 [time, 2]",
        "  classes: int32 [time], sparse with 2 classes, labels 'no', 'yes'",
    ]
    assert "seq 1 classes: [1] ['yes']" in lines
    assert lines[-1] == "Read 11 sequences of 13."


def test_the_datasets_are_those_that_a_training_would_open(config):
    callback = "def startup_callback(config): eval_datasets['backwards']['partition_epoch'] = 13"
    config.write_text(f"{CONFIG}backwards = train\n{callback}")
    lines = run_cli("dump-dataset", config, "--dataset", "backwards", "--type", "print_tag").stdout.splitlines()
    assert lines[-2:] == ["seq 0 tag: ramp-12", "Read 1 sequences of 1."]


def test_statistics_cover_every_frame(config, tmp_path):
    flags = ["--endseq", "-1", "--type", "null", "--stats", "--dump_stats", "stats", "--key", "data"]
    assert "seq 0" not in run_cli("dump-dataset", config, *flags, cwd=tmp_path).stdout
    values = np.repeat(np.arange(13), np.arange(13))
    np.testing.assert_allclose(np.loadtxt(tmp_path / "stats.mean.txt"), [values.mean(), 7])
    np.testing.assert_allclose(np.loadtxt(tmp_path / "stats.std_dev.txt"), [values.std(), 0], atol=1e-12)


def test_json_holds_the_chosen_positions_and_nothing_else(config):
    flags = ["--dataset", "backwards", "--startseq", "1", "--endseq", "2", "--type", "print_shape", "--json"]
    report = json.loads(run_cli("dump-dataset", config, *flags).stdout)
    assert [(seq["tag"], seq["data"]["data"]) for seq in report["seqs"]] == [("ramp-11", [11, 2]), ("ramp-10", [10, 2])]
    assert report["keys"]["classes"]["labels"] == ["no", "yes"]


def test_takes_an_hdf_file_in_place_of_a_config():
    output = run_cli("dump-dataset", CONFORMANCE_FILES / "dist-feat0.hdf", "--type", "print_tag").stdout
    assert "seq 1 tag: file0-01" in output


def test_mistakes_name_the_remedy(config):
    assert "Did you mean 'backwards'?" in cli_error("dump-dataset", config, "--dataset", "backward")
    assert "Did you mean 'classes'?" in cli_error("dump-dataset", config, "--stats", "--key", "class")
    assert "no frames" in cli_error("dump-dataset", config, "--stats", "--endseq", "0")
    assert "absent.config" in cli_error("dump-dataset", "absent.config")


@given(st.lists(st.integers(0, 6), min_size=1).filter(any))
def test_moments_equal_numpy_even_around_a_large_mean(lengths):
    parts = [np.random.RandomState(i).normal(1e8, 1, (length, 3)) for i, length in enumerate(lengths)]
    moments = Moments()
    for part in parts:
        moments.add(part)
    np.testing.assert_allclose(moments.summary()["mean"], np.concatenate(parts).mean(0))
    np.testing.assert_allclose(moments.summary()["std_dev"], np.concatenate(parts).std(0), atol=1e-6)
