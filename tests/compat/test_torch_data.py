"""`returnn.torch.data`, for people's own loops and batching functions."""

import copy
import pickle
import types

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from returnn_core import UserError, open_dataset
from returnn_core.kit import Batching, iter_batches


def static(lengths, **options):
    seqs = [{"data": np.full((n, 2), n, "float32"), "classes": np.ones(9 - n, "uint16")} for n in lengths]
    return {"class": "StaticDataset", "data": seqs, **options}


def pipe_over(spec, **options):
    from returnn.datasets import init_dataset
    from returnn.torch.data.returnn_dataset_wrapper import ReturnnDatasetIterDataPipe

    return ReturnnDatasetIterDataPipe(init_dataset(spec), **options)


def by_progress(*, epoch_continuous, **_):
    return 8 + 20 * (epoch_continuous > 0.51)


@given(
    st.lists(st.integers(1, 8), min_size=1, max_size=12),
    st.sampled_from([None, 1, 12, {"data": 10}, by_progress]),
    st.sampled_from([None, -1, 1, 3]),
)
def test_the_pipe_makes_the_engines_batches(lengths, batch_size, max_seqs):
    from returnn.torch.data.pipeline import BatchingIterDataPipe

    batches = BatchingIterDataPipe(pipe_over(static(lengths)), batch_size, max_seqs)
    with open_dataset(static(lengths)) as dataset:
        expected = [b.tags for b in iter_batches(dataset.epoch(1), Batching(batch_size=batch_size, max_seqs=max_seqs))]
    assert [[seq["seq_tag"].item() for seq in batch] for batch in batches] == expected


def test_subclasses_of_the_pipe_get_the_limits_for_a_sequence():
    from returnn.torch.data.pipeline import BatchingIterDataPipe

    pipe = BatchingIterDataPipe([], batch_size=by_progress, max_seqs=-1)
    seq = {"epoch": np.array(1), "complete_frac": np.array(0.75), "seq_idx": np.array(2)}
    assert pipe._max_batch_size is by_progress
    assert pipe._parse_batch_size(pipe._max_batch_size, data_dict=seq).min_value() == 28
    assert pipe._parse_max_seqs(pipe._max_seqs, data_dict=seq) > 10**9


def test_each_pass_is_the_next_epoch_or_the_shared_one():
    from returnn.torch.data.returnn_dataset_wrapper import ReturnnDatasetResetMpSharedEpochCallback

    pipe = pipe_over(static([1, 2, 3], partition_epoch=2))
    figures = ("seq_tag", "seq_idx", "epoch", "num_seqs", "complete_frac")
    assert [[tuple(seq[key].item() for key in figures) for seq in pipe] for _ in range(2)] == [
        [("seq-0", 0, 1, 2, 0.5), ("seq-1", 1, 1, 2, 1)],
        [("seq-2", 0, 2, 1, 1)],
    ]
    dataset = pipe._dataset
    shared = ReturnnDatasetResetMpSharedEpochCallback(dataset, types.SimpleNamespace(value=4))
    duplicate = pickle.loads(pickle.dumps(copy.deepcopy(type(pipe)(dataset, reset_callback=shared))))
    assert [(seq["seq_tag"], seq["epoch"]) for seq in duplicate] == [("seq-2", 4)]


def test_workers_of_a_loader_share_the_sequences():
    from returnn.torch.data.pipeline import BatchingIterDataPipe, create_data_loader_from_batches

    batches = BatchingIterDataPipe(pipe_over(static([1, 2, 3, 4, 5])), batch_size=None, max_seqs=2)
    loader = create_data_loader_from_batches(batches, {"num_workers": 2, "multiprocessing_context": "fork"})
    for epoch in (1, 2):
        assert [(b["data:seq_len"].tolist(), b["epoch"]) for b in loader] == [(n, epoch) for n in ([1, 3], [2, 4], [5])]


def test_a_collated_batch_fills_the_templates():
    from returnn.torch.data import extern_data, pipeline, tensor_utils

    options = {"data": {"dim": 2}, "classes": {"dim": 2, "sparse": True, "available_for_inference": False}}
    templates = extern_data.extern_data_template_from_config_opts(options)
    raw = pipeline.collate_batch(list(pipe_over(static([1, 2]))))
    assert (raw["classes"].dtype, raw["complete_frac"], raw["seq_idx"].tolist()) == (torch.int32, 1, [0, 1])
    filled = extern_data.raw_dict_to_extern_data(raw, extern_data_template=templates, device="cpu")
    assert {key: value.tolist() for key, value in filled.as_raw_tensor_dict().items() if key != "classes"} == {
        "data": [[[1, 1], [0, 0]], [[2, 2], [2, 2]]],
        "data:size0": 2,
        "data:size1": [1, 2],
        "classes:size0": 2,
        "classes:size1": [8, 7],
        "seq_tag": ["seq-0", "seq-1"],
        "seq_tag:size0": 2,
    }
    fewer = filled.as_raw_tensor_dict(include_const_sizes=True, include_scalar_dyn_sizes=False)
    assert list(fewer) == ["data", "data:size1", "data:size2", "classes", "classes:size1", "seq_tag"]
    assert "classes:size0" not in filled.as_raw_tensor_dict(exclude_duplicate_dims=True)
    with pytest.raises(TypeError, match="seq_tag"):
        filled.as_raw_tensor_dict(expected_value_type=torch.Tensor)

    tensor_utils.tensor_dict_torch_to_numpy_(filled)
    assert set(map(type, filled.as_raw_tensor_dict().values())) == {np.ndarray}
    tensor_utils.tensor_dict_numpy_to_torch_(filled)
    assert [key for key, x in filled.as_raw_tensor_dict().items() if not torch.is_tensor(x)] == ["seq_tag"]

    inputs = {"extern_data_template": templates, "device": "cpu", "float_dtype": "float64", "with_eval_targets": False}
    for_search = extern_data.raw_dict_to_extern_data(raw, **inputs)
    assert (for_search["data"].dtype, for_search["classes"].raw_tensor) == ("float64", None)
    with pytest.raises(UserError, match="no key 'data'"):
        extern_data.raw_dict_to_extern_data({}, **inputs)
