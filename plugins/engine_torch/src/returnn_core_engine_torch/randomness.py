"""RETURNN's seeds, and the state of the global generators for exact resuming."""

import hashlib
import random
from collections.abc import Mapping
from typing import Any

import numpy as np
import torch


def model_seed(random_seed: int, epoch: int, step: int) -> int:
    return (193939 * epoch + 19937 * step + 27644437 * random_seed + 479001599) % 2**31


def epoch_seed(*parts: int) -> int:
    """From the epoch, the global step, `random_seed` and, in a distributed run, the rank."""
    digest = hashlib.sha256(b"".join((part % 2**64).to_bytes(8) for part in parts)).digest()
    return int.from_bytes(digest[:4])


def random_state(device: torch.device) -> dict[str, Any]:
    """In built-in types and tensors, so that it loads with `weights_only`."""
    numpy_state: Any = np.random.get_state(legacy=False)
    numpy_state["state"] = {key: np.asarray(value).tolist() for key, value in numpy_state["state"].items()}
    state = {"python": random.getstate(), "numpy": numpy_state, "cpu": torch.get_rng_state()}
    if device.type != "cpu":
        state[device.type] = torch.get_device_module(device).get_rng_state(device)
    return state


def set_random_state(state: Mapping[str, Any], device: torch.device) -> None:
    random.setstate(state["python"])
    np.random.set_state(state["numpy"])
    torch.set_rng_state(state["cpu"])
    if device.type != "cpu" and device.type in state:
        torch.get_device_module(device).set_rng_state(state[device.type], device)
