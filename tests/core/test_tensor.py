import subprocess
import sys

import numpy as np
import pytest
import torch

from returnn_core import Config, Dim, Tensor, TensorDict, UserError, Vocabulary, batch_dim
from returnn_core.kit import global_config_ctx

LIBRARIES = pytest.mark.parametrize("array", [np.array, torch.tensor])
A, B = Dim(2, name="a"), Dim(3, name="b")


def tensor(raw, *dims, **options):
    return Tensor("x", dims, "int64", raw_tensor=raw, **options)


@LIBRARIES
def test_operators_match_axes_by_dim(array):
    x, y = tensor(array([[1, 2, 3], [4, 5, 6]]), A, B), tensor(array([[10, 40], [20, 50], [30, 60]]), B, A)
    a, b = tensor(array([1, 2]), A), tensor(np.array([0, 10, 20]), B)

    def values(result):
        return result.copy_transpose([A, B]).raw_tensor.tolist()

    assert values(y - x) == values(9 * x) == values(np.int64(9) * x) == [[9, 18, 27], [36, 45, 54]]
    assert values(a + b) == values(b + a) == [[1, 11, 21], [2, 12, 22]]
    assert values(~(x == a) & (x < 6)) == [[False, True, True], [True, True, False]]
    assert ((x > 1).dtype, (x // 2).dtype) == ("bool", "int64")


@LIBRARIES
def test_copy_masked_uses_sizes_over_several_axes(array):
    time = Dim(tensor(array([[1, 0, 2], [2, 1, 0]]), A, B))
    masked = tensor(array(np.ones((2, 3, 2), int)), time, B, A).copy_masked(0)
    assert masked.raw_tensor.sum(0).tolist() == [[1, 2], [0, 1], [2, 0]]


def test_of_a_repeated_dim_the_higher_priority_is_found():
    assert tensor(np.eye(2), A, A.copy(match_priority=1)).get_axis_from_description(A) == 1
    with pytest.raises(UserError, match="twice"):
        tensor(np.eye(2), A, A).get_axis_from_description(A)


def test_a_mismatch_of_dims_shows_both_sides():
    with pytest.raises(UserError, match=r"\[Dim\(a:2\)\] do not fit \[Dim\(b:3\)\]"):
        tensor(np.zeros(2), A).copy_transpose([B])
    with pytest.raises(UserError, match=r"Dim\(b:3\).*shape \(2,\)"):
        tensor(np.zeros(2), B)


@pytest.mark.parametrize(
    ("options", "batch_shape", "dtype", "feature_axis"),
    [
        ({"dim": 4}, (None, None, 4), "float32", 2),
        ({"dim": 4, "sparse": True}, (None, None), "int32", None),
        ({"dim": 4, "time_dim_axis": None}, (None, 4), "float32", 1),
        ({"shape": (4, None), "batch_dim_axis": None}, (4, None), "float32", 0),
        ({"shape": (), "dtype": "string"}, (None,), "string", None),
        ({"dim_tags": [batch_dim, A, B]}, (None, 2, 3), "float32", 2),
        ({"dims": [batch_dim, A, B], "dtype": "int8"}, (None, 2, 3), "int8", None),
    ],
)
def test_templates_follow_the_rules_of_extern_data(options, batch_shape, dtype, feature_axis):
    templates = TensorDict()
    templates.update({"data": options}, auto_convert=True)
    template = templates.copy_template()["data"]
    assert (template.batch_shape, template.dtype, template.feature_dim_axis) == (batch_shape, dtype, feature_axis)


def test_the_truth_value_is_an_error_from_version_22():
    x = tensor(np.zeros(2), A)
    assert x
    with global_config_ctx(Config({"behavior_version": 22})), pytest.raises(UserError, match="no truth value"):
        bool(x)


def test_it_works_without_torch():
    code = "import sys, returnn_core as r; assert (r.Dim(3).get_size_tensor() + 1).raw_tensor == 4"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)


@pytest.mark.parametrize(("options", "shape"), [({}, (None, None)), ({"time_dim_axis": None}, (None,))])
def test_without_a_feature_axis_a_template_needs_no_size(options, shape):
    template = Tensor("raw", dtype="string", feature_dim_axis=None, **options)
    assert (template.batch_shape, template.dims[0], template.sparse) == (shape, batch_dim, False)


@pytest.mark.parametrize("options", [{"dims": [batch_dim, Dim(None)], "dtype": "int32"}, {"shape": (None,)}, {}])
def test_a_vocabulary_makes_a_tensor_sparse(options):
    vocab = Vocabulary.create_vocab_from_labels(["a", "b", "c"])
    labels = Tensor("labels", vocab=vocab, **options)
    assert (labels.batch_shape, labels.dtype, labels.dim, labels.vocab) == ((None, None), "int32", 3, vocab)


def test_static_dims_from_the_same_options_are_equal():
    first, second, renamed = (Tensor(name, shape=(None, 3, 3)) for name in ("x", "x", "y"))
    assert first.dims[2:] == second.dims[2:]
    assert {first.feature_dim} == {second.feature_dim}
    assert first.dims[1] != second.dims[1]
    assert first.dims[2] != second.dims[3]
    assert first.feature_dim not in (renamed.feature_dim, Tensor("x", dim=4).feature_dim)


def test_equal_sparse_dims_keep_their_own_vocabularies():
    vocabs = [Vocabulary.create_vocab_from_labels(list(labels)) for labels in ("ab", "cd")] + [None]
    tensors = [Tensor("x", dim=2, sparse=True, vocab=vocab) for vocab in vocabs]
    assert len({tensor.sparse_dim for tensor in tensors}) == 1
    assert [tensor.vocab for tensor in tensors] == vocabs
