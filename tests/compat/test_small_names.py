"""Small functions and classes that set-ups import by name, and that other tests reach only through their callers."""

import importlib
import io
import sys

import numpy as np
import pytest
import torch
import torch.nn.functional as functional

from returnn_core import Config, Dim, Tensor, UserError
from returnn_core.kit import global_config_ctx

VALUES = torch.tensor([-torch.inf, -2.0, 0.5, 3.0, torch.inf])


@pytest.fixture
def rf():
    return importlib.import_module("returnn.frontend")


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("neg", torch.neg),
        ("expm1", torch.expm1),
        ("reciprocal", torch.reciprocal),
        ("selu", torch.selu),
        ("is_infinite", torch.isinf),
        ("is_neg_infinite", torch.isneginf),
        ("ones_like", torch.ones_like),
    ],
)
def test_functions_of_one_tensor(rf, name, expected):
    result = getattr(rf, name)(rf.convert_to_tensor(VALUES, dims=[Dim(5)]))
    torch.testing.assert_close(result.raw_tensor, expected(VALUES))


def test_functions_of_two_tensors(rf):
    numbers = rf.range_over_dim(Dim(5))
    assert rf.ceil_divide(numbers, 2).raw_tensor.tolist() == [0, 1, 1, 2, 2]
    assert rf.squared_difference(numbers, 3).raw_tensor.tolist() == [9, 4, 1, 0, 1]


def test_defaults_are_those_of_new_tensors(rf):
    dim = Dim(2)
    assert rf.is_executing_eagerly()
    assert rf.get_default_array_index_dtype() == rf.range_over_dim(dim).dtype
    assert rf.get_default_int_dtype() == rf.constant(1, dims=[dim]).dtype
    with rf.set_default_float_dtype_ctx("float64"), rf.set_default_device_ctx("meta"):
        zeros = rf.zeros([dim])
        assert (rf.get_default_float_dtype(), rf.get_default_device()) == (zeros.dtype, zeros.device)
        assert (zeros.dtype, zeros.device) == ("float64", "meta")
    assert rf.get_default_float_dtype() == "float32"


@pytest.mark.parametrize("flag", [True, False])
def test_the_config_decides_whether_dropout_broadcasts(rf, flag):
    with global_config_ctx(Config({"rf_dropout_broadcast": flag})):
        assert rf.dropout_broadcast_default() is flag


def test_a_dim_gets_a_priority_only_beside_its_equal(rf):
    dim = Dim(2)
    assert rf.dim_match_priority_when_needed(dim, Dim(2)) is dim
    assert rf.dim_match_priority_when_needed(dim, dim).match_priority == 1


def test_a_gradient_is_asked_for_an_input(rf):
    x = rf.constant(3.0, dims=[])
    rf.set_requires_gradient(x)
    assert rf.gradient(x * x, x).raw_tensor.item() == 6


def test_convolution_and_pooling_over_three_axes(rf):
    batch, channels, space = Dim(2), Dim(2), [Dim(4), Dim(4), Dim(2)]
    x = rf.random_normal([batch, channels, *space], feature_dim=channels)
    layer = rf.Conv3d(channels, Dim(3), filter_size=2, padding="valid")
    result, dims = layer(x, in_spatial_dims=space)
    expected = functional.conv3d(x.raw_tensor, layer.filter.raw_tensor, layer.bias.raw_tensor)
    torch.testing.assert_close(result.copy_compatible_to_dims_raw([batch, layer.out_dim, *dims]), expected)
    result, dims = rf.max_pool(x, pool_size=2, in_spatial_dims=space)
    expected = functional.max_pool3d(x.raw_tensor, 2)
    torch.testing.assert_close(result.copy_compatible_to_dims_raw([batch, channels, *dims]), expected)


def test_learned_relative_positions_are_clipped(rf):
    features, time = Dim(2), Dim(3)
    layer = rf.LearnedRelativePositionalEncoding(features, clipping=1)
    result, distances = layer(query_spatial_dim=time, key_value_spatial_dim=time)
    expected = layer.pos_emb.raw_tensor[[0, 0, 1, 2, 2]]
    torch.testing.assert_close(result.copy_compatible_to_dims_raw([distances, features]), expected)


@pytest.mark.parametrize(("name", "options"), [("IEncoder", {}), ("ISeqFramewiseEncoder", {"spatial_dim": Dim(1)})])
def test_an_encoder_interface_asks_for_a_call(rf, name, options):
    encoder = type("Mine", (getattr(rf.encoder.base, name),), {})()
    with pytest.raises(NotImplementedError, match="Mine defines no __call__"):
        encoder(rf.zeros([]), **options)


def test_packing_has_returnns_module_for_job_hashes(rf):
    assert {rf.pack.__module__, rf.is_packed.__module__} == {"returnn.frontend._packed_backend"}


def test_one_template_is_filled_and_converted_with_its_sizes():
    from returnn.tensor.utils import tensor_fill_random_numpy_
    from returnn.torch.data.tensor_utils import tensor_numpy_to_torch_, tensor_torch_to_numpy_

    time = Dim(None)
    x = Tensor("x", [Dim(9, kind=Dim.Types.Batch), time], "int32")
    assert tensor_fill_random_numpy_(x, min_val=3, max_val=4)
    assert not tensor_fill_random_numpy_(x)
    assert set(x.raw_tensor.flat) == {3, 4}
    tensor_numpy_to_torch_(x)
    assert {type(x._raw_tensor), type(time.dyn_size)} == {torch.Tensor}
    tensor_torch_to_numpy_(x)
    assert {type(x._raw_tensor), type(time.dyn_size)} == {np.ndarray}


def test_create_tensor_widens_unsigned_numbers_and_keeps_text():
    from returnn.torch.data.pipeline import create_tensor

    widened = create_tensor(np.array([2**32 - 1], np.uint32))
    assert (widened.dtype, widened.tolist()) == (torch.int64, [2**32 - 1])
    assert isinstance(create_tensor(np.array(["a"])), np.ndarray)


def test_the_default_callback_counts_epochs():
    from returnn.datasets import init_dataset
    from returnn.torch.data.returnn_dataset_wrapper import ReturnnDatasetResetDefaultEpochCounterCallback

    dataset = init_dataset({"class": "Task12AXDataset", "num_seqs": 2})
    begin = ReturnnDatasetResetDefaultEpochCounterCallback(dataset, epoch0=3)
    begin()
    begin()
    assert dataset.epoch == 5


def test_a_progress_bar_is_drawn_on_terminals_only():
    from returnn.util.basic import progress_bar

    file, terminal = io.StringIO(), io.StringIO()
    terminal.isatty = lambda: True
    for stream in file, terminal:
        progress_bar(0.25, prefix="reading", file=stream)
    assert file.getvalue() == ""
    assert terminal.getvalue().startswith("\rreading [|")
    assert "25.00%" in terminal.getvalue()


def test_keywords_for_forward_compatibility_need_a_catch_all():
    from returnn.util.basic import get_fwd_compat_kwargs

    with pytest.raises(TypeError, match="unexpected keyword"):
        (lambda: None)(**get_fwd_compat_kwargs())


def test_setup_all_installs_the_hook_that_shows_variables(monkeypatch):
    from returnn.util import better_exchook

    monkeypatch.setattr(sys, "excepthook", sys.__excepthook__)
    better_exchook.setup_all()
    assert sys.excepthook is better_exchook.better_exchook


def test_features_are_extracted_under_returnns_name():
    from returnn.datasets.util.feature_extraction import ExtractAudioFeatures

    extractor = ExtractAudioFeatures(features="raw", peak_normalization=True)
    assert extractor.get_audio_features(np.array([0.25, -0.5]), 16000).tolist() == [[0.5], [-1]]


def test_the_arrow_files_of_a_saved_dataset_are_listed(tmp_path):
    datasets = pytest.importorskip("datasets")
    from returnn.datasets.huggingface import get_arrow_shard_files_from_hf_dataset_dir

    datasets.Dataset.from_dict({"id": [1, 2]}).save_to_disk(tmp_path / "saved", num_shards=2)
    expected = [str(tmp_path / "saved" / f"data-0000{shard}-of-00002.arrow") for shard in (0, 1)]
    assert get_arrow_shard_files_from_hf_dataset_dir(tmp_path / "saved") == expected
    with pytest.raises(UserError, match="absent"):
        get_arrow_shard_files_from_hf_dataset_dir(tmp_path / "absent")
