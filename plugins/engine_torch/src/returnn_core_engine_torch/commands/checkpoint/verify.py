"""`checkpoint verify`: reads every byte, and changes none."""

from collections.abc import Callable
from functools import partial
from typing import Any

from returnn_core import UserError
from returnn_core.kit import Progress
from returnn_core_engine_torch.checkpoints.file_format import OPTIMIZER, SAFETENSORS, TORCH_FILES
from returnn_core_engine_torch.commands.checkpoint.target import SingleFile, TrainingFiles, stem_and_ending
from returnn_core_training.checkpoints import MANIFEST, PENDING, Checkpoint, Manifest
from returnn_core_training.output import counted, print_json, print_table


def verify(target: TrainingFiles | SingleFile, as_json: bool) -> int:
    report: dict[str, Any] = {}
    if isinstance(target, SingleFile):
        results = [_result(target.path, _problems(partial(_verify_single, target.path)))]
    else:
        checkpoints = target.store.checkpoints()
        with Progress("Verifying", len(checkpoints), "checkpoints") as progress:
            verified = {checkpoint: _verify_checkpoint(checkpoint) for checkpoint in progress.over(checkpoints)}
        found = {checkpoint: result for checkpoint, result in verified.items() if result is not None}
        results = list(found.values())
        resumable = [
            checkpoint for checkpoint, result in found.items() if not result["problems"] and _can_resume(checkpoint)
        ]
        report["resumes_from"] = str(resumable[-1]) if resumable else None
    damaged = [result for result in results if result["problems"]]
    if as_json:
        print_json({"ok": not damaged, "checkpoints": results, **report})
        return int(bool(damaged))
    print_table([[r["state"], " ".join(r["problems"]) or r["path"]] for r in results], left=(0, 1))
    remedy = " Restore the files from a copy, or use other checkpoints." if damaged else ""
    print(f"{counted(len(results), 'checkpoint')}, {len(damaged)} damaged.{remedy}")
    if report:
        print(f"Training can resume from {report['resumes_from'] or 'none of them'}.")
    return int(bool(damaged))


def problems_of(checkpoint: Checkpoint) -> list[str]:
    """Training prunes old optimizer files, so a checkpoint may lack that."""
    endings = [ending for ending in checkpoint.endings if ending != OPTIMIZER or checkpoint.has(ending)]
    return _problems(*(partial(TORCH_FILES.verify, checkpoint.stem, ending) for ending in endings))


def _verify_checkpoint(checkpoint: Checkpoint) -> dict[str, Any] | None:
    if checkpoint.has(PENDING):  # The next run completes it.
        return {"path": str(checkpoint), "state": "interrupted", "problems": []}
    problems = problems_of(checkpoint)
    return (
        _result(str(checkpoint), problems) if checkpoint.files() else None
    )  # A running training may have pruned it by now.


def _can_resume(checkpoint: Checkpoint) -> bool:
    return checkpoint.is_whole() or checkpoint.has(PENDING)


def _verify_single(path: str) -> None:
    if path.endswith(MANIFEST):
        Manifest.read(path)
    elif path.endswith(SAFETENSORS):
        TORCH_FILES.read_verified(path)
    else:
        TORCH_FILES.verify(*stem_and_ending(path))


def _problems(*tests: Callable[[], None]) -> list[str]:
    problems = []
    for test in tests:
        try:
            test()
        except UserError as error:
            problems.append(str(error))
        except OSError as error:
            problems.append(f"Cannot read {error.filename}: {error.strerror}.")
    return list(dict.fromkeys(problems))


def _result(path: str, problems: list[str]) -> dict[str, Any]:
    return {"path": path, "state": "damaged" if problems else "sound", "problems": problems}
