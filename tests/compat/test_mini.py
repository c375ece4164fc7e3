"""The MiniReturnn dialect. The recorded `mini-*` cases compare its numbers with the fork's."""

import os
import re
import sys
from pathlib import Path
from textwrap import dedent

import pytest
import torch

from engine_torch.helpers import same_weights, scores, weights
from returnn_core._cli.main import main
from returnn_core.kit import load_config

CONFIG = """
import functools, os, signal
import numpy as np
import torch
from torch import nn
from returnn.torch.context import get_run_ctx

seen = []

def frames(count):
    seqs = [{"data": np.full((1 + i % 3, 2), i, "float32"), "labels": np.array([i], "int32")} for i in range(count)]
    return {"class": "StaticDataset", "data": seqs}

backend, device = "torch", "cpu"
train, dev = frames(6), frames(4)
batch_size, max_seqs, num_epochs = 100, 2, 2
optimizer, learning_rate = {"class": "adamw", "weight_decay": 0.1}, 0.01
model, learning_rate_file, log = "models/epoch", "learning_rates", ["returnn.log"]

def get_model(epoch, step):
    return nn.Sequential(nn.Linear(2, 4), nn.Dropout(0.3), nn.Linear(4, 1))

def squares(*, model, data, run_ctx, **_):
    run_ctx.mark_as_loss(model(data["data"]).square().sum(), "sq", inv_norm_factor=data["data:size1"].sum())

train_step = squares
"""
ONE_WEIGHT = """
optimizer, learning_rate, num_epochs, dev = {"class": "sgd"}, 1.0, 1, None
get_model = lambda **_: nn.ParameterDict({"bias": nn.Parameter(torch.zeros(()))})
slopes = [1, 1, 1]

def train_step(*, model, run_ctx, **_):
    run_ctx.mark_as_loss(model["bias"] * slopes[run_ctx.global_step] * 8, "line", scale=0.5, inv_norm_factor=4)
"""


def run(*parts, status=0):
    Path("config.py").write_text("\n".join([CONFIG, *map(dedent, parts)]))
    assert main(["run", "config.py"]) == status
    return sys.modules["__returnn_config__"].seen


def recording(expression):
    body = f"seen.append({expression}); squares(data=data, run_ctx=run_ctx, **more)"
    return f"def train_step(*, data, run_ctx, **more): {body}"


def the_weight():
    return weights("models/epoch.001.pt")["bias"].item()


def test_the_dialect_is_logged_once_and_scores_have_its_names(capsys):
    run("eval_datasets = {'devtrain': frames(2)}", "num_workers_per_gpu = 2")
    assert Path("returnn.log").read_text().count("MiniReturnn") == 1
    assert "warning" not in capsys.readouterr().out
    assert set(scores()[2][1]) == {"sq", "dev_loss_sq", "devtrain_loss_sq"}


@pytest.mark.parametrize(
    ("text", "is_mini"),
    [
        ("train_step = functools.partial(lambda *, data, run_ctx, scale, **_: 0, scale=2)", True),
        ("train_step, extern_data = squares, {'data': {'dim': 2}}", True),
        ("train_step, gradient_clip_norm = lambda **_: 0, 1.0", True),
        ("train_step = lambda **_: 0", False),
        ("train_step, forward_step = lambda *, extern_data, data=None, **_: 0, squares", False),
        ("train_step, extern_data = lambda *, data=3, **_: 0, {}", False),
        ("task, forward, forward_step, train_step = 'forward', train, squares, lambda extern_data: 0", True),
    ],
)
def test_the_step_of_the_task_tells_the_dialect(text, is_mini):
    Path("config.py").write_text(CONFIG + text)
    assert load_config(["config.py"]).has("score_prefixes") == is_mini


def test_data_has_every_key_of_each_dataset_with_its_sizes():
    first, *_, last = run("from compat.user_datasets import Bare as dev", recording("data"))
    sizes = {key: value.tolist() for key, value in first.items() if ":" in key}
    assert sizes == {
        "data:size0": 2,
        "data:size1": [1, 2],
        "data:size2": [2, 2],
        "labels:size0": 2,
        "labels:size1": [1, 1],
    }
    assert {first[key].dtype for key in sizes} == {torch.int64}
    assert (first["seq_tag"], first["data"].tolist()) == (["seq-0", "seq-1"], [[[0, 0], [0, 0]], [[1, 1], [1, 1]]])
    assert ("text" in first, last["text"], last["weight"].tolist()) == (False, ["nº 6"], [0.5])


def test_the_context_lasts_for_one_pass_and_exists_in_get_model():
    seen = run("""
        def get_model(**_):
            context = get_run_ctx()
            seen.append((context.stage, context.device, context.engine.train_dataset.get_data_dim("data")))
            return nn.Linear(2, 1)

        def train_step(*, model, data, run_ctx, **_):
            run_ctx.count = getattr(run_ctx, "count", 0) + 1
            assert run_ctx is get_run_ctx() and run_ctx.engine._model is model and run_ctx.stage == "train_step"
            seen.append((run_ctx.epoch, run_ctx.global_step, run_ctx.engine._train_step, run_ctx.count))
            squares(model=model, data=data, run_ctx=run_ctx)
    """)
    assert seen[:6] == [("load", "cpu", 2), (1, 0, 0, 1), (1, 1, 1, 2), (1, 2, 2, 3), (1, 3, 3, 1), (1, 3, 3, 2)]
    assert seen[6] == (2, 3, 3, 1)


def test_the_users_functions_go_on_seeing_the_users_globals():
    seen = run("gradient_clip_norm = 5", recording("(gradient_clip_norm, len(optimizer), train_step.__name__)"))
    assert seen[0] == (5, 2, "train_step")


def test_losses_are_normalised_and_biases_decay():
    run(ONE_WEIGHT, "optimizer['weight_decay'] = 0.5")
    assert the_weight() == -1 - 0.5 - 0.25
    assert scores()[1][1] == {"line": pytest.approx(8 * (0 - 1 - 1.5) / 12)}


def test_a_non_finite_norm_skips_the_update_until_the_threshold(capsys):
    run(ONE_WEIGHT, "gradient_clip_norm, slopes = 0.5, [float('nan'), float('inf'), 1]")
    assert the_weight() == pytest.approx(-0.5)
    run(ONE_WEIGHT, "gradient_clip_norm, slopes, start_epoch = 0.5, [float('nan')] * 3, 1", status=1)
    assert "not finite in 3 updates in a row" in capsys.readouterr().err
    limit = "gradient_clip_norm_invalid_gradient_threshold = 4"
    run(ONE_WEIGHT, "gradient_clip_norm, slopes, start_epoch = 0.5, [float('nan')] * 3, 1", limit)


def test_batching_keys():
    lengths = "num_epochs, dev, model, learning_rate_file = 1, None, None, None\n" + recording(
        "data['data:size1'].tolist()"
    )
    assert run(lengths, "del batch_size") == [[1], [2], [3], [1], [2], [3]]
    assert run(lengths, "batch_drop_last = True") == [[1, 2], [3, 1]]
    chunks = "train, max_seqs, chunking_options = frames(3), 9, {'chunk_streams': {'data': {'size': 2, 'step': 2}}}"
    assert run(lengths, chunks) == [[1, 2, 2, 1]]


def test_keys_that_the_fork_ignores_get_a_warning_and_have_no_effect(capsys):
    ignored = """
        gradient_clip_global_norm, gradient_noise, batch_size_train, gradient_nan_inf_filter = 0.5, 9.0, 1, True
        dynamic_learning_rate = lambda **_: 0.1
        torch_amp = None
    """
    run(ONE_WEIGHT, ignored)
    assert the_weight() == -3
    assert re.findall(r"key '(\w+)' has no effect, as the fork", capsys.readouterr().out) == [
        "batch_size_train",
        "dynamic_learning_rate",
        "gradient_clip_global_norm",
        "gradient_nan_inf_filter",
        "gradient_noise",
    ]


def test_an_imported_model_starts_at_step_0_and_the_forward_task_at_the_saved_step():
    torch.save({"model": {"bias": torch.zeros(())}, "epoch": 9, "step": 5000}, "earlier.pt")
    run(ONE_WEIGHT, "import_model_train_epoch1 = 'earlier.pt'")  # Its slopes go by the step.
    forward = """
        task, forward, load = "forward", frames(1), "earlier.pt"
        forward_step = lambda *, run_ctx, **_: seen.append((run_ctx.global_step, run_ctx.engine._train_step))
    """
    assert (the_weight(), run(ONE_WEIGHT, forward)) == (-3, [(5000, 5000)])


def test_an_imported_or_resumed_model_is_built_for_the_epoch_to_come():
    torch.save({"model": {"bias": torch.zeros(())}, "epoch": 9, "step": 5000}, "earlier.pt")
    importing = """
        import_model_train_epoch1, build = "earlier.pt", get_model
        get_model = lambda epoch, step: seen.append((epoch, get_run_ctx().epoch)) or build()
    """
    assert run(ONE_WEIGHT, importing) == [(1, 1)]
    assert run(ONE_WEIGHT, importing, "num_epochs, slopes = 2, [1] * 6") == [(2, 2)]


def test_leftover_gradients_join_the_next_epochs_first_update():
    run(ONE_WEIGHT, "num_epochs, accum_grad_multiple_step, slopes = 3, 2, [1] * 9")
    assert [weights(f"models/epoch.00{epoch}.pt")["bias"].item() for epoch in (1, 2, 3)] == [-2, -5, -8]


def test_a_preloaded_file_may_share_no_key():
    torch.save({"model": {"other": torch.ones(1)}}, "other.pt")
    entry = {"filename": "other.pt", "init_for_train": True, "ignore_missing": True}
    run(ONE_WEIGHT, f"preload_from_files = {{'other': {entry}}}")
    assert the_weight() == -3


def test_data_has_the_positions_in_the_epoch():
    assert run("num_epochs, dev, max_seq_length = 1, None, 2", recording("data['seq_idx']")) == [[0, 1], [3, 4]]


def test_lion_is_named_by_returnns_path():
    run(ONE_WEIGHT, "optimizer, slopes = {'class': 'returnn.torch.optim.lion.Lion'}, [5, 7, 9]")
    assert the_weight() == -3


def test_datasets_keep_their_own_order():
    seen = run("num_epochs, batching, dev = 1, 'sorted', frames(4)", recording("data['seq_tag']"))
    assert [int(tag[-1]) for tags in seen for tag in tags] == [0, 1, 2, 3, 4, 5, 0, 1, 2, 3]


def test_chunks_may_start_at_random():
    chunks = """
        train = {"class": "StaticDataset", "data": [{"data": np.arange(40, dtype="float32").reshape(20, 2)}] * 9}
        dev, num_epochs, max_seqs = None, 1, 1
        chunking_options = {"chunk_streams": {"data": {"size": 20, "step": 20}}, "random_chunk_start": True}
    """
    first_frames = run(chunks, recording("data['data'][0, 0, 0].item() / 2"))
    assert (len(first_frames), set(first_frames) <= set(range(20)), len(set(first_frames)) > 3) == (9, True, True)


@pytest.mark.parametrize(("size", "dtype"), [(128, torch.int8), (129, torch.int32)])
def test_labels_of_a_text_are_never_unsigned_and_can_be_looked_up(size, dtype):
    Path("words").write_text(repr({f"w{index}": index for index in range(size)}))
    Path("text").write_text("w5 w127\n")
    text = """
        train = {"class": "LmDataset", "corpus_file": "text", "orth_symbols_map_file": "words", "word_based": True}
        train |= {"seq_end_symbol": "w0", "unknown_symbol": "w1"}
        dev, num_epochs = None, 1

        def train_step(*, model, data, run_ctx, **_):
            dataset = run_ctx.engine.train_dataset
            seen.append((data["data"].dtype, data["data"].tolist(), dataset.orth_symbols_map[dataset.unknown_symbol]))
            run_ctx.mark_as_loss(model[0].bias.sum(), "bias")
    """
    assert run(text) == [(dtype, [[5, 127, 0]], 1)]


def test_a_script_makes_its_own_context_and_sums_its_losses():
    from returnn.torch import context

    try:
        context.init_train_step_run_ctx(device="cpu", engine=None, epoch=3)
        run_ctx = context.get_run_ctx()
        run_ctx.mark_as_loss(torch.tensor(4.0), "a", scale=0.5, inv_norm_factor=torch.tensor(2))
        run_ctx.mark_as_loss(torch.tensor(4.0), "b")
        run_ctx.mark_as_loss(torch.tensor(float("inf")), "c", scale=0)
        assert (run_ctx.stage, run_ctx.epoch, run_ctx.total_loss(), context._run_ctx) == ("train_step", 3, 5, run_ctx)
        run_ctx.init_step(7)
        assert (run_ctx.global_step, run_ctx.losses) == (7, {})
        for begin, stage in ((context.init_load_run_ctx, "load"), (context.init_forward_step_run_ctx, "forward_step")):
            begin(device="cpu", engine=None, epoch=1)
            assert context.get_run_ctx().stage == stage
        context._run_ctx = run_ctx
        assert context.get_run_ctx() is run_ctx
    finally:
        context.reset_run_ctx()
    assert context._run_ctx is None


def test_forward_keeps_the_order_and_all_batches_and_has_no_autocast():
    amp = "torch_amp_options, batch_drop_last = {'dtype': 'bfloat16'}, True"
    assert set(run(amp, recording("torch.is_autocast_enabled('cpu')"))) == {True}
    forward = """
        task, max_seq_length = "forward", 100
        forward = {"class": "MetaDataset", "datasets": {"a": frames(3)}, "data_map": {"data": ("a", "data")}}

        def forward_init_hook(run_ctx, **_):
            run_ctx.tags = []
            seen.append((run_ctx.epoch, run_ctx.engine.forward_dataset.datasets["a"].get_data_keys()))

        def forward_step(*, data, run_ctx, **_):
            run_ctx.tags += data["seq_tag"]
            assert run_ctx.stage == "forward_step" and not torch.is_autocast_enabled("cpu")

        def forward_finish_hook(run_ctx, **_):
            seen.append(run_ctx.tags)
    """
    assert run(amp, forward) == [(None, ["data", "labels"]), ["seq-0", "seq-1", "seq-2"]]


def test_forward_reads_its_own_key_knows_its_size_and_lets_losses_pass():
    forward = """
        task, forward, forward_data, forward_step = "forward", frames(3), "dev", squares
        model = None

        def forward_init_hook(run_ctx, **_):
            seen.append((run_ctx.engine.forward_dataset.get_tag(2), run_ctx.engine.forward_dataset.num_seqs))
    """
    assert run(forward) == [("seq-2", 3)]


def test_the_size_of_the_training_set_follows_the_epoch():
    parts = "dev, train = None, frames(5) | {'partition_epoch': 2}"
    assert run(parts, recording("run_ctx.engine.train_dataset.num_seqs")) == [3, 3, 2]


def test_a_run_stopped_within_an_epoch_ends_as_an_unbroken_one(tmp_path):
    warm_up = """
        def train_step(*, model, data, run_ctx, **_):
            if model.training and run_ctx.global_step == stop_at:
                os.kill(os.getpid(), signal.SIGTERM)
            seen.append(run_ctx.global_step)
            squares(model=model, data=data | {"data": data["data"] * run_ctx.global_step}, run_ctx=run_ctx)
    """
    run(warm_up, "stop_at = None")
    expected = weights(), scores()
    (tmp_path / "broken").mkdir()
    os.chdir("broken")
    run(warm_up, "stop_at = 0", status=143)
    assert run(warm_up, "stop_at = 4", status=143) == [1, 2, 3, 3, 3, 4]
    assert run(warm_up, "stop_at = None") == [5, 6, 6]
    assert same_weights(weights(), expected[0])
    assert scores() == expected[1]


def test_a_dataset_class_of_the_config_feeds_the_dialect_from_workers():
    workers = """
        from returnn.datasets import DatasetSeq
        from returnn.datasets.cached2 import CachedDataset2

        class Counting(CachedDataset2):
            def _collect_single_seq(self, seq_idx):
                if seq_idx < max_seqs + 1:
                    return DatasetSeq(seq_idx, np.ones((1, 2), "float32"), seq_tag=f"{self.epoch}-{seq_idx}")

        dev = None
        train = {"class": "MultiProcDataset", "dataset": {"class": Counting}, "num_workers": 2, "buffer_size": 1}
    """
    assert run(workers, recording("data['seq_tag']")) == [["1-0", "1-1"], ["1-2"], ["2-0", "2-1"], ["2-2"]]


def test_checkpoints_in_the_forks_format_resume(tmp_path):
    no_dropout = "get_model = lambda **_: nn.Sequential(nn.Linear(2, 4), nn.Linear(4, 1))"
    run(no_dropout)
    expected = weights()
    (tmp_path / "fork").mkdir()
    os.chdir("fork")
    run(no_dropout, "num_epochs = 1")
    stem = "models/epoch.001"
    os.remove(f"{stem}.manifest.json")
    torch.save(torch.load(f"{stem}.opt.pt")["optimizer"], f"{stem}.opt.pt")
    torch.save({key: torch.load(f"{stem}.pt")[key] for key in ("model", "epoch", "step")}, f"{stem}.pt")
    run(no_dropout)
    assert same_weights(weights(), expected)


def test_a_missing_optimizer_file_is_allowed_on_request():
    run("num_epochs = 1")
    os.remove("models/epoch.001.opt.pt")
    run(status=1)
    allowed = "allow_missing_optimizer_checkpoint = True\n" + recording("run_ctx.epoch")
    assert set(run(allowed)) == {2}
    assert set(run(allowed, "model, load = 'other/epoch', 'models/epoch.001.pt'")) == {2}


def test_missing_weights_are_allowed_on_request():
    torch.save({"model": {"0.bias": torch.full((4,), 7.0)}, "epoch": 1, "step": 1}, "part.pt")
    start = "import_model_train_epoch1, num_epochs, learning_rate = 'part.pt', 1, 1e-9"
    run(start, status=1)
    run(start, "load_ignore_missing_vars = True")
    assert weights("models/epoch.001.pt")["0.bias"].tolist() == [7] * 4


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("task, forward_step = 'forward', squares", "the key 'forward'"),
        ("torch_amp_options = {'type': 'bfloat16'}", "Did you mean 'dtype'"),
        ("chunking_options = {'chunk_streams': {'data': {'step': 2}}}", "needs the option 'size'"),
        ("forward_init_hook = 'start'", "Use a function"),
    ],
)
def test_mistakes_are_named(text, message, capsys):
    run(text, status=1)
    assert message in capsys.readouterr().err
