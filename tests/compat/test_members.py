"""Members that our classes have only under the alias."""

from pathlib import Path

import numpy as np
import pytest
import torch

from returnn_core import Dim, UserError


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_a_tensor_is_made_compatible_to_another(array):
    from returnn.tensor import Tensor

    a, b = Dim(2, name="a"), Dim(3, name="b")
    x = Tensor("x", [a], "int64", raw_tensor=array([1, 2]))
    template = Tensor("t", [b, a], "int64", feature_dim=b)
    assert x.copy_compatible_to(template).raw_tensor.tolist() == [[1, 2]]
    whole = x.copy_compatible_to(template, unbroadcast=True)
    assert (whole.dims, whole.feature_dim, whole.raw_tensor.tolist()) == ((b, a), b, [[1, 2]] * 3)
    assert x.copy_compatible_to(template, unbroadcast=True, except_axis=0).raw_tensor.shape == (1, 2)
    with pytest.raises(ValueError, match="add_dims"):
        x.copy_compatible_to(template, add_dims=False)
    with pytest.raises(UserError, match="check_dtype"):
        x.copy_compatible_to(template.copy_template(dtype="float32"))


def test_a_config_tells_text_from_objects():
    from returnn.config import Config

    Path("a.config").write_text("sizes 1,2\nname x\n")
    config = Config()
    config.load_file("a.config")
    config.set("name", "y")
    assert config.dict == {"sizes": ["1", "2"]}
    assert [config.is_typed(key) for key in ("sizes", "name", "absent")] == [False, True, False]


def test_resetting_a_tensor_dict_leaves_templates():
    from returnn.tensor import Tensor, TensorDict

    batch = Dim(2, name="batch")
    time = Dim(Tensor("sizes", [batch], "int64", raw_tensor=torch.tensor([3, 1])))
    tensors = TensorDict({"x": Tensor("x", [batch, time], "int64", raw_tensor=torch.zeros(2, 3, dtype=torch.int64))})
    assert tensors["x"].num_elements().raw_tensor == 4
    tensors.reset_content()
    assert (tensors["x"].raw_tensor, tensors["x"].dtype) == (None, "int64")
    assert (time.dyn_size, time.dyn_size_ext.dims) == (None, (batch,))


def test_dims_sort_by_name():
    import returnn.tensor

    dims = [returnn.tensor.Dim(size, name=name) for size, name in enumerate("bca")]
    assert [dim.name for dim in sorted(dims)] == ["a", "b", "c"]


@pytest.mark.parametrize(
    ("labels", "ids", "text"),
    [
        ([chr(byte) for byte in range(256)], [0xC3, 0xBC, 32, 97], "ü a"),
        (["a", "b", " "], [0, 2, 1, 1], "a bb"),
        (["a", "bb"], [0, 1], "a bb"),
        (["<blank>", "a", "<blank>"], [1, 2], "a <blank>"),
    ],
)
def test_the_labels_decide_how_a_vocabulary_joins_and_splits(labels, ids, text):
    from returnn.datasets.util.vocabulary import Vocabulary

    vocabulary = Vocabulary.create_vocab_from_labels(labels)
    assert (vocabulary.get_seq_labels(ids), vocabulary.get_seq(text)) == (text, ids)
    assert (vocabulary.labels, vocabulary.num_labels) == (labels, len(labels))


def test_characters_without_a_space_label_may_be_written_apart():
    from returnn.datasets.util.vocabulary import Vocabulary

    vocabulary = Vocabulary.create_vocab_from_labels(["a", "b"])
    assert vocabulary.get_seq("b a") == vocabulary.get_seq("ba") == [1, 0]
    assert vocabulary.get_seq_labels([1, 0]) == "ba"
