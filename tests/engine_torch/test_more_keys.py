"""Keys and tasks that real set-ups and the MiniReturnn dialect need."""

from pathlib import Path

import pytest
import torch

from engine_torch.helpers import names, run, same_weights, weights

NOTES_POSITIONS = """
extern_data["seq_idx"] = {"shape": (), "dtype": "int64"}
train, dev, num_epochs = {"class": Frames, "size": 7}, None, 1

def train_step(*, model, extern_data, **_):
    positions = extern_data["seq_idx"].raw_tensor.tolist()
    assert extern_data["seq_tag"].raw_tensor.tolist() == [f"seq-{position}" for position in positions]
    seen.append(positions)
    cross_entropy(model=model, extern_data=extern_data)
"""

ODD_AND_EVEN = """
del batch_size

def torch_batching(dataset, *, train, **_):
    assert isinstance(dataset, torch.utils.data.IterableDataset) and train
    waiting = {0: [], 1: []}
    for seq in dataset:
        assert (seq["epoch"], seq["num_seqs"], seq["complete_frac"]) == (1, 7, (seq["seq_idx"] + 1) / 7)
        parity = int(seq["seq_idx"]) % 2
        waiting[parity].append(seq)
        if len(waiting[parity]) == 2:
            yield waiting.pop(parity)
            waiting[parity] = []
    yield from waiting.values()
"""

STOPS_IN_STEP_TWO = """
whole_step = train_step

def train_step(**arguments):
    whole_step(**arguments)
    if get_run_ctx().step == 1:
        signal.raise_signal(signal.SIGTERM)
"""


def test_a_step_gets_the_positions_of_its_sequences():
    assert run(NOTES_POSITIONS) == [[0, 1, 2], [3, 4, 5], [6]]


def test_packed_batch_size_counts_real_frames():
    assert run(NOTES_POSITIONS, "del batch_size; packed_batch_size = 9") == [[0, 1, 2], [3], [4, 5], [6]]


def test_a_function_forms_the_batches_and_resumes_by_replay():
    assert run(NOTES_POSITIONS, ODD_AND_EVEN) == [[0, 2], [1, 3], [4, 6], [5]]
    elsewhere = "model, learning_rate_file = 'other/epoch', 'other/scores'"
    assert run(NOTES_POSITIONS, ODD_AND_EVEN, elsewhere, STOPS_IN_STEP_TWO, status=143) == [[0, 2], [1, 3]]
    assert run(NOTES_POSITIONS, ODD_AND_EVEN, elsewhere) == [[4, 6], [5]]
    assert same_weights(weights("other/epoch.001.pt"), weights("models/epoch.001.pt"))


@pytest.mark.parametrize(
    ("function", "message"),
    [
        ("lambda dataset, **_: None", "torch_batching returned None"),
        ("lambda dataset, **_: [list(dataset), list(dataset)]", "iterates over its dataset twice"),
        ("lambda dataset, **_: ([{'data': seq['data']}] for seq in dataset)", "without 'seq_tag'"),
        ("lambda dataset, train: dataset", "**"),
    ],
)
def test_mistakes_in_a_batching_function(function, message, error_of):
    assert message in error_of(f"torch_batching = {function}")


def test_a_preloaded_file_may_share_no_key_only_if_the_config_allows_it(error_of):
    torch.save({"model": {"other": torch.zeros(1)}}, "other.pt")
    entry = "preload_from_files = {'a': {'filename': 'other.pt', 'init_for_train': True, 'ignore_missing': True}}"
    assert "shares no entry" in error_of(entry)
    run(entry, "allow_empty_preload = True")


def test_initialize_model_saves_the_weights_with_which_a_training_begins(error_of):
    initializes = "task, model = 'initialize_model', 'models/start'; del train_step, optimizer, train"
    run(initializes)
    assert names() == ["start.pt"]
    assert not Path("learning_rates").exists()
    assert "models/start.pt exists" in error_of(initializes)

    notes_start = "epoch_start = lambda model, step, **_: seen.append((step, model[0].weight.tolist()))"
    expected = 0, weights("models/start.pt")["0.weight"].tolist()
    assert run(notes_start, "model = learning_rate_file = None")[0] == expected
    assert run(notes_start, "random_seed, import_model_train_epoch1 = 7, 'models/start'")[0] == expected
