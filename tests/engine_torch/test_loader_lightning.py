import importlib
import json
import os
from pathlib import Path

import pytest
import torch

from engine_torch.helpers import exit_status
from engine_torch.ranks import LOOPBACK, free_port
from returnn_core import open_dataset
from returnn_core_engine_torch import DataLoader
from support import quick_forks

lightning = pytest.importorskip("lightning")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::FutureWarning")

# Its epochs differ in their numbers of batches.
SPEC = {"class": "Task12AXDataset", "num_seqs": 13}


def loader():
    return DataLoader(SPEC, batch_size=120, num_threads=0)


class StopError(Exception):
    pass


class Model(lightning.LightningModule):
    """Notes the tags and lengths of each step. With `stop_at`, it fails before that step."""

    def __init__(self, stop_at=None):
        super().__init__()
        self.linear, self.stop_at, self.steps = torch.nn.Linear(9, 1), stop_at, []

    def training_step(self, batch, batch_idx):
        if self.global_step == self.stop_at:
            raise StopError
        self.steps.append(noted(batch))
        return self.linear(batch.data["data"]).square().mean() * (not batch.is_filler)

    def validation_step(self, batch, batch_idx):
        self.log("frames", batch.lengths["data"].float().mean())

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.01)


def noted(batch):
    return [[tag, length] for tag, length in zip(batch.tags, batch.lengths["data"].tolist(), strict=True)]


def sequences(epochs):
    dataset = open_dataset(SPEC)
    return [[seq.tag, len(seq.data["data"])] for number in range(1, epochs + 1) for seq in dataset.epoch(number)]


def trainer(saving, **options):
    checkpoint = lightning.pytorch.callbacks.ModelCheckpoint(".", "last", enable_version_counter=False, **saving)
    quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
    return lightning.Trainer(accelerator="cpu", callbacks=[checkpoint], **quiet, **options)


def steps_of_epochs(epochs):
    batches, steps = loader(), []
    for number in range(1, epochs + 1):
        batches.set_epoch(number)
        steps.append([noted(batch) for batch in batches])
    return steps


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize(
    ("saving", "after_first_epoch"),
    [({"every_n_train_steps": 1}, -1), ({"every_n_train_steps": 1}, 0), ({"every_n_train_steps": 1}, 1), ({}, 0)],
)
def test_a_failed_run_goes_on_with_the_next_batch(saving, after_first_epoch, validates):
    epochs = steps_of_epochs(3)
    assert len(set(map(len, epochs))) > 1
    first, second = Model(stop_at=len(epochs[0]) + after_first_epoch), Model()
    dev = [loader()] if validates else None
    with pytest.raises(StopError):
        trainer(saving, max_epochs=3).fit(first, loader(), dev)
    trainer(saving, max_epochs=3).fit(second, loader(), dev, ckpt_path="last.ckpt")
    assert first.steps + second.steps == [step for steps in epochs for step in steps]


@pytest.mark.parametrize("after_first_epoch", [-2, 0])
def test_a_run_that_max_steps_ended_goes_on_with_the_next_batch(after_first_epoch):
    epochs = steps_of_epochs(3)
    expected = [step for steps in epochs for step in steps]
    first, second = Model(), Model()
    stopped = trainer({}, max_steps=len(epochs[0]) + after_first_epoch)
    stopped.fit(first, loader())
    stopped.save_checkpoint("stopped.ckpt")
    trainer({}, max_steps=len(expected)).fit(second, loader(), ckpt_path="stopped.ckpt")
    assert first.steps + second.steps == expected


def stop_and_resume_as_a_rank(folder, variables):
    os.chdir(folder)
    os.environ.update(variables)
    first, second = Model(stop_at=2), Model()
    options = {"devices": 2, "strategy": "ddp", "max_epochs": 2}
    stopped = trainer({"every_n_train_steps": 1}, **options)
    with pytest.raises(StopError):
        stopped.fit(first, loader())
    stopped.strategy.barrier()
    resumed = trainer({"every_n_epochs": 0}, **options)
    resumed.fit(second, loader(), ckpt_path="last.ckpt")
    Path(f"rank{resumed.global_rank}.json").write_text(json.dumps([first.steps, second.steps]))


def test_two_ranks_stop_and_resume_with_each_sequence_once():
    launch = LOOPBACK | {"MASTER_PORT": str(free_port()), "WORLD_SIZE": "2"}
    places = [(os.getcwd(), launch | {"LOCAL_RANK": str(rank)}) for rank in range(2)]
    # Other processes cannot import this module by the name that pytest gives it.
    target = importlib.import_module("engine_torch.test_loader_lightning").stop_and_resume_as_a_rank
    processes = [quick_forks().Process(target=target, args=place) for place in places]
    for process in processes:
        process.start()
    try:
        assert [exit_status(process) for process in processes] == [0, 0]
    finally:
        for process in processes:
            process.kill()
    ranks = [json.loads(Path(f"rank{rank}.json").read_text()) for rank in range(2)]
    assert [len(before) for before, _ in ranks] == [2, 2]
    assert len(ranks[0][1]) == len(ranks[1][1])
    trained = [row for before, after in ranks for step in before + after for row in step if row[0] != "<filler>"]
    assert sorted(trained) == sorted(sequences(2))

    # One process goes on from the save of the two.
    alone = Model()
    trainer({"every_n_epochs": 0}, max_epochs=2).fit(alone, loader(), ckpt_path="last.ckpt")
    trained = [row for steps in [ranks[0][0], ranks[1][0], alone.steps] for step in steps for row in step]
    assert sorted(trained) == sorted(sequences(2))
