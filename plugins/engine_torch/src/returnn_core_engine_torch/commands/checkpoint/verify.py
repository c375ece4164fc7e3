"""`checkpoint verify`: reads every byte, and changes none."""

from collections.abc import Callable
from functools import partial
from typing import Any

from returnn_core import UserError
from returnn_core.kit import Progress
from returnn_core_engine_torch.checkpoints.manifest import Manifest
from returnn_core_engine_torch.checkpoints.unit import MANIFEST, OPTIMIZER, PENDING, Unit, verify_file
from returnn_core_engine_torch.commands.checkpoint.target import SingleFile, Training, stem_and_ending
from returnn_core_engine_torch.commands.output import counted, print_json, print_table


def verify(target: Training | SingleFile, as_json: bool) -> int:
    report: dict[str, Any] = {}
    if isinstance(target, SingleFile):
        results = [_result(target.path, _problems(partial(_verify_single, target.path)))]
    else:
        units = target.store.units()
        with Progress("Verifying", len(units), "checkpoints") as progress:
            found = {unit: result for unit in progress.over(units) if (result := _verify_unit(unit))}
        results = list(found.values())
        resumable = [unit for unit, result in found.items() if not result["problems"] and _can_resume(unit)]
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


def problems_of(unit: Unit) -> list[str]:
    """Training prunes old optimizer files, so a unit may lack that."""
    endings = [ending for ending in unit.parts if ending != OPTIMIZER or unit.has(ending)]
    return _problems(*(partial(verify_file, unit.stem, ending) for ending in endings))


def _verify_unit(unit: Unit) -> dict[str, Any] | None:
    if unit.has(PENDING):  # The next run completes it.
        return {"path": str(unit), "state": "interrupted", "problems": []}
    problems = problems_of(unit)
    return _result(str(unit), problems) if unit.files() else None  # A running training may have pruned it by now.


def _can_resume(unit: Unit) -> bool:
    return unit.is_whole() or unit.has(PENDING)


def _verify_single(path: str) -> None:
    if path.endswith(MANIFEST):
        Manifest.read(path)
    elif path.endswith(".safetensors"):
        from returnn_core_engine_torch.checkpoints.torch_files import read_verified

        read_verified(path)
    else:
        verify_file(*stem_and_ending(path))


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
