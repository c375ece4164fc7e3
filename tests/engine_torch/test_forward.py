"""The tasks `forward` and `eval`."""

import subprocess
import sys
from pathlib import Path

import pytest
import torch

from engine_torch.helpers import run, scores, write_config
from returnn_core._cli.main import main
from support import ROOT

FORWARD = """
task, forward_data, allow_random_model_init = "forward", "dev", True

def forward_step(*, extern_data, **_):
    data = extern_data["data"]
    get_run_ctx().mark_as_default_output(convert_to_tensor(data.raw_tensor.permute(2, 1, 0), dims=data.dims[::-1]))

class forward_callback(ForwardCallback):
    def process_seq(self, *, seq_tag, outputs):
        seen.append((seq_tag, outputs["output"]))
"""
OUT_OF_MEMORY = """
max_seqs, room, copy = 5, 8, forward_step
def forward_step(*, extern_data, **kwargs):
    extern_data["data"].raw_tensor.mul_(2)
    copy(extern_data=extern_data)
    if extern_data["classes"].raw_tensor.numel() > room:
        raise torch.OutOfMemoryError("no room")
"""


def test_outputs_come_longest_first_without_batch_axis_and_padding():
    seen = run(FORWARD)
    assert [(tag, out.raw_tensor.shape) for tag, out in seen] == [(f"seq-{i}", (2 + i, 3)) for i in (4, 3, 2, 1, 0)]
    assert [int(out.dims[0].dyn_size_ext.raw_tensor) for _, out in seen] == [6, 5, 4, 3, 2]
    assert run(FORWARD, "sort_dataset, forward_data = False, {'class': Frames}")[0][0] == "seq-0"


@pytest.mark.parametrize(
    "naming",
    [
        "forward_data, test = 'test', {'class': Frames, 'size': 3}",
        "forward_data, eval_datasets = 'test', {'test': {'class': Frames, 'size': 3}}",
        "dev, eval_datasets = None, {'dev': {'class': Frames, 'size': 3}}",
    ],
)
def test_forward_data_names_any_dataset_of_the_config(naming):
    assert sorted(seen[0] for seen in run(FORWARD, naming)) == ["seq-0", "seq-1", "seq-2"]


def test_a_raw_output_keeps_its_padding_and_bfloat16_becomes_float32():
    step = """
    def forward_step(*, extern_data, **_):
        get_run_ctx().mark_as_default_output(extern_data["data"].raw_tensor.bfloat16())
    """
    assert [(out.raw_tensor.shape, out.dtype) for _, out in run(FORWARD, step)][:3] == [((6, 3), "float32")] * 3


def test_lengths_over_several_axes():
    seen = run(
        FORWARD,
        """
        def forward_step(**_):
            size, beam = batch_dim.get_dim_value(), Dim(2)
            lengths = convert_to_tensor([[1, row + 1] for row in range(size)], dims=[batch_dim, beam])
            get_run_ctx().mark_as_output(torch.zeros(2, size, 3), "output", dims=[beam, batch_dim, Dim(lengths)])
        """,
    )
    assert [(out.raw_tensor.shape, out.dims[1].dyn_size_ext.raw_tensor.tolist()) for _, out in seen[:2]] == [
        ((2, 1), [1, 1]),
        ((2, 2), [1, 2]),
    ]


def test_lengths_that_a_step_gives_to_a_static_dim_are_cut_like_others():
    seen = run(
        FORWARD,
        """
        def forward_step(**_):
            size, padded = batch_dim.get_dim_value(), Dim(3)
            padded.dyn_size_ext = convert_to_tensor([row + 1 for row in range(size)], dims=[batch_dim])
            get_run_ctx().mark_as_output(torch.zeros(size, 3), "output", dims=[batch_dim, padded])
        """,
    )
    assert [(out.raw_tensor.shape, int(out.dims[0].dyn_size)) for _, out in seen[:2]] == [((1,), 1), ((2,), 2)]


def test_lengths_do_not_survive_into_the_next_batch(error_of):
    step = """
    model_outputs = {"output": {"dim": 3}}
    def forward_step(*, extern_data, **_):
        data, context = extern_data["data"], get_run_ctx()
        if not seen:
            context.expected_outputs["output"].dims[1].dyn_size_ext.raw_tensor = data.dims[1].dyn_size_ext.raw_tensor
        context.mark_as_default_output(data.raw_tensor)
    """
    assert "Step 1 of epoch 1 on 'dev'" in (message := error_of(FORWARD, step))
    assert "has no lengths in this batch" in message


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ("model_outputs = {'outpt': {'dim': 3}}", "Did you mean 'outpt'?"),
        ("model_outputs = {'output': {'dim': 3}, 'more': {'dim': 1}}", "did not mark 'more'"),
        ("model_outputs = {'output': {'dim': 3, 'dtype': 'int32'}}", "has the dtype float32"),
        ("model_outputs = {'output': {'dim': 4}}", "Cannot tell which axis"),
        ("forward_step = lambda **_: get_run_ctx().mark_as_output(torch.ones(()), 'x')", "Give it a batch axis"),
        ("max_seq_length = 3", "allow_skipping_seqs_in_forward"),
        ("del forward_data", "Set forward_data"),
        ("forward_data = 'deb'", "Did you mean 'dev'?"),
    ],
)
def test_mistakes(error_of, change, message):
    assert message in error_of(FORWARD, change)


def test_keys_that_are_not_available_for_inference_are_dropped():
    step = "forward_step = lambda extern_data, **_: seen.append(list(extern_data.data))"
    keys = "extern_data['absent'] = {'dim': 1, 'available_for_inference': False}"
    assert run(FORWARD, step, keys, "forward_callback = ForwardCallback()")[0] == ["data", "classes", "seq_tag"]


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.cuda)])
def test_running_out_of_memory_halves_the_batch(device):
    def results(keys):
        return [
            (tag, out.raw_tensor.tolist()) for tag, out in run(FORWARD, OUT_OF_MEMORY, f"device = {device!r}", keys)
        ]

    assert results("forward_auto_split_batch_on_oom = True") == results("room = 100")
    for keys in ("", "forward_auto_split_batch_on_oom, room = True, 5"):
        with pytest.raises(torch.OutOfMemoryError) as caught:
            results(keys)
        assert "'seq-4'" in caught.value.__notes__[0]


def test_the_eval_task_prints_the_scores_and_changes_no_file(capsys):
    def files():
        return {path: path.read_bytes() for path in [*Path("models").iterdir(), Path("learning_rates")]}

    run()
    before = files()
    run("task, load = 'eval', 'models/epoch.001'")
    assert f"\ndev_loss_ce {scores()[1][1]['dev_loss_ce']!r}\n" in capsys.readouterr().out
    assert files() == before


def test_the_light_names_import_no_torch():
    code = "from returnn_core_engine_torch import ForwardCallback, Observer, plugin, tasks"
    subprocess.run([sys.executable, "-c", f"{code}; import sys; exit('torch' in sys.modules)"], check=True)


def test_the_example_of_the_manual(capsys):
    write_config(base=(ROOT / "docs" / "engine.md").read_text().split("```python")[1].split("```")[0])
    assert [main(["run", "config.py", "++task", task]) for task in ("train", "eval", "forward")] == [0, 0, 0]
    lines = capsys.readouterr().out.splitlines()
    assert f"dev_loss_ce {scores()[2][1]['dev_loss_ce']!r}" in lines
    assert sum(line.startswith("seq-") for line in lines) == 10


def test_an_output_without_lengths_takes_those_of_its_entry():
    step = """
    model_outputs = {"output": {"dtype": "string", "feature_dim_axis": None}}
    def forward_step(*, extern_data, **_):
        context, rows = get_run_ctx(), len(extern_data["seq_tag"].raw_tensor)
        context.expected_outputs["output"].dims[1].dyn_size_ext.raw_tensor = np.arange(rows)
        words = np.array([["a", "b"]] * rows)
        context.mark_as_default_output(Tensor("words", dtype="string", raw_tensor=words, feature_dim_axis=None))
    """
    assert [out.raw_tensor.tolist() for _, out in run(FORWARD, step)[:3]] == [[], ["a"], ["a", "b"]]
