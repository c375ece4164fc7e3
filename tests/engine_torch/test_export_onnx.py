"""Exports are traced with 2 sequences of at most 40 frames, and run here with other sizes."""

import os
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
import torch

from engine_torch.helpers import write_config
from returnn_core._cli.main import main
from returnn_core.kit import load_config

RECURRENT = """
out_time = Dim(None, name="out")
model_outputs = {"log_probs": {"dims": [batch_dim, out_time, Dim(4)], "dtype": "float32"}}

class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv, self.dropout = nn.Conv1d(3, 4, 2, stride=2), nn.Dropout(0.5)
        self.lstm = nn.LSTM(4, 2, batch_first=True, bidirectional=True)

    def forward(self, x, lengths):
        x = self.dropout(self.conv(x.transpose(1, 2)).transpose(1, 2))
        packed = nn.utils.rnn.pack_padded_sequence(x, lengths // 2, batch_first=True)
        return nn.utils.rnn.pad_packed_sequence(self.lstm(packed)[0], batch_first=True)[0].log_softmax(-1)

get_model = lambda **_: Model()

def forward_step(*, model, extern_data, **_):
    data = extern_data["data"]
    lengths = data.dims[1].get_size_tensor()
    out_time.dyn_size_ext = lengths // 2
    get_run_ctx().mark_as_output(model(data.raw_tensor, lengths.raw_tensor), "log_probs")
"""

FRAMEWISE = """
def forward_step(*, model, extern_data, **_):
    data = extern_data["data"]
    get_run_ctx().mark_as_output(scores(model, data.raw_tensor, data.dims[1]), "scores")

scores = lambda model, x, time: model(x)
"""


def export(*parts, flags=(), status=0):
    """Returns the torch model with the exported weights."""
    write_config(*parts)
    model = load_config(["config.py"]).typed_value("get_model")().eval()
    torch.save({"model": model.state_dict(), "epoch": 1, "step": 1}, "model.pt")
    assert main(["export-onnx", "config.py", "model.pt", "model.onnx", *flags]) == status
    assert os.path.exists("model.onnx") == (status == 0)
    return model


def session():
    opened = onnxruntime.InferenceSession("model.onnx")
    return opened, [entry.name for entry in opened.get_inputs()], [entry.name for entry in opened.get_outputs()]


def test_a_recurrent_model_holds_for_other_lengths_and_batch_sizes():
    model = export(RECURRENT, "torch_amp, torch_compile = 'bfloat16', True", flags=["--device", "cpu"])
    opened, inputs, outputs = session()
    assert (inputs, outputs) == (["data", "data:size1"], ["log_probs", "log_probs:size1"])
    for lengths in ([5], [131, 90, 90, 12, 2]):
        data, sizes = torch.randn(len(lengths), lengths[0], 3), torch.tensor(lengths, dtype=torch.int32)
        log_probs, out_sizes = opened.run(None, {"data": data.numpy(), "data:size1": sizes.numpy()})
        np.testing.assert_allclose(log_probs, model(data, sizes).detach(), atol=1e-5)
        assert out_sizes.tolist() == [length // 2 for length in lengths]


def test_sizes_taken_from_dims_stay_variable():
    step = "scores = lambda model, x, time: model(x).sum(-1) * time.get_mask().raw_tensor / time.get_dim_value()"
    model, data = export(FRAMEWISE, step), torch.randn(4, 7, 3)
    (scores,) = session()[0].run(None, {"data": data.numpy(), "data:size1": np.array([7, 7, 7, 3], "int32")})
    np.testing.assert_allclose(scores[3], [*(model(data[3, :3]).sum(-1) / 7).tolist(), 0, 0, 0, 0], atol=1e-5)


def test_an_rf_model_holds_for_other_lengths():
    write_config("""
        import returnn.frontend as rf
        from returnn.frontend.encoder.conformer import ConformerConvSubsample, ConformerEncoder

        features = Dim(3)
        extern_data = {"data": {"dim_tags": [batch_dim, Dim(None), features]}}

        def get_model(**_):
            front = ConformerConvSubsample(features, out_dims=[Dim(2)], filter_sizes=[(3, 3)], strides=[(2, 1)])
            return ConformerEncoder(features, 8, num_layers=1, input_layer=front, conv_kernel_size=3, num_heads=2)

        def forward_step(*, model, extern_data, **_):
            data = extern_data["data"]
            model(data, in_spatial_dim=data.dims[1])[0].mark_as_default_output()
    """)
    from returnn_core_frontend.bridge import rf_module_to_pt_module

    torch.save(rf_module_to_pt_module(load_config(["config.py"]).typed_value("get_model")()).state_dict(), "model.pt")
    assert main(["export-onnx", "config.py", "model.pt", "model.onnx"]) == 0  # This compares with torch.
    feed = {"data": np.ones((4, 9, 3), "float32"), "data:size1": np.array([9, 8, 4, 1], "int32")}
    output, sizes = session()[0].run(None, feed)
    assert (output.shape, sizes.tolist()) == ((4, 5, 8), [5, 4, 2, 1])


def test_names_select_order_and_rename():
    export(RECURRENT, flags=["--input_names", "data:size1,data", "--output_names", "y, y_len"])
    assert session()[1:] == (["data:size1", "data"], ["y", "y_len"])
    export(FRAMEWISE, flags=["--input_names", "data,data:size1"])
    assert session()[1] == ["data", "data:size1"]
    export(RECURRENT, flags=["--input_names", "data", "--output_names", "log_probs:size1"])
    assert session()[0].run(None, {"data": np.ones((3, 11, 3), "float32")})[0].tolist() == [5, 5, 5]


def test_inputs_that_the_step_does_not_read_may_be_fed_or_not():
    model, data = export(FRAMEWISE), torch.randn(4, 7, 3)
    opened, required, _ = session()
    assert required == ["data"]
    for more in ({}, {"data:size1": np.array([7, 7, 7, 3], "int32")}):
        np.testing.assert_allclose(opened.run(None, {"data": data.numpy(), **more})[0], model(data).detach(), atol=1e-5)


def test_a_train_step_of_the_minireturnn_dialect_does_not_hinder_the_export():
    write_config(FRAMEWISE)
    torch.save(load_config(["config.py"]).typed_value("get_model")().state_dict(), "model.pt")
    write_config(FRAMEWISE, "def train_step(*, model, data, run_ctx, **_): pass")
    assert main(["export-onnx", "config.py", "model.pt", "model.onnx"]) == 0
    assert session()[1:] == (["data"], ["scores"])


def test_a_model_that_needs_long_inputs_gets_them():
    export(FRAMEWISE, "scores = lambda model, x, time: nn.functional.avg_pool1d(x.transpose(1, 2), 160)")
    assert session()[0].run(None, {"data": np.ones((1, 1600, 3), "float32")})[0].shape == (1, 3, 10)


def test_a_frozen_length_is_caught_and_its_line_named(capsys):
    frozen = "scores = lambda model, x, time: model(x) / int(x.shape[1])"
    export(FRAMEWISE, frozen, status=1)
    with open("config.py") as file:
        line = file.read().splitlines().index(frozen) + 1
    assert f"config.py:{line}" in capsys.readouterr().err
    export(FRAMEWISE, frozen, flags=["--no_check"])


@pytest.mark.parametrize(
    ("part", "flags", "message"),
    [
        ("", ["--output_names", "scores,scores:size1"], "unknown 'scores:size1'"),
        ("", ["--output_names", "data"], "each name only once"),
        ("scores = lambda model, x, time: torch.fft.fft(x).real", [], "torch cannot export"),
        ("", ["--input_names", "data:size1"], "reads 'data', which --input_names leaves out"),
        ("def forward_step(**_): pass", [], "marked no output"),
        ("del extern_data\ndef forward_step(*, data, run_ctx, **_): pass", [], "Write extern_data as a dict"),
    ],
)
def test_mistakes_are_named(part, flags, message, capsys):
    export(FRAMEWISE, part, flags=flags, status=1)
    assert message in capsys.readouterr().err


def test_the_checkpoint_is_never_the_output(capsys):
    export(FRAMEWISE, flags=["--device", "gpu", "++device", "cpu"])
    os.rename("model.pt", "weights")
    assert main(["export-onnx", "config.py", "weights", "./weights"]) == 1
    assert "names an input" in capsys.readouterr().err
    assert torch.load("weights")["epoch"] == 1


@pytest.mark.parametrize("flags", [["--opset", "99"], ["--length", "0"]])
def test_numbers_out_of_range_are_a_wrong_command_line(flags):
    with pytest.raises(SystemExit, match="2"):
        main(["export-onnx", "config.py", "model.pt", "model.onnx", *flags])


def test_a_missing_library_comes_with_the_install_command(monkeypatch, capsys):
    monkeypatch.setitem(sys.modules, "onnxruntime", None)
    export(FRAMEWISE, status=1)
    assert "engine_torch[onnx]" in capsys.readouterr().err


ATTENTION = """
get_model = lambda **_: nn.MultiheadAttention(8, 2, batch_first=True)
extern_data = {"data": {"dim": 8}}

def scores(model, x, time):
    padding = torch.arange(x.shape[1]) >= time.dyn_size_ext.raw_tensor[:, None]
    return model(x, x, x, key_padding_mask=padding, need_weights=False)[0]
"""


def test_torchs_attention_is_exported():
    model = export(FRAMEWISE, ATTENTION)
    x = torch.randn(1, 7, 8)
    (result, *_) = session()[0].run(None, {"data": x.numpy(), "data:size1": np.array([7], "int32")})
    np.testing.assert_allclose(result, model(x, x, x)[0].detach(), atol=1e-5)
    assert torch.backends.mha.get_fastpath_enabled()


def test_the_configs_export_stands_in_for_torchs():
    own = """
    def export(module, arguments, **options):
        assert list(arguments[0]) == options["input_names"] == ["data", "data:size1"]
        torch.onnx.export(module, arguments, **options, opset_version=15)
    """
    export(FRAMEWISE, "del extern_data['classes']", own)
    assert onnx.load("model.onnx").opset_import[0].version == 15


def test_an_export_for_another_job_is_passed_over_with_a_warning(capsys):
    export(FRAMEWISE, "def export(*, model, model_filename): raise NotImplementedError")
    assert "`export` is not used" in capsys.readouterr().out
