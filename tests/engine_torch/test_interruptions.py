"""An interrupted and restarted training ends exactly as an unbroken one."""

import itertools
import os
import shutil
import signal
from pathlib import Path

import pytest

from engine_torch.helpers import exit_status, names, run, run_fork, same_weights, scores, start_fork, weights
from support import CONFORMANCE_FILES

CONFIG = Path(__file__).with_name("interrupted_config.py")


def enter(folder, data):
    os.makedirs(folder)
    os.chdir(folder)
    shutil.copy(CONFIG, "config.py")
    return {"DATA": data, "FILES": str(CONFORMANCE_FILES)}


def assert_same_outcome(unbroken, last="models/epoch.004.pt"):
    assert same_weights(weights(last), weights(unbroken / last))
    assert scores() == scores(unbroken / "learning_rates")
    assert names() == sorted(os.listdir(unbroken / "models"))
    assert "Rebuilt" not in Path("output.txt").read_text()


@pytest.mark.parametrize("data", ["hdf", "meta", "distribute", "stream"])
def test_signals_and_kills_in_steps_evaluation_and_saves(tmp_path, data):
    run_fork(**enter(tmp_path / "unbroken", data))
    variables = enter(tmp_path / "broken", data)
    for interruption, status in [
        ("SIGTERM:step:1", 143),
        ("SIGKILL:step:4", -9),
        ("SIGKILL:eval:2", -9),
        ("SIGTERM:eval:1", 143),
        ("SIGUSR1:step:1", 138),
        ("SIGINT:step:1", 130),
        ("SIGTERM:file:1", 143),
        ("SIGKILL:file:2", -9),
    ]:
        run_fork(status=status, INTERRUPT=interruption, **variables)
    run_fork(**variables)
    assert_same_outcome(tmp_path / "unbroken")


def test_a_kill_before_each_rename_and_removal_of_an_epoch(tmp_path):
    arguments = ("++num_epochs", "3", "++save_interval_steps", "8")
    variables = enter(tmp_path / "start", "hdf")
    run_fork(*arguments, "++num_epochs", "2", **variables)
    os.chdir(shutil.copytree(tmp_path / "start", tmp_path / "unbroken"))
    run_fork(*arguments, **variables)
    for count in itertools.count(1):
        os.chdir(shutil.copytree(tmp_path / "start", tmp_path / str(count)))
        if exit_status(start_fork(*arguments, INTERRUPT=f"SIGKILL:file:{count}", **variables)) == 0:
            break
        run_fork(*arguments, **variables)
        assert_same_outcome(tmp_path / "unbroken", "models/epoch.003.pt")
    assert count > 15  # Within the epoch, the scores, the unit, the evaluations and the pruning.


def test_a_stop_in_the_evaluation_of_an_epoch_without_checkpoint_repeats_no_step(tmp_path):
    arguments = ("++save_interval", "4", "++save_interval_steps", "0", "++seed_each_epoch", "False")
    run_fork(*arguments, **enter(tmp_path / "unbroken", "hdf"))
    variables = enter(tmp_path / "broken", "hdf")
    run_fork(*arguments, status=143, INTERRUPT="SIGTERM:eval:1", **variables)
    run_fork(*arguments, **variables)
    assert_same_outcome(tmp_path / "unbroken")
    assert Path("output.txt").read_text().count("Epoch 1 begins") == 1


RECORD_STEPS = """
stop_at, num_data_threads = None, 0

class Counted(Frames):
    def read(self, indices, epoch):
        seen.extend(("read", epoch.number, i) for i in indices.tolist())
        return super().read(indices, epoch)

train, dev = {"class": Counted}, None

def train_step(*, extern_data, **kwargs):
    seen.append(("step", get_run_ctx().step, extern_data["seq_tag"].raw_tensor.tolist()))
    if get_run_ctx().step == stop_at:
        signal.raise_signal(signal.SIGTERM)
    cross_entropy(extern_data=extern_data, **kwargs)
"""


REGROUPED = """
torch_batching = {"class": "BucketOrderingIterDataPipe", "buckets": [(3, 3), (6, 3)], "length_key": "data"}
online_shuffle_batches = 3
"""


@pytest.mark.parametrize("stop_at", [1, 3])  # 3 is the last step of the epoch.
@pytest.mark.parametrize("more", ["", "chunking = '3:2'", "torch_amp = 'bfloat16'", REGROUPED])
def test_no_step_is_lost_or_repeated(stop_at, more):
    def steps(seen):
        return [event for event in seen if event[0] == "step"]

    unbroken = steps(run(RECORD_STEPS, more, "model, learning_rate_file = 'unbroken/epoch', 'unbroken/rates'"))
    before = steps(run(RECORD_STEPS, more, f"stop_at = {stop_at}", status=128 + signal.SIGTERM))
    assert names() == [f"epoch.001.step{stop_at + 1}.manifest.json", f"epoch.001.step{stop_at + 1}.partial"]
    assert before + steps(run(RECORD_STEPS, more)) == unbroken
    assert same_weights(weights(), weights("unbroken/epoch.002.pt"))
    assert scores() == scores("unbroken/rates")


def test_resuming_jumps_to_the_position_in_one_epoch_only():
    run(RECORD_STEPS, "stop_at = 2; num_data_threads = 2", status=143)
    reads = [event[1:] for event in run(RECORD_STEPS) if event[0] == "read"]
    assert reads == [(1, 9), (1, 10), (1, 11), *((2, i) for i in range(12))]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("train['seq_ordering'] = 'random'", "the order of the sequences"),
        ("train['size'] = 11", "the number of sequences from 12 to 11"),
        ("random_seed = 7", "random_seed from 42 to 7"),
        ("max_seqs = 2", "max_seqs from 3 to 2"),
        ("num_data_threads = 2", None),
    ],
)
def test_resuming_says_what_has_changed(capsys, change, named):
    run(RECORD_STEPS, "stop_at = 1", status=143)
    run(RECORD_STEPS, change)
    output = capsys.readouterr().out
    assert named in output if named else "Changed since" not in output


def test_epoch_start_sets_the_process_up_again_but_changes_no_weight_twice():
    callback = """
    def epoch_start(*, model, epoch, **_):
        model[3].requires_grad_(epoch > 1)
        model[0].weight.data += torch.rand(())
    """
    run(RECORD_STEPS, callback, "model, learning_rate_file = 'unbroken/epoch', None")
    run(RECORD_STEPS, callback, "stop_at = 1", status=143)
    run(RECORD_STEPS, callback)
    assert same_weights(weights(), weights("unbroken/epoch.002.pt"))


def test_saves_by_the_clock_keep_the_last_two():
    run(RECORD_STEPS, "save_interval_minutes = 1e-9; stop_at = 6", status=143)
    assert names("*.partial") == ["epoch.002.step6.partial", "epoch.002.step7.partial"]


def test_a_damaged_save_within_an_epoch_gives_way_to_the_one_before(capsys):
    run(RECORD_STEPS, "save_interval_steps = 1; stop_at = 2", status=143)
    os.truncate("models/epoch.001.step3.partial", 100)
    assert next(event[1] for event in run(RECORD_STEPS) if event[0] == "step") == 2
    assert "epoch.001.step3.partial.damaged" in capsys.readouterr().out
