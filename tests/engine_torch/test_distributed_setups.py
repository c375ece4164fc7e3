"""Several ranks with the other parts: distributed files, the cache, streams, rf models, MiniReturnn, other tasks."""

from pathlib import Path

import numpy as np
import pytest
import torch

from compat.test_mini import CONFIG as MINI
from engine_torch.helpers import run, same_weights, scores, weights, write_config
from engine_torch.ranks import RANKS, distributed, run_ranks, trained_tags
from returnn_core_datasets_hdf import SimpleHDFWriter

FILES = """
import glob
from returnn_core import CachedFile

def open_files(paths):
    return {"class": "HDFDataset", "files": [CachedFile(path) for path in paths], "seq_ordering": "random"}

train = {
    "class": "DistributeFilesDataset",
    "files": sorted(glob.glob("*.hdf")),
    "get_sub_epoch_dataset": open_files,
    "partition_epoch": 2,
    "seq_ordering": "random",
}
dev, file_cache_opts = open_files(["0.hdf"]), {"cache_directory": os.path.abspath("cache")}
extern_data = {"data": {"dim": 3}}

def train_step(*, model, extern_data, **_):
    note(extern_data)
    get_run_ctx().mark_as_loss(model(extern_data["data"].raw_tensor).square().mean(), "square")
"""

RF_MODEL = """
import returnn.frontend as rf

features, labels, hidden = Dim(3), Dim(4), Dim(6)
extern_data = {"data": {"dims": [batch_dim, Dim(None), features], "dtype": "float32"}}
behavior_version = 24

class Model(rf.Module):
    def __init__(self):
        super().__init__()
        self.first, self.norm = rf.Linear(features, hidden), rf.BatchNorm(hidden, use_mask=True)
        self.layers = rf.Sequential(rf.LayerNorm(hidden), rf.Linear(hidden, labels))

def get_model(**_):
    return Model()

def train_step(*, model, extern_data, **_):
    if os.environ.get("STOP") == f"{RANK} {get_run_ctx().step}":
        signal.raise_signal(signal.SIGTERM)
    x = rf.dropout(model.norm(model.first(extern_data["data"])), 0.2)
    rf.reduce_logsumexp(model.layers(x), axis=labels).mark_as_loss("mass")
"""


@pytest.mark.parametrize(
    "sharding",
    [
        distributed("grad", shard=False) + "\ntrain['distrib_shard_files'] = True",
        distributed("param", shard=False) + "\ntrain['distrib_shard_files'] = True",
        distributed("param") + "\ntrain['distrib_shard_files'] = True",
        distributed("grad_explicit"),
    ],
    ids=["files-grad", "files-param", "both", "engine"],
)
def test_uneven_files_are_each_copied_once_and_trained_on_once(sharding):
    tags = iter(every_tag := [f"seq-{index:02}" for index in range(41)])
    for number, count in enumerate([2, 13, 1, 9, 16]):
        with SimpleHDFWriter(f"{number}.hdf", dim=3) as writer:
            writer.insert_batch(np.ones((count, 4, 3), "float32"), [4] * count, [next(tags) for _ in range(count)])
    write_config(RANKS, FILES, sharding)
    output = run_ranks(2)
    assert trained_tags(2, 1, 2) == every_tag
    assert output.count("File cache: copying") == 5


@pytest.mark.parametrize(
    "wrapping",
    [
        "train = {'class': 'PostprocessingDataset', 'dataset': train, 'map_seq_stream': lambda seqs, **_: iter(seqs)}",
        "train = {'class': 'MultiProcDataset', 'dataset': train, 'num_workers': 2, 'buffer_size': 2}",
        "train = {'class': 'MetaDataset', 'datasets': {'a': train}, 'seq_order_control_dataset': 'a',"
        " 'data_map': {key: ('a', key) for key in Frames.streams}}",
    ],
    ids=["stream", "workers", "meta"],
)
def test_shards_reach_through_wrappers_and_partitions(wrapping):
    tagged = "Frames.tags = lambda self: [f'seq-{index}' for index in range(self.size)]; train['partition_epoch'] = 2"
    write_config(RANKS, distributed("grad"), tagged, wrapping)
    run_ranks(2)
    assert trained_tags(2, 1, 2) == sorted(f"seq-{index}" for index in range(17))


@pytest.mark.parametrize(("mode", "base"), [("grad", "rf"), ("fsdp", "rf"), ("param", "rf"), ("fsdp", "nn")])
def test_an_rf_model_resumes_exactly_under_mixed_precision(mode, base):
    write_config(RANKS, RF_MODEL.replace("rf.Module", f"{base}.Module"), distributed(mode), "torch_amp = 'bfloat16'")
    run_ranks(2, "++model", "unbroken/epoch", "++learning_rate_file", "unbroken/rates")
    run_ranks(2, status=143, STOP="1 1")
    run_ranks(2)
    assert same_weights(weights(), weights("unbroken/epoch.002.pt"))
    assert scores()[2][1]["dev_loss_mass"] < scores()[1][1]["dev_loss_mass"]


def test_minireturnn_ranks_with_the_same_data_learn_what_one_process_learns():
    plain = "get_model = lambda **_: nn.Linear(2, 1)"
    write_config(plain, "model, learning_rate_file = 'alone/epoch', 'alone/rates'", base=MINI)
    run_ranks(1)
    write_config(plain, distributed("grad", shard=False), base=MINI)
    run_ranks(2)
    torch.testing.assert_close(weights(), weights("alone/epoch.002.pt"))
    assert scores()[2][1] == pytest.approx(scores("alone/rates")[2][1])


@pytest.mark.fsdp
def test_the_eval_task_is_split_and_the_forward_task_runs_once(capsys):
    run(RANKS)
    capsys.readouterr()
    run(RANKS, "task = 'eval'")
    alone = capsys.readouterr().out.split("\ndev_loss_ce ")[1]
    write_config(RANKS, distributed("fsdp"), "task = 'eval'")
    (together,) = [line.split()[1] for line in run_ranks(3).splitlines() if line.startswith("dev_loss_ce ")]
    assert float(together) == pytest.approx(float(alone))

    forward = """
    task, forward_data = "forward", dev

    def forward_step(*, extern_data, **_):
        get_run_ctx().mark_as_default_output(extern_data["data"])

    class forward_callback(ForwardCallback):
        def process_seq(self, *, seq_tag, **_):
            with open("forwarded", "a") as file:
                print(seq_tag, file=file)
    """
    write_config(RANKS, distributed("grad"), forward)
    run_ranks(2)
    assert sorted(Path("forwarded").read_text().split()) == [f"seq-{index}" for index in range(10)]


@pytest.mark.cuda
@pytest.mark.parametrize("mode", ["grad", "grad_explicit", "fsdp", "param"])
def test_gpus_give_the_scores_of_cpus(mode):
    size = min(torch.cuda.device_count(), 3)
    write_config(RANKS, distributed(mode))
    run_ranks(size)
    run_ranks(size, "++device", "gpu", "++model", "gpu/epoch", "++learning_rate_file", "gpu/rates")
    assert "epoch_peak_mem_alloc_gb" in Path("gpu/rates").read_text()
    assert scores("gpu/rates")[2][1] == pytest.approx(scores()[2][1], rel=1e-2)
