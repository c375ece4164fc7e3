import subprocess
import sys
from collections import namedtuple

import numpy as np
import pytest
import torch
from torch.utils.data import Dataset, IterableDataset, Subset, TensorDataset

import returnn_core
from returnn_core import Stream, UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_engine_torch import DataLoader, get_run_ctx

Pair = namedtuple("Pair", ["audio", "label"])


class Items(Dataset):
    def __init__(self, items):
        self.items = items

    def __len__(self):
        return len(self.items)

    def __getitem__(self, index):
        return self.items[index]


class Endless(IterableDataset):
    def __iter__(self):
        return iter(int, 1)


@pytest.mark.parametrize(
    ("item", "expected"),
    [
        (torch.ones(2, 1, dtype=torch.bfloat16), {"data": [[1], [1]]}),
        ([1, 2], {"data": [1, 2]}),
        ((torch.ones(2, requires_grad=True), 3, "a"), {"data": [1, 1], "classes": 3, "data2": "a"}),
        ([np.ones(1), torch.tensor([4, 5])], {"data": [1], "classes": [4, 5]}),
        (Pair([0.5], 1), {"audio": [0.5], "label": 1}),
        ({"x": torch.zeros(1), "text": "b"}, {"x": [0], "text": "b"}),
    ],
)
def test_items_become_sequences(item, expected):
    seqs = list(open_dataset(Items([item, item])).epoch(1))
    assert [seq.tag for seq in seqs] == ["seq-0", "seq-1"]
    assert {key: array.tolist() for key, array in seqs[1].data.items()} == expected


def test_it_is_a_dataset_like_any_other():
    items = [{"seq_tag": f"t{n}", "data": torch.ones(9 - n, 2), "classes": n} for n in range(8)]
    dataset = open_dataset({"class": Items, "items": items, "seq_ordering": "sorted"})
    assert dataset.streams == {"data": Stream("float32", (2,)), "classes": Stream("int64", sparse=True, has_time=False)}
    assert [seq.tag for seq in dataset.epoch(1)] == [f"t{n}" for n in reversed(range(8))]
    check_dataset({"class": Items(items)})
    check_dataset({"class": Subset(TensorDataset(torch.rand(9, 4), torch.arange(9)), range(7))})


def test_draws_from_global_generators_are_seeded_for_each_sequence():
    class Cropped(Dataset):
        def __len__(self):
            return 12

        def __getitem__(self, index):
            return torch.rand(int(torch.randint(1, 9, ())))

    def lists(batches):
        return [batch.data["data"].tolist() for batch in batches]

    with DataLoader(Cropped(), batch_size=16) as loader:
        generator = torch.get_rng_state()
        whole = lists(loader)
        next(iter(loader))
        loader.load_state_dict(loader.state_dict())
        assert lists(loader) == whole[1:]
        loader.set_epoch(2)
        assert lists(loader) != whole
        assert torch.equal(torch.get_rng_state(), generator)


def test_a_config_trains_on_it():
    def train_step(*, model, extern_data, **_):
        logits, labels = model(extern_data["data"].raw_tensor), extern_data["classes"].raw_tensor
        get_run_ctx().mark_as_loss(torch.nn.functional.cross_entropy(logits, labels, reduction="none"), "ce")

    features = torch.randn(40, 3, generator=torch.Generator().manual_seed(1))
    config = {
        "backend": "torch",
        "device": "cpu",
        "train": TensorDataset(features, features.argmax(1)),
        "extern_data": {"data": {"shape": (3,)}, "classes": {"shape": (), "dim": 3, "sparse": True, "dtype": "int64"}},
        "get_model": lambda **_: torch.nn.Linear(3, 3),
        "train_step": train_step,
        "optimizer": {"class": "adam"},
    }
    result = returnn_core.run(config, batch_size=30, num_epochs=3, learning_rate=0.1, model="epoch")
    assert result.scores[3]["train_loss_ce"] < result.scores[1]["train_loss_ce"] / 1.5


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        (Endless(), "Endless is not a map-style"),
        (Items([]), "has no items"),
        (Items([{"a": 1}, {"b": 1}]), r"Item 1 of Items has the keys \['b'\]"),
        (Items([{"a": None}]), "Item 0 of Items has None under 'a'"),
        ({"class": Items, "itens": []}, "Did you mean 'items'"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(UserError, match=message):
        list(open_dataset(spec).epoch(1))


def test_other_datasets_open_without_torch():
    code = "import sys, returnn_core; returnn_core.open_dataset({'class': 'Task12AXDataset', 'num_seqs': 2})"
    subprocess.run([sys.executable, "-c", f"{code}; assert 'torch' not in sys.modules"], check=True)
