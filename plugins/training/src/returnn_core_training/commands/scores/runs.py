"""Finding the scores of a run, and its best epochs."""

import fnmatch
import os
from collections.abc import Sequence
from pathlib import Path

import attrs

from returnn_core import UserError
from returnn_core.kit import examples, suggest
from returnn_core_training.checkpoints import MANIFEST, Manifest
from returnn_core_training.job import BestScore
from returnn_core_training.scores import best_epochs
from returnn_core_training.scores.score_file import HIGHER_IS_BETTER, META, EpochData, Epochs, parse_epochs, read_epochs

_FOLDERS = (".", "output", "work")  # The latter two are those of a Sisyphus job.
_HEAD_BYTES = 200


@attrs.frozen
class ScoredRun:
    name: str
    path: str
    epochs: Epochs
    keys: list[str]  # The scores to show.

    @property
    def scored(self) -> Epochs:
        """Without the epochs for which only a rate is planned."""
        return {epoch: data for epoch, data in sorted(self.epochs.items()) if data.scores}

    def values(self, key: str) -> dict[int, float]:
        return {epoch: data.error[key] for epoch, data in self.scored.items() if key in data.error}

    def best(self) -> dict[str, int]:
        """For each score that was ever finite, the first epoch with its lowest value, or its highest if so noted."""
        rising = {data.error.get(HIGHER_IS_BETTER) for data in self.epochs.values()}
        best = {}
        for key in self.keys:
            ranking = best_epochs(self.epochs, BestScore(key, "max" if key in rising else "min"))
            if ranking:
                best[key] = ranking[0]
        return best


def effective_rate(data: EpochData) -> float | None:
    """What `dynamic_learning_rate` made of the rate at the epoch's first step."""
    rate = data.error.get(f"{META}effective_learning_rate")
    if isinstance(rate, int | float):
        return float(rate)
    return data.learning_rate


def read_runs(places: Sequence[str], patterns: Sequence[str]) -> list[ScoredRun]:
    runs = [_read(name, place) for name, place in zip(_names(places), places, strict=True)]
    known = {key for run in runs for key in run.keys}
    chosen = set() if patterns else known
    for pattern in patterns:
        matches = {pattern} & known or set(fnmatch.filter(known, pattern))
        if not matches:
            raise UserError(f"--key {pattern} matches no score. {suggest(pattern, known)}")
        chosen |= matches
    return [attrs.evolve(run, keys=[key for key in run.keys if key in chosen]) for run in runs]


def _read(name: str, place: str) -> ScoredRun:
    path = _find(Path(place)) if os.path.isdir(place) else place
    if path.endswith(MANIFEST) and os.path.isfile(path):
        epochs = parse_epochs(Manifest.read(path).scores, path)
    else:
        try:
            epochs = read_epochs(path)
        except UserError as error:
            remedy = " Name the file that a config calls learning_rate_file." if os.path.isfile(path) else ""
            raise UserError(f"{error}{remedy}") from None
    return ScoredRun(name, path, epochs, sorted({key for data in epochs.values() for key in data.scores}))


def _find(folder: Path) -> str:
    for part in _FOLDERS:
        usual = folder / part / "learning_rates"
        if usual.is_file():
            return str(usual)
    for part in _FOLDERS:
        found = sorted(str(path) for path in (folder / part).glob("*") if _looks_like_scores(path))
        if len(found) > 1:
            raise UserError(f"{folder} has several score files: {examples(found, 10)}. Name those to show.")
        if found:
            return found[0]
    manifests = [path for depth in ("", "*/", "output/*/") for path in folder.glob(f"{depth}*{MANIFEST}")]
    if len({path.parent for path in manifests}) != 1:
        raise UserError(f"{folder} has no score file, nor the checkpoints of one run. Name the learning_rate_file.")
    return max(map(str, manifests), key=lambda path: (Manifest.read(path).step, Manifest.read(path).finished))


def _looks_like_scores(path: Path) -> bool:
    if not path.is_file() or not os.access(path, os.R_OK) or path.suffix.startswith((".new_tmp", ".damaged", ".json")):
        return False
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES).replace(b"\0", b"")  # UTF-16 too.
    return b"EpochData(" in head and head.lstrip(b"\xef\xbb\xbf\xff\xfe \t\r\n").startswith(b"{")


def _names(places: Sequence[str]) -> list[str]:
    """What tells the paths apart."""
    parts = [Path(os.path.abspath(place)).parts for place in places]
    for end, rest in ((-1, slice(None, -1)), (0, slice(1, None))):
        while len(set(parts)) > 1 and all(len(own) > 1 and own[end] == parts[0][end] for own in parts):
            parts = [own[rest] for own in parts]
    if len(set(parts)) > 1:
        return [os.path.join(*own) for own in parts]
    return list(places)
