"""`returnn-core average-checkpoints`: the mean of several models."""

import os
from collections.abc import Mapping, Sequence
from typing import Any

import torch

from returnn_core import UserError
from returnn_core.kit import atomic_file, command_parser, examples, log, start_log
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "average-checkpoints",
        "Write a checkpoint that holds the mean of each of the models' entries.",
        "--checkpoints models/epoch.098.pt models/epoch.100.pt --output_path average.pt",
    )
    parser.add_argument("--checkpoints", nargs="+", required=True, metavar="FILE", help="with or without .pt")
    parser.add_argument("--output_path", required=True, metavar="FILE", help="may exist if it is an earlier average")
    options = parser.parse_args(arguments)
    start_log()
    paths, out = [TORCH_FILES.model_path(name) for name in options.checkpoints], options.output_path
    if os.path.isfile(out) and os.path.getsize(out) and not _is_replaceable(out, paths):
        raise UserError(f"{out} exists, and is an input or not an average. Remove it, or choose another name.")
    average = _average(paths)
    try:
        os.makedirs(os.path.dirname(out) or ".", exist_ok=True)
        with atomic_file(out) as temporary, open(temporary, "wb") as file:
            torch.save(average, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as the latter.
        raise UserError(f"Cannot write {out}: {error}. Make room, or choose another place.") from None
    log.info("Wrote the average of %d checkpoints to %s.", len(paths), out)


def _is_replaceable(out: str, inputs: Sequence[str]) -> bool:
    try:
        content = TORCH_FILES.read(out)
    except UserError:
        return False
    is_input = any(os.path.samefile(out, path) for path in inputs)
    return isinstance(content, Mapping) and "merged_epochs" in content and not is_input


def _read(path: str) -> dict[str, Any]:
    content = TORCH_FILES.read_verified(path)
    if isinstance(content, Mapping) and isinstance(content.get("model"), Mapping):
        return dict(content)
    if isinstance(content, Mapping) and any(isinstance(value, torch.Tensor) for value in content.values()):
        return {"model": content}
    raise UserError(f"{path} holds no model. Name a checkpoint or a state dict, and not an optimizer file.")


def _average(paths: Sequence[str]) -> dict[str, Any]:
    """Holds the first checkpoint, the sums and one more at a time."""
    first = _read(paths[0])
    first.pop("average", None)  # A config with weight_average would load that in place of the result.
    model, epochs, steps = first["model"], [first.get("epoch")], [first.get("step")]
    # In double precision, as half-precision sums overflow and lose the small differences that averaging is about.
    sums = {
        key: value.to(torch.complex128 if value.is_complex() else torch.float64, copy=True)
        for key, value in model.items()
        if isinstance(value, torch.Tensor)
    }
    for path in paths[1:]:
        other = _read(path)
        _require_same_entries(model, other["model"], f"{paths[0]} and {path}")
        for key, total in sums.items():
            total += other["model"][key]
        if other.get("frozen") != first.get("frozen"):
            raise UserError(
                f"{paths[0]} and {path} leave out other frozen weights. Average checkpoints of one training."
            )
        epochs.append(other.get("epoch"))
        steps.append(other.get("step"))
    for key, total in sums.items():
        is_whole = not (model[key].is_floating_point() or model[key].is_complex())
        model[key] = (total / len(paths)).to(torch.float32 if is_whole else model[key].dtype)
    for name, values in (("epoch", epochs), ("step", steps)):
        known = [value for value in values if value is not None]
        if known:
            first[name] = max(known)
        first[f"merged_{name}s"] = values
    return first


def _require_same_entries(a: Mapping[str, Any], b: Mapping[str, Any], files: str) -> None:
    unshared = sorted(a.keys() ^ b.keys())
    if unshared:
        raise UserError(f"Only one of {files} has {examples(unshared, 10)}. Average checkpoints of the same model.")
    for key in a:
        shapes = {tuple(getattr(weights[key], "shape", ())) for weights in (a, b)}
        if len(shapes) > 1:
            raise UserError(
                f"{files} have {key!r} in the shapes {sorted(shapes)}. Average checkpoints of the same model."
            )
