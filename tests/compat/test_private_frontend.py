"""The private helpers, backend classes and rarely used members that real rf models reach for."""

import copy
import gc
import weakref

import numpy as np
import pytest
import torch

from returnn_core import Dim, Tensor, UserError, single_step_dim
from returnn_core.kit import run_context_ctx
from returnn_core_engine_torch import RunContext


@pytest.fixture
def rf():
    import returnn.frontend

    return returnn.frontend


def sequences():
    batch = Dim(2, kind=Dim.Types.Batch)
    time = Dim(Tensor("sizes", [batch], "int32", raw_tensor=torch.tensor([4, 1], dtype=torch.int32)))
    features = Dim(3)
    raw = torch.arange(24.0).view(2, 3, 4)
    return Tensor("x", [batch, features, time], "float32", feature_dim=features, raw_tensor=raw)


def test_backends_wrap_raw_values(rf):
    from returnn.torch.frontend import TorchBackend

    raw = torch.ones(1, 2, dtype=torch.int64)
    dims = [TorchBackend.get_new_dim_raw(raw, axis, name="new") for axis in (0, 1)]
    labels = TorchBackend.convert_to_tensor(raw, dims=dims, dtype="int64", sparse_dim=Dim(5), name="hyps")
    assert (labels.raw_tensor is raw, labels.batch_shape, labels.dim, labels.name) == (True, (1, 2), 5, "hyps")
    words = rf._numpy_backend.NumpyBackend.convert_to_tensor(np.array([["a", "bc"]]), dims=dims, dtype="string")
    assert (words.dtype, words.raw_tensor.tolist()) == ("string", [["a", "bc"]])
    assert [x._raw_backend.name for x in (labels, words, rf.zeros(dims))] == ["torch", "numpy", "torch"]
    assert isinstance(rf._backend.global_backend, rf._backend.get_backend_by_raw_tensor_type(torch.nn.Parameter))
    assert (isinstance(1.5, rf.types.RawTensorTypes), isinstance(labels, rf.RawTensorTypes)) == (True, False)
    with pytest.raises(TypeError, match="no type of raw tensor"):
        rf._backend.get_backend_by_raw_tensor_type(int)


def test_initial_values_are_copied_into_a_parameter(rf):
    weight = rf.Linear(Dim(1), Dim(2)).weight
    storage = weight.raw_tensor
    transposed = Tensor("t", weight.dims[::-1], "float32", raw_tensor=torch.tensor([[5.0], [6.0]]))
    for value, expected in ((np.array([[1, 2]]), [1, 2]), (torch.tensor([[3, 4]]), [3, 4]), (transposed, [5, 6])):
        weight._raw_backend.set_parameter_initial_value(weight, value)
        assert (storage.tolist(), storage.requires_grad) == ([expected], True)


def test_members_of_tensors_and_dims(rf):
    x = sequences()
    batch, features, time = x.dims
    assert (x.get_dyn_size_tags(), x.get_dim(2), x.copy_template().get_dim(2)) == ([time], 4, 4)
    assert x.copy_with_feature_last().dims == x.copy_swap_axes(1, -1).dims == (batch, time, features)
    assert torch.equal(x.copy_swap_axes(0, 1).raw_tensor, x.raw_tensor.transpose(0, 1))
    assert (time.get_dyn_size_ext_for_device("meta").device, time.get_dyn_size_ext_for_device(None).device) == (
        "meta",
        "cpu",
    )
    other = Dim(None)
    other.copy_from(time)
    assert (other.dyn_size.tolist(), other == time) == ([4, 1], False)
    assert (time.can_be_used_as_dim(), single_step_dim.can_be_used_as_dim()) == (True, False)


def test_there_is_no_control_flow_context(rf):
    from returnn.tensor import ControlFlowContext

    with rf.control_flow_ctx(None):
        assert (rf.get_current_control_flow_ctx(), sequences().control_flow_ctx) == (None, None)
    with pytest.raises(UserError, match="TensorFlow"):
        ControlFlowContext(kind="loop", identifier="decoder")


def test_private_helpers_of_attention(rf):
    from returnn.frontend.attention import _apply_rope, _att_dropout_broadcast_default, _rel_pos_enc_shift
    from returnn.torch.util.rope import apply_rope

    queries, positions, keys = Dim(2), Dim(5), Dim(4)
    x = rf.convert_to_tensor(torch.arange(10).view(2, 5), dims=[queries, positions])
    for shift in (_rel_pos_enc_shift, rf.RelPosSelfAttention._rel_shift):
        assert shift(x, queries, positions, keys).copy_compatible_to_dims_raw([queries, keys]).tolist() == [
            [1, 2, 3, 4],
            [5, 6, 7, 8],
        ]
    values, encoding = torch.tensor([1.0, 2, 3, 4]), torch.tensor([1.0, 0, 0, 1])
    rotated = _apply_rope(*(rf.convert_to_tensor(raw, dims=[keys]) for raw in (values, encoding)), keys)
    assert rotated.raw_tensor.tolist() == apply_rope(values[None], encoding)[0].tolist() == [-2, 1, 3, 4]
    assert _att_dropout_broadcast_default() is True


def test_a_subclass_reads_or_assigns_the_dims_of_the_subsampling(rf):
    front = rf.encoder.conformer.ConformerConvSubsample(
        Dim(10), out_dims=[Dim(3)], filter_sizes=[(3, 3)], pool_sizes=[(1, 2)]
    )
    assert (front._dummy_in_dim.dimension, front._final_second_spatial_dim.dimension) == (1, 5)
    front._dummy_in_dim = Dim(2)
    assert copy.deepcopy(front)._dummy_in_dim.dimension == 2


def test_a_patch_of_a_submodule_reaches_its_classes(rf, monkeypatch):
    import returnn_core_frontend.encoder.conformer as own

    monkeypatch.setattr(rf.encoder.conformer, "make_ff", print)
    assert own.make_ff is print


def test_the_cache_drops_the_oldest_value_and_those_of_earlier_batches(rf):
    from returnn.frontend._cache import Cache

    cache = Cache(2)
    _, features, time = sequences().dims
    with run_context_ctx(RunContext()):
        cache.set("oldest", 0)
        cache.set((features, 1), "static")
        cache.set((time, 1), "dynamic")
        assert [cache.get(key) for key in ("oldest", (features, 1), (time, 1))] == [None, "static", "dynamic"]
    with run_context_ctx(RunContext()):
        assert [cache.get(key, "gone") for key in ((features, 1), (time, 1))] == ["static", "gone"]


def test_garbage_collect_frees_tensors_in_cycles():
    from returnn.torch.util.diagnose_gpu import garbage_collect

    tensor = torch.zeros(1)
    tensor.itself = tensor
    alive = weakref.ref(tensor)
    gc.disable()
    try:
        del tensor
        assert alive() is not None
        garbage_collect()
    finally:
        gc.enable()
    assert alive() is None


def test_axes_are_found_by_a_part_of_their_name_or_by_their_size(rf):
    features = Dim(6, name="features")
    attention = rf.CausalSelfAttention(
        features, features, key_dim_total=features, value_dim_total=features, num_heads=2
    )
    keys = attention.default_initial_state(batch_dims=[Dim(5)]).k_accum
    assert keys.get_axis_from_description("stag:self_att_expand_dim_init") == 1
    assert keys.get_axes_from_description("stag:FEAT") == [3]
    assert keys.get_axis_from_description("dim:2") == 2
    assert keys.get_axis_from_description(-1, True) == 3
    for description, count in ("stag:heads", 2), ("dim:7", 0):
        with pytest.raises(UserError, match=f"fits {count} axes"):
            keys.get_axis_from_description(description)


def test_a_tensor_dict_is_filled_from_its_raw_form():
    from returnn.tensor import TensorDict

    filled = TensorDict({"x": sequences()})
    raw = filled.as_raw_tensor_dict()
    filled.reset_content()
    filled.assign_from_raw_tensor_dict_({**raw, "x:size2": torch.tensor([2, 4])})
    assert filled["x"].placeholder is raw["x"]
    assert filled["x"].dims[2].get_mask().raw_tensor.sum(dim=1).tolist() == [2, 4]
    filled["x"].placeholder = None
    assert filled["x"].raw_tensor is None
    assert Dim(3, name="beam").short_repr() == "Dim(beam:3)"
