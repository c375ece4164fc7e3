"""What a long training keeps: scores in manifests, a checkpoint to fall back to, and the limits on files."""

import json
import os
import random
import zipfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from engine_torch.helpers import names, run, scores
from returnn_core import Config, UserError
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_training.checkpoints import FileFormat
from returnn_core_training.job import Job
from returnn_core_training.resume import CheckpointManager, Position, Snapshot


class Json(FileFormat):
    model_ending, optimizer_ending = ".model", ".opt"

    def write(self, content, file):
        file.write(json.dumps(content).encode())

    def read(self, path):
        return json.loads(Path(path).read_text())


def manager_of(**keys):
    config = {"model": "models/epoch", "learning_rate_file": "learning_rates", "learning_rate": 1}
    config |= {"train": {"class": "Task12AXDataset"}, "extern_data": {"data": {"dim": 9}}, "batch_size": 1}
    job = Job.parse(Config(config | keys), "train")
    return job, CheckpointManager(job, Json())


def train(last_epoch, losses=None, **keys):
    """An engine's calls without a model. Returns the epoch that it has resumed."""
    job, manager = manager_of(**keys)
    with ExitStack() as resources:
        resumed = manager.take_over(resources).finished_epochs
        for epoch in range(resumed + 1, last_epoch + 1):
            position = Position.at_beginning(job, epoch, epoch)
            manager.history.begin_epoch(epoch, 1 / epoch)
            manager.history.record(epoch, "train", {"ce": epoch})
            if manager.gets_checkpoint(epoch):
                snapshot = Snapshot(weights={}, optimizer={}, learning_rate=1)
                manager.save(manager.checkpoint_at(position, ends_epoch=True), snapshot, position)
            manager.history.record(epoch, "dev", {"ce": losses[epoch] if losses else 1 / epoch})
            manager.finish_epoch(epoch, saved=manager.gets_checkpoint(epoch))
    return resumed


@pytest.fixture(autouse=True)
def no_syncing(monkeypatch):
    monkeypatch.setattr(os, "fsync", lambda _: None)


def test_the_manifests_hold_each_score_at_most_twice():
    train(40, num_epochs=40)
    texts = [path.read_text() for path in Path("models").glob("*.manifest.json")]
    assert len(texts) == 40
    assert sum(text.count("dev_loss_ce") for text in texts) == 39 + 40


@pytest.mark.parametrize("seed", range(12))
def test_with_the_newest_checkpoint_damaged_and_the_score_file_lost_the_one_before_has_all_scores(seed):
    rng = random.Random(seed)
    interval = rng.choice([1, 1, 2, 3])
    retention = {"keep_last_n": rng.choice([1, 2]), "keep_best_n": rng.choice([0, 1]), "keep": rng.choice([[], [6]])}
    keys = {"num_epochs": 99, "save_interval": interval, "cleanup_old_models": rng.choice([None, retention, retention])}
    losses = [rng.random() for _ in range(30)]
    last = interval * rng.randint(3, 8)
    train(interval * rng.randint(1, 2), losses, **keys)
    train(last, losses, **keys)
    expected = scores()
    os.remove("learning_rates")
    os.truncate(f"models/epoch.{last:03d}{rng.choice(['.model', '.opt', '.manifest.json'])}", 5)
    assert train(0, **keys) == last - interval
    assert scores() == {epoch: entry for epoch, entry in expected.items() if epoch <= last - interval}


def test_the_scores_survive_when_someone_deletes_the_older_checkpoints():
    train(6, num_epochs=9)
    expected = scores()
    for path in [*Path("models").glob("epoch.00[1-4].*"), Path("learning_rates")]:
        path.unlink()
    assert train(0, num_epochs=9, start_epoch=6) == 5
    assert scores() == {epoch: expected[epoch] for epoch in range(1, 6)}


def test_the_first_checkpoint_leaves_a_save_within_its_epoch_to_fall_back_to(capsys):
    stop = "def epoch_start(*, epoch, **_): 1 / (epoch - 2)"
    with pytest.raises(ZeroDivisionError):
        run("save_interval_steps = 3", stop)
    os.truncate("models/epoch.001.pt", 5)
    run()
    assert "Resuming from the earlier models/epoch.001.step3.partial" in capsys.readouterr().out
    assert not names("*.partial")


def test_an_oversized_score_file_is_refused_and_left_alone():
    with open("learning_rates", "wb") as file:
        file.truncate(5 << 30)
    with pytest.raises(UserError, match="learning_rates, which holds more than the limit of 33,554,432 bytes"):
        train(1)
    assert os.path.getsize("learning_rates") == 5 << 30


def test_an_oversized_manifest_counts_as_damage():
    train(2)
    os.truncate("models/epoch.002.manifest.json", 5 << 30)
    with pytest.raises(UserError, match="5,368,709,120 bytes, more than the limit"):
        Json().manifest("models/epoch.002")
    assert train(0) == 1


def test_a_checkpoint_larger_than_the_memory_is_refused_from_its_size(monkeypatch):
    with zipfile.ZipFile("bomb.pt", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("bomb/data.pkl", bytes(2_000_000))
    monkeypatch.setattr("resource.getrlimit", lambda _: (1_000_000, -1))
    with pytest.raises(UserError, match=r"bomb\.pt holds 2,000,000 bytes, more than the limit of 1,000,000"):
        TORCH_FILES.read_verified("bomb.pt")


@pytest.mark.parametrize(("interval", "num_epochs", "resumable"), [(2, 6, [4, 6]), (3, 5, [3, 5]), (3, 8, [3, 8])])
def test_an_older_optimizer_file_stays_with_any_save_interval(interval, num_epochs, resumable):
    run(f"save_interval, num_epochs, dev = {interval}, {num_epochs}, None")
    assert names("*.opt.pt") == [f"epoch.{epoch:03d}.opt.pt" for epoch in resumable]
