import numpy as np
import pytest

from returnn_core import Seq, Stream, UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_datasets_toy import GeneratedDataset

DUMMY = {"class": "DummyDataset", "input_dim": 2, "output_dim": 3, "num_seqs": 7}
LENGTHS = DUMMY | {"class": "DummyDatasetMultipleSequenceLength"}
KEYS = {
    "class": "DummyDatasetMultipleDataKeys",
    "num_seqs": 7,
    "data_keys": ["extra", "data"],
    "output_dim": {"data": (2, 2), "extra": (5, 1)},
    "seq_len": {"data": 1, "extra": 3},
}
BASES = {"class": "TaskNumberBaseConvertDataset", "num_seqs": 7}


def arrays(spec):
    with open_dataset(spec) as dataset:
        return [seq.data for seq in dataset.epoch(1)]


@pytest.mark.parametrize("spec", [DUMMY, LENGTHS, KEYS, BASES], ids=lambda spec: spec["class"])
def test_the_contract(spec):
    check_dataset(spec)


def test_the_counter_runs_through_the_keys():
    data = arrays(DUMMY)[1]
    np.testing.assert_allclose(data["data"], [[-0.4, -0.3], [-0.2, -0.1]], rtol=1e-6)
    assert data["classes"].tolist() == [2, 0]


def test_every_key_is_delivered_in_32_bits():
    data = arrays(KEYS)[3]
    assert data["extra"].tolist() == [3, 4, 0]
    np.testing.assert_allclose(data["data"], [[0.1, 0.2]], rtol=1e-6)
    assert (data["extra"].dtype, data["data"].dtype) == ("int32", "float32")
    data = arrays(LENGTHS)[0]
    assert (data["data"].shape, data["classes"].shape) == ((10, 2), (20,))
    assert (data["classes"].dtype, data["data"].dtype) == ("int32", "float32")


def test_a_window_puts_the_neighbours_beside_each_frame():
    [data] = arrays(DUMMY | {"input_dim": 1, "num_seqs": 1, "window": 2})
    np.testing.assert_allclose(data["data"], [[0, -0.5, -0.4], [-0.5, -0.4, 0]], rtol=1e-6)
    check_dataset({"class": "Task12AXDataset", "num_seqs": 6, "window": 3})


def test_digits_are_those_that_returnn_draws():
    assert [data["data"].tolist() for data in arrays(BASES)[:2]] == [[2, 7, 0, 4, 1, 4], [4, 1, 3, 7, 4, 4]]


@pytest.mark.parametrize(("source", "target", "longest"), [(2, 36, 1), (36, 2, 30), (10, 7, 4)])
def test_both_keys_are_the_same_number(source, target, longest):
    spec = BASES | {"input_base": source, "output_base": target, "max_input_seq_len": longest, "num_seqs": 20}
    with open_dataset(spec) as dataset:
        for seq in dataset.epoch(1):
            given, converted = ("".join(dataset.streams[key].labels[i] for i in seq.data[key]) for key in seq.data)
            assert converted == np.base_repr(int(given, source), target).lower()


def test_a_subclass_needs_only_streams_and_generate():
    class Noise(GeneratedDataset):
        def __init__(self, options, num_seqs):
            super().__init__(options, {"data": Stream("float64")}, num_seqs)

        def generate(self, index, random):
            return Seq(f"seq-{index}", {"data": random.normal(size=3)})

    expected = np.random.RandomState([1, 2]).normal(size=3)
    assert arrays({"class": Noise, "num_seqs": 3})[2]["data"].tolist() == expected.tolist()


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (DUMMY | {"input_dim": 0}, "input_dim is 0"),
        (DUMMY | {"input_max_value": 0}, "input_max_value is 0"),
        (DUMMY | {"input_scale": "1"}, "input_scale is '1'"),
        (LENGTHS | {"seq_len": {"data": 1}}, r"seq_len\['classes'\] is None"),
        (KEYS | {"data_keys": ["other"]}, "does not describe the key 'other'"),
        (KEYS | {"output_dim": {"data": (2, 3), "extra": (5, 1)}}, r"has \(2, 3\) for 'data'"),
        (BASES | {"output_base": 37}, "from 2 to 36"),
        (BASES | {"min_input_seq_len": 9}, "max_input_seq_len is 8"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        open_dataset(spec)
