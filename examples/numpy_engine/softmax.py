"""Softmax regression on each frame of a toy dataset."""

from typing import Any

import numpy as np

backend = "numpy"
train = {"class": "Task12AXDataset", "num_seqs": 200}
dev = {"class": "Task12AXDataset", "num_seqs": 20, "fixed_random_seed": 1}
extern_data = {"data": {"dim": 9}, "classes": {"dim": 2, "sparse": True}}
batch_size = 500
num_epochs = 6
learning_rate = 0.5
learning_rate_control = "newbob"
momentum = 0.9
model = "models/epoch"
learning_rate_file = "learning_rates"


def get_model(*, rng: np.random.Generator, **_: Any) -> dict[str, Any]:
    return {"weight": rng.normal(0, 0.1, (9, 2))}


def train_step(*, model: dict[str, Any], batch: Any, **_: Any) -> tuple[float, int, dict[str, Any]]:
    is_real = np.arange(batch.data["data"].shape[1]) < batch.lengths["data"][:, None]
    frames = batch.data["data"][is_real]
    targets = np.eye(2)[batch.data["classes"][is_real]]
    probabilities = np.exp(frames @ model["weight"])
    probabilities /= probabilities.sum(axis=1, keepdims=True)
    loss = -(targets * np.log(probabilities)).sum()
    return loss, len(frames), {"weight": frames.T @ (probabilities - targets) / len(frames)}
