"""Starting torch's default process group."""

import os
import time
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import PrefixStore, rendezvous  # type: ignore[attr-defined]

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.distributed.launch import Launch

_POLL_SECONDS = 0.02


def connect(launch: Launch, device: torch.device, backend: str | None, timeout: timedelta) -> None:
    if not dist.is_available() or not dist.is_gloo_available():
        raise UserError("torch_distributed needs a build of torch that has torch.distributed with gloo. Install one.")
    if dist.is_initialized():  # By the config's own code.
        return
    backend = _backend(backend, device)
    missing = [name for name in ("MASTER_ADDR", "MASTER_PORT") if not os.environ.get(name)]
    if missing:
        raise UserError(f"torch_distributed needs the variable {missing[0]}. Start the run with torchrun.")
    log.info("Rank %d of %d, on %s, joins the others through %s.", launch.rank, launch.size, device, backend)
    try:
        store, _, _ = next(rendezvous("env://", timeout=timeout))
        store = PrefixStore(_name_of_attempt(store, launch, timeout), store)
    except (dist.DistError, TimeoutError) as error:
        raise UserError(
            f"Rank {launch.rank} cannot join the others at {os.environ['MASTER_ADDR']}:{os.environ['MASTER_PORT']}: "
            f"{error} Look into their logs for an error at the start, and check that the address can be reached."
        ) from None
    with explaining_gloo(launch.rank):
        dist.init_process_group(backend, store=store, rank=launch.rank, world_size=launch.size, timeout=timeout)


@contextmanager
def explaining_gloo(rank: int) -> Iterator[None]:
    """gloo offers the address of the host name, or loopback, which other machines may be unable to reach."""
    try:
        yield
    except RuntimeError as error:
        raise UserError(
            f"Rank {rank} has found the others, but cannot connect to them: {error} Every backend needs gloo too. "
            "Set GLOO_SOCKET_IFNAME to the network interface that joins the machines, as `ip address` lists it."
        ) from None


def _backend(asked: str | None, device: torch.device) -> str:
    backend = str(asked or "cpu:gloo,cuda:nccl").lower().replace(" ", "")
    if ":" in backend:
        backend = dict(part.partition(":")[::2] for part in backend.split(",")).get(device.type, "")
    if not backend or not dist.is_backend_available(backend) or (backend == "nccl" and device.type == "cpu"):
        raise UserError(
            f"torch_distributed: this torch cannot use the backend {asked or backend!r} on the device {device}. "
            "Remove the option, or use 'gloo'."
        )
    if backend == "nccl":
        return "cpu:gloo,cuda:nccl"  # The user's code may send CPU tensors too.
    return backend


def _name_of_attempt(store: Any, launch: Launch, timeout: timedelta) -> str:
    """A new name that all ranks agree on.

    torchrun's store outlives a restart, with the addresses of dead ranks in it, and its count of restarts can differ
    between machines. So each rank asks under a new name of its own, and the leader answers whatever it finds.
    """
    own, store = uuid.uuid4().hex, PrefixStore("returnn-core", store)
    if launch.rank:
        store.set(f"asks/{launch.rank}", own)
        name: str = store.get(f"answer/{own}").decode()
        store.set(f"{name}/heard/{launch.rank}", "")
        return name
    deadline, missing = time.monotonic() + timeout.total_seconds(), list(range(1, launch.size))
    while missing := [rank for rank in missing if not store.check([f"{own}/heard/{rank}"])]:
        if time.monotonic() > deadline:
            raise TimeoutError(f"The ranks {missing} have not come.")
        for rank in missing:
            if store.check([f"asks/{rank}"]):
                store.set(f"answer/{store.get(f'asks/{rank}').decode()}", own)
        time.sleep(_POLL_SECONDS)
    return own
