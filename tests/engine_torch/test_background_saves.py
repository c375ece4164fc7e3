import os
import sys
import threading
from pathlib import Path

import pytest
import torch

from engine_torch.helpers import names, run, same_weights, scores, weights
from returnn_core_engine_torch.checkpoints import copying
from returnn_core_engine_torch.checkpoints.copying import TensorCopier
from returnn_core_engine_torch.checkpoints.file_format import TorchFormat

# The first write waits until the second epoch has made two updates. Each step notes what a job manager would see.
HELD_BACK = """
import threading
from returnn_core_engine_torch import Observer
gate = threading.Event()

class Announcements(Observer):
    def checkpoint_saved(self, path):
        seen.append((path, os.path.exists(path)))

observers = [Announcements]

def train_step(**arguments):
    if get_run_ctx().train_flag and get_run_ctx().step == 6:
        seen.append([os.path.exists(path) for path in ("models/epoch.001.pt", "learning_rates")])
        in_the_second_epoch()
        gate.set()
    cross_entropy(**arguments)

in_the_second_epoch = lambda: None
"""


@pytest.fixture
def hold_back(monkeypatch):
    def hold(write=TorchFormat.write):
        def held(self, content, file):
            assert sys.modules["__returnn_config__"].gate.wait(120), "The training waits for the write."
            write(self, content, file)

        monkeypatch.setattr(TorchFormat, "write", held)

    return hold


def test_the_model_trains_on_and_nothing_tells_of_the_epoch_before_it_is_on_the_disk(hold_back):
    run("save_in_background, model, learning_rate_file = False, 'waited/epoch', 'waited/scores'")
    hold_back()
    assert run(HELD_BACK) == [[False, False], ("models/epoch.001.pt", True), ("models/epoch.002.pt", True)]
    for epoch in ("001", "002"):
        assert same_weights(weights(f"models/epoch.{epoch}.pt"), weights(f"waited/epoch.{epoch}.pt"))
    states = [torch.load(f"{folder}/epoch.001.opt.pt")["optimizer"]["state"][0] for folder in ("models", "waited")]
    assert same_weights(*states)
    assert scores() == scores("waited/scores")
    assert not [thread for thread in threading.enumerate() if "checkpoint" in thread.name]


def test_a_stop_waits_for_the_writes(hold_back):
    hold_back()
    run(HELD_BACK, "in_the_second_epoch = lambda: signal.raise_signal(signal.SIGTERM)", status=143)
    assert {"epoch.001.pt", "epoch.002.step7.partial"} <= set(names())
    assert scores()[1][1].keys() == {"train_loss_ce", "dev_loss_ce"}


def test_an_error_in_the_step_waits_for_the_writes(hold_back):
    hold_back()
    with pytest.raises(ZeroDivisionError):
        run(HELD_BACK, "in_the_second_epoch = lambda: gate.set() or 1 / 0")
    assert names("*.pt") == ["epoch.001.opt.pt", "epoch.001.pt"]
    assert "dev_loss_ce" in scores()[1][1]


def test_a_failed_write_ends_the_run_and_cancels_what_would_follow_it(monkeypatch, error_of):
    prune = "cleanup_old_models = {'keep_last_n': 1, 'keep_best_n': 0, 'keep': []}"
    run()
    before = names(), Path("learning_rates").read_text()

    def full_disk(*_):
        raise OSError(28, os.strerror(28))

    monkeypatch.setattr(TorchFormat, "write", full_disk)
    for num_epochs in (3, 9):  # As the last write, and amid the training.
        message = error_of(prune, f"num_epochs = {num_epochs}")
        assert "Cannot write models/epoch.003.opt.pt: No space left" in message
        assert (names(), Path("learning_rates").read_text()) == before


def test_with_the_key_off_the_checkpoint_is_there_when_the_evaluation_begins():
    look = "def epoch_start(*, dataset_name, **_): seen.append(os.path.exists('models/epoch.001.pt'))"
    assert run(look, "save_in_background, num_epochs = False, 1") == [False, True]


def test_epoch_end_finds_the_checkpoint_after_an_evaluation_that_did_not_wait_for_it(hold_back):
    hold_back()
    look = """
    import threading
    gate, num_epochs = threading.Event(), 1

    def train_step(**arguments):
        if not get_run_ctx().train_flag:
            threading.Timer(0.2, gate.set).start()
        cross_entropy(**arguments)

    def epoch_end(**_):
        seen.append(os.path.exists("models/epoch.001.pt"))
    """
    assert run(look) == [False, True]


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_a_copy_of_large_tensors_keeps_their_form_and_can_be_saved(dtype):
    large = torch.randn(2100, 2000).relu().to(dtype)
    content = [large, large.t(), large[:, None].expand(-1, 2, -1)]
    torch.save(TensorCopier()(content), "copy.pt")
    copy = torch.load("copy.pt", weights_only=True)
    assert all(map(torch.equal, copy, content))
    assert [(tensor.dtype, tensor.stride()) for tensor in copy[:2]] == [(dtype, (2000, 1)), (dtype, (1, 2000))]


def test_a_copy_is_independent_keeps_ties_and_reuses_its_memory():
    model = torch.nn.Sequential(torch.nn.Linear(3, 3), torch.nn.Linear(3, 3), torch.nn.BatchNorm1d(3))
    model[1].weight = model[0].weight
    content = {"model": model.state_dict(), "more": [torch.eye(2).to_sparse(), torch.ones(2, 3).t(), {"count": [1]}]}
    copier = TensorCopier()
    copy = copier(content)
    assert same_weights(copy["model"], content["model"])
    assert copy["model"]._metadata == content["model"]._metadata
    assert copy["model"]["0.weight"] is copy["model"]["1.weight"]
    assert copy["more"][1].stride() == (1, 3)

    for tensor in (content["model"]["0.weight"], *content["more"][:2]):
        tensor.zero_()
    content["more"][2]["count"].append(2)
    assert copy["model"]["0.weight"].any() and copy["more"][0].to_dense().any() and copy["more"][1].all()
    assert copy["more"][2] == {"count": [1]}

    again = copier(content)
    assert same_weights(again["model"], content["model"])
    places = [{tensor.data_ptr() for tensor in one["model"].values()} for one in (copy, again)]
    assert places[0] == places[1]


def test_the_first_save_finds_its_memory_reserved_by_the_writing_thread(monkeypatch):
    allocations = []

    def noting(like, allocate=copying.empty_on_host):
        allocations.append((threading.current_thread().name, like.shape))
        return allocate(like)

    monkeypatch.setattr(copying, "empty_on_host", noting)
    run("optimizer = {'class': 'adam'}")
    shapes = [weight.shape for weight in weights("models/epoch.001.pt").values()]
    for shape in shapes:
        threads = [thread for thread, allocated in allocations if allocated == shape]
        assert threads == ["checkpoint-writer_0"] * 3 * shapes.count(shape)  # The weight and Adam's two moments.
