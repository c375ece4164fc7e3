"""Real ranks are stopped at any step and resume as another number. Each sequence of the pass comes once."""

import random
import shutil

import numpy as np
import pytest

from engine_torch.helpers import same_weights, weights, write_config
from engine_torch.ranks import RANKS, distributed, run_ranks, trained_tags
from engine_torch.test_distributed_setups import FILES
from returnn_core_datasets_hdf import SimpleHDFWriter

EVERY_TAG = [f"seq-{index:02}" for index in range(41)]

# A run stops in its STEPS-th step on rank 0, or else after LAST_EPOCH. Alone, it is no rank.
STOPPING = """
dev, max_seqs, batch_size_train, num_epochs = None, 2, None, int(os.environ.get("LAST_EPOCH", 2))
if os.environ["WORLD_SIZE"] == "1":
    torch_distributed = None

def train_step(*, step=train_step, **kwargs):
    seen.append(None)
    if RANK == 0 and len(seen) == int(os.environ.get("STEPS", 0)):
        signal.raise_signal(signal.SIGTERM)
    step(**kwargs)
"""
COMBINED = """
in_order = lambda files: {"class": "HDFDataset", "files": files}
train = {
    "class": "CombinedDataset",
    "datasets": {"a": in_order(train["files"][:2]), "b": in_order(train["files"][2:])},
    "data_map": {("a", "data"): "data", ("b", "data"): "data"},
    "seq_ordering": "random",
    "partition_epoch": 2,
}
"""
SETUPS = {
    "files": distributed("grad", shard=False) + "\ntrain['distrib_shard_files'] = True",
    "shards of files": distributed("param"),
    "combined": distributed("grad_explicit") + COMBINED,
}


@pytest.fixture(autouse=True)
def six_files(own_folder):
    tags = iter(EVERY_TAG)
    for number, count in enumerate([6, 8, 5, 9, 6, 7]):
        with SimpleHDFWriter(f"{number}.hdf", dim=3) as writer:
            writer.insert_batch(np.ones((count, 4, 3), "float32"), [4] * count, [next(tags) for _ in range(count)])


@pytest.mark.parametrize("setup", SETUPS)
def test_within_epochs_and_amid_a_pass(setup):
    chance = random.Random(setup)
    first, second, third = chance.sample([1, 2, 3], 3)
    write_config(RANKS, FILES, SETUPS[setup], STOPPING)
    run_ranks(first, status=143, STEPS="1")
    run_ranks(second, LAST_EPOCH="1")
    run_ranks(third, status=143, STEPS=str(chance.randint(1, 2)))
    output = run_ranks(first)
    assert trained_tags(3, 1, 2) == EVERY_TAG
    assert "still comes exactly once" in output
    assert "differs from that of the save" not in output


def test_after_a_change_of_ranks_a_stop_is_exact_again(tmp_path, monkeypatch):
    write_config(RANKS, FILES, SETUPS["combined"], STOPPING)
    run_ranks(1, status=143, STEPS="2")
    copy = shutil.copytree(tmp_path, tmp_path / "copy")
    run_ranks(2)
    monkeypatch.chdir(copy)
    run_ranks(2, status=143, STEPS="2")
    assert "warning" not in run_ranks(2)
    assert same_weights(weights(), weights(tmp_path / "models/epoch.002.pt"))
