"""What a forward task computes, so that a journal is never continued with other weights or other data."""

import hashlib
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import Batching, Epoch, examples, log
from returnn_core_training.data_state import differences, fingerprint


def identify(model: torch.nn.Module, data: Epoch, batching: Batching, config: Config) -> dict[str, Any]:
    """As plain JSON."""
    # The size of batches may change, as after running out of memory. A position means the same with any.
    cutting: list[Any] = [batching.chunking, batching.min_seq_length, batching.max_seq_length, batching.buckets]
    cutting.append(batching.grouping is None)
    settings = {
        key: repr(value)
        for key, value in config.typed_dict.items()
        if isinstance(value, int | float) and not key.startswith("_")
    }
    return {"weights": _checksum(model), "data": fingerprint(data), "cutting": repr(cutting), "settings": settings}


def compare_identities(saved: dict[str, Any], present: dict[str, Any], path: str) -> None:
    """Refuses a journal whose outputs would be wrong, and warns if they may be."""
    changes = differences(saved["data"], present["data"])
    if saved["weights"] != present["weights"]:
        changes.insert(0, "the weights are those of another checkpoint")
    if saved["cutting"] != present["cutting"]:
        changes.append("chunking, the buckets or a length filter have changed")
    if changes:
        raise UserError(
            f"The journal {path} is from another forward task: {'; '.join(changes)}. "
            "Delete it to start anew, or choose another forward_resume_dir."
        )
    keys = sorted({key for key, _ in saved["settings"].items() ^ present["settings"].items()})
    if keys:
        log.warning(
            "The config keys %s have changed since %s was begun. If that changes the outputs, delete it and run again.",
            examples(keys, 10),
            path,
        )


def _checksum(model: torch.nn.Module) -> str:
    """Of the loaded weights and not of a file, as preloading and `get_model` supply weights too."""
    digest = hashlib.sha256()
    for name, value in model.state_dict().items():
        if isinstance(value, torch.Tensor) and value.layout == torch.strided and not value.is_quantized:
            digest.update(name.encode())
            digest.update(value.detach().cpu().contiguous().reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()
