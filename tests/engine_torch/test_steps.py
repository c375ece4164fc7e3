"""What a step sees, and what becomes of the losses that it marks."""

import hashlib
import math

import numpy as np
import pytest
import torch

from engine_torch.helpers import run, scores
from returnn_core import Dim, Tensor, UserError
from returnn_core_engine_torch import RunContext, convert_to_tensor, get_run_ctx, reduce_sum
from returnn_core_engine_torch.steps.losses import objective

ROWS = Dim(2, name="rows")
TIME = Dim(Tensor("lengths", [ROWS], "int32", raw_tensor=torch.tensor([1, 3], dtype=torch.int32)))
PADDED = torch.tensor([[1.0, math.nan, math.inf], [2.0, 3.0, 6.0]])


@pytest.mark.parametrize(
    ("options", "term", "count"),
    [
        ({}, 12, 4),
        ({"scale": 0.5, "use_normalized_loss": True}, 1.5, 4),
        ({"custom_inv_norm_factor": convert_to_tensor([1, 1])}, 12, 2),
        ({"custom_inv_norm_factor": convert_to_tensor([1, 1]), "use_normalized_loss": True}, 6, 2),
    ],
)
def test_the_terms_of_the_objective(options, term, count):
    context = RunContext(stage="train_step")
    context.mark_as_loss(PADDED.T, "loss", dims=[TIME, ROWS], **options)
    context.mark_as_loss(torch.tensor([True, False]), "error", as_error=True)
    context.mark_as_loss(torch.tensor(math.nan), "unused", scale=0)
    assert objective(context.losses.values()) == term
    assert [(loss.total, loss.count) for loss in context.losses.values()][:2] == [(12, count), (1, 2)]


def test_reduce_sum_leaves_out_padding_and_keeps_autograd():
    raw = PADDED.clone().requires_grad_()
    per_row = reduce_sum(convert_to_tensor(raw, dims=[ROWS, TIME]), axis=TIME)
    assert (per_row.dims, per_row.raw_tensor.tolist()) == ((ROWS,), [1, 11])
    reduce_sum(per_row, axis=[ROWS]).raw_tensor.backward()
    assert raw.grad.tolist() == [[1, 0, 0], [1, 1, 1]]


def test_convert_to_tensor_follows_the_value():
    values = (1, 1.0, True, np.zeros(2), np.array(["a"]))
    assert [convert_to_tensor(value).dtype for value in values] == ["int32", "float32", "bool", "float64", "string"]
    with pytest.raises(UserError, match="does not fit the dims"):
        convert_to_tensor(torch.zeros(3), dims=[ROWS])


def test_outside_of_a_run_the_stage_is_init():
    assert (get_run_ctx().stage, get_run_ctx().train_flag) == ("init", False)


def test_the_order_of_callbacks_and_their_contexts():
    seen = run("""
    num_epochs, max_seqs, build = 1, 6, get_model
    eval_datasets = {"more": {"class": Frames, "size": 1}}
    def note(name, *values):
        context = get_run_ctx()
        seen.append((name, context.stage, context.train_flag, context.epoch, context.step, *values))
    def get_model(*, device, **_):
        note("get_model", device, get_run_ctx().device, list(get_run_ctx().datasets))
        return build()
    def train_step(*, model, **kwargs):
        note("step", model.training, torch.is_grad_enabled())
        cross_entropy(model=model, **kwargs)
    load_model_post_hooks = [lambda model, **_: note("loaded")]
    epoch_start = lambda dataset_name, **_: note("start", dataset_name)
    epoch_end = lambda dataset_name, **_: note("end", dataset_name, os.path.exists("models/epoch.001.pt"))
    """)
    evaluations = [
        event
        for name in ("dev", "more")
        for event in [
            ("start", "init", False, 1, 2, name),
            ("step", "train_step", False, 1, 2, False, False),
            ("end", "init", False, 1, 2, name, True),
        ]
    ]
    assert seen == [
        ("get_model", "init", False, 1, 0, "cpu", "cpu", ["train", "dev", "more"]),
        ("loaded", "init", False, 1, 0),
        ("start", "init", False, 1, 0, "train"),
        ("step", "train_step", True, 1, 0, True, True),
        ("step", "train_step", True, 1, 1, True, True),
        ("end", "init", False, 1, 2, "train", False),
        *evaluations,
    ]


def test_the_seeds_are_returnns():
    record = "dev, epoch_start = None, lambda **_: seen.append(torch.initial_seed())"
    digest = hashlib.sha256(b"".join(n.to_bytes(8) for n in (2, 4, 42))).digest()
    assert run(record)[1] == int.from_bytes(digest[:4])
    assert run(record, "seed_each_epoch, start_epoch = False, 1") == [1640261892] * 2


def test_the_datasets_dtype_wins_and_shared_dims_follow_the_first_key():
    (data,) = run("""
    class Mixed(Frames):
        streams = Frames.streams | {"small": Stream("uint16"), "text": Stream("string")}
        lengths = dict
        def read(self, indices, epoch):
            more = {"small": np.array([65535], ">u2"), "text": np.array("hi")}
            return [Seq(seq.tag, seq.data | more) for seq in super().read(indices, epoch)]
    frames = Dim(None)
    train, dev, num_epochs = {"class": Mixed, "size": 2}, None, 1
    extern_data["data"] = {"dims": [batch_dim, frames, Dim(3)], "dtype": "float64"}
    extern_data["small"] = {"dims": [batch_dim, frames], "dtype": "int8"}
    extern_data["text"] = {"shape": (), "dtype": "string"}
    def train_step(*, extern_data, **kwargs):
        seen.append(extern_data)
        cross_entropy(extern_data=extern_data, **kwargs)
    """)
    assert [data[key].dtype for key in ("data", "small", "text")] == ["float32", "int32", "string"]
    assert data["small"].raw_tensor.tolist() == [[65535], [65535]]
    assert data["small"].dims[1].dyn_size_ext.raw_tensor.tolist() == [2, 3]
    assert data["data"].dims[0].get_dim_value() == 2
    assert data["seq_tag"].raw_tensor.tolist() == ["seq-0", "seq-1"]


def test_extern_data_can_follow_the_streams_and_scores_can_be_renamed():
    run("""
    extern_data = lambda streams, **_: {key: {"dim": s.dim, "sparse": s.sparse} for key, s in streams.items()}
    score_prefixes, calculate_exp_loss = {"train": ""}, True
    """)
    last = scores()[2][1]
    assert last.keys() == {"ce", "ce:exp", "dev_loss_ce", "dev_loss_ce:exp"}
    assert last["ce:exp"] == math.exp(last["ce"])


def test_default_orders():
    seen = run("""
    train, batching, num_epochs, max_seqs = {"class": Frames, "size": 3}, "reverse", 1, None
    dev, eval_datasets = {"class": Frames, "size": 6}, {"more": {"class": Frames, "size": 6}}
    def train_step(*, extern_data, **kwargs):
        seen.append("".join(tag[-1] for tag in extern_data["seq_tag"].raw_tensor))
        cross_entropy(extern_data=extern_data, **kwargs)
    """)
    assert seen == ["210", "051234", "012345"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("extern_data['clases'] = extern_data.pop('classes')", "no key 'clases'. Did you mean 'classes'?"),
        ("extern_data['data'] = {'dim': 40}", "the data has (None, 3). Write it as {'dim': 3}"),
        ("extern_data['classes'] = {'dim': 4}", "Write it as {'dim': 4, 'sparse': True}"),
        ("extern_data['data'] = {'dimm': 3}", "Did you mean 'dim'?"),
        ("extern_dat = extern_data; del extern_data", "It has 'extern_dat'"),
        ("learning_rat = learning_rate; del learning_rate", "It has 'learning_rat'"),
        ("train_step = lambda model, extern_data: None", "has to accept further keywords"),
        ("train_step = lambda **_: None", "marked no loss"),
        ("train_step = lambda **kw: [cross_entropy(**kw) for _ in 'ab']", "(config.py, line"),
        ("get_model = lambda **_: None", "Return a torch.nn.Module"),
        ("optimizer = {'class': 'adamww'}", "Did you mean 'adamw'?"),
        ("optimizer['weight_decai'] = 1", "Did you mean 'weight_decay'?"),
        ("optimizer['lr'] = 1", "Use the config key learning_rate"),
        ("learning_rate_control = 'newbobb'", "Did you mean 'newbob'?"),
        ("dynamic_learning_rate = lambda network, **_: 1", "'network'"),
        ("cleanup_old_models = {'keep_last': 1}", "Did you mean 'keep_last_n'?"),
        ("torch_amp = 'bflaot16'", "Did you mean 'bfloat16'?"),
        ("device = 'cpuu'", "Did you mean 'cpu'?"),
        ("torch_batching = lambda dataset, **_: dataset", "Give a list of the sequences' dicts"),
        ("torch_batching = 'laplace'", "'torch_batching' is not supported in this form"),
        ("torch_compile = {'backend': 'eagre'}", "Invalid backend: 'eagre'"),
        ("torch_cuda_graph = True", "'torch_cuda_graph' is not supported"),
        ("torch_dataloader_opts = {'collate_fn': len}", "'collate_fn' of torch_dataloader_opts"),
        ("dev.update(size=1, partition_epoch=2)", "'dev' is empty"),
        ("save_interval = 0", "1 or more"),
    ],
)
def test_mistakes_get_a_short_message(error_of, change, message):
    assert message in error_of(change)


def test_a_wrapper_may_take_the_further_keywords_for_the_function_that_it_wraps():
    wrapped = """
    import functools
    build = lambda: nn.Linear(3, 4)
    get_model = functools.wraps(build)(lambda epoch, **_: seen.append(epoch) or build())
    """
    assert run(wrapped) == [1]


def test_a_misspelt_key_and_options_without_effect_are_reported_first(capsys):
    run("gradient_clip_globel_norm, my_own_key = 1, 2; train['chunking'] = 2")
    lines = capsys.readouterr().out.splitlines()
    assert "Did you mean 'gradient_clip_global_norm'" in lines[0]
    assert "option 'chunking' has no effect" in lines[1]
    assert not any("my_own_key" in line for line in lines)


def test_a_failure_in_the_step_shows_variables_and_the_batch():
    with pytest.raises(RuntimeError) as caught:
        run("""
        train = {"class": Frames}
        def train_step(*, extern_data, **_):
            tokens = [torch.zeros(1000, 7)]
            tokens[0] @ extern_data["data"].raw_tensor
        """)
    (note,) = caught.value.__notes__
    assert "tokens = [tensor(shape=(1000, 7), dtype=torch.float32, device=cpu)]" in note
    assert "'seq-0', 'seq-1', 'seq-2'" in note and "data: shape (3, 4, 3), float32, lengths 2, 3, 4" in note
    assert "self = " not in note  # The engine's own frames show no variables.
