"""A whole set-up, through the root's scripts alone and with the command lines of i6_core's jobs."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
import torch

from compat.sisyphus import TRAINING, archive, job, read_scores, write_config, write_corpus
from returnn_core import open_dataset


def prepare_data(root):
    """From the Bliss corpus to normalised features in an HDF file. Returns each tag's class, and the dataset."""
    classes = write_corpus()
    job(root / "tools/bliss-to-ogg-zip.py", "corpus.xml", "--output", "out.ogg.zip")
    Path("returnn.config").write_text(f"#!rnn.py\ntrain = {archive()!r}\n")
    flags = ["--endseq", "-1", "--type", "null", "--stats", "--dump_stats", "stats", "--key", "data"]
    job(root / "tools/dump-dataset.py", "returnn.config", *flags)
    normalised = archive(norm_mean="stats.mean.txt", norm_std_dev="stats.std_dev.txt")
    Path("dataset.config").write_text(f"#!rnn.py\ntrain = {normalised!r}\n")
    Path("data.hdf").touch()
    job(root / "tools/hdf_dump.py", "dataset.config", "data.hdf", "--epoch", "1")
    return classes, {"class": "HDFDataset", "files": [os.path.abspath("data.hdf")]}


def training_config(folder, root, data, **more):
    sets = {"train": data | {"seq_ordering": "laplace:.4"}, "dev": data}
    return write_config(folder, root, **TRAINING, **sets, model=os.path.abspath(f"{folder}/models/epoch"), **more)


def test_from_a_bliss_corpus_to_recognition(root):
    classes, data = prepare_data(root)
    with open_dataset(data) as dataset:
        seqs = list(dataset.epoch(1))
    frames = np.concatenate([seq.data["data"] for seq in seqs])
    np.testing.assert_allclose([frames.mean(0), frames.std(0) - 1], 0, atol=1e-4)

    config = training_config("training", root, data, device="gpu", use_horovod=True, save_in_background=False)
    job(root / "rnn.py", config, cwd="training", status=-9, KILL_AT_STEP="7", PT_DEVICE="cpu")
    before = read_scores("training/learning_rates")
    assert [epoch for epoch, scores in before.items() if scores] == [1, 2]
    job(root / "rnn.py", config, cwd="training", PT_DEVICE="cpu")
    after = read_scores("training/learning_rates")
    assert (after[1], after[2], after[4][":meta:global_train_step_end"]) == (before[1], before[2], 12)
    assert "warning" not in Path("training/returnn.log").read_text()

    best = sorted(after, key=lambda epoch: after[epoch]["dev_loss_ce"])[:2]
    checkpoints = [f"training/models/epoch.{epoch:03d}.pt" for epoch in best]
    job(root / "tools/torch_avg_checkpoints.py", "--checkpoints", *checkpoints, "--output_path", "average.pt")
    assert torch.load("average.pt")["merged_epochs"] == best == [4, 3]

    keys = {"task": "forward", "load": os.path.abspath("average.pt"), "device": "cpu", "tf_log_dir": "returnn-tf-log"}
    config = write_config("forward", root, **keys, backend="torch", batch_size=100, forward_data=data, log_verbosity=5)
    job(root / "rnn.py", config, cwd="forward")
    assert json.loads(Path("forward/best.json").read_text()) == classes

    flags = ["--device", "cpu", "--verbosity", "4", "--input_names", "data,data:size1", "--output_names", "log_probs"]
    job(root / "tools/torch_export_to_onnx.py", config, "average.pt", "model.onnx", *flags)
    session = onnxruntime.InferenceSession("model.onnx")
    for seq in seqs:
        feed = {"data": seq.data["data"][None], "data:size1": np.array([len(seq.data["data"])], "int32")}
        assert session.run(None, feed)[0].argmax() == classes[seq.tag]


READ_IN_RETURNN = """
import json, sys, numpy, returnn.datasets
assert "returnn_core" not in sys.modules
dataset, arrays = returnn.datasets.init_dataset(json.loads(sys.argv[1])), {}
dataset.init_seq_order(epoch=1)
for i in range(dataset.num_seqs):
    dataset.load_seqs(i, i + 1)
    arrays.update({f"{dataset.get_tag(i)} {key}": dataset.get_data(i, key) for key in ("data", "classes")})
numpy.savez("read.npz", **arrays)
"""


@pytest.mark.skipif("RETURNN_PYTHON" not in os.environ, reason="needs $RETURNN_PYTHON, a Python that has RETURNN")
def test_returnn_reads_our_files_and_resumes_our_training(root):
    returnn, (_, data) = os.environ["RETURNN_PYTHON"], prepare_data(root)
    for spec in (data, archive(features="raw", num_feature_filters=1)):
        job("-c", READ_IN_RETURNN, json.dumps(spec), python=returnn)
        with open_dataset(spec) as dataset, np.load("read.npz") as theirs:
            ours = {f"{seq.tag} {key}": seq.data[key] for seq in dataset.epoch(1) for key in ("data", "classes")}
            assert list(ours) == list(theirs)
            for name, array in ours.items():
                np.testing.assert_allclose(theirs[name], array, atol=1e-6)

    job(root / "rnn.py", training_config("ours", root, data, device="cpu"), "++num_epochs", "2", cwd="ours")
    shutil.copytree("ours", "theirs")
    job(root / "rnn.py", "returnn.config", cwd="ours")
    config = training_config("theirs", Path.cwd(), data, device="cpu")
    # RETURNN has these names only beside TensorFlow.
    dims = "from returnn.tensor import *\nSpatialDim, FeatureDim = lambda _: Dim(None), lambda _, n: Dim(n)\n#"
    config.write_text(config.read_text().replace("from returnn.tf.util.data", dims))
    job("-m", "returnn", config, python=returnn, cwd="theirs")

    ours, theirs = read_scores("ours/learning_rates"), read_scores("theirs/learning_rates")
    assert theirs[2] == ours[2]
    assert theirs[4][":meta:returnn"] != ours[4][":meta:returnn"]
    assert theirs[4]["dev_loss_ce"] == pytest.approx(ours[4]["dev_loss_ce"], rel=1e-4)
    torch.testing.assert_close(*(torch.load(f"{who}/models/epoch.004.pt")["model"] for who in ("theirs", "ours")))
