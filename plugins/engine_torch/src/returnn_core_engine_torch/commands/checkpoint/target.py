"""What the argument of `returnn-core checkpoint` names."""

import os
import re
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from pathlib import Path

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import examples, load_config, require_file
from returnn_core_engine_torch.checkpoints.file_format import MODEL, OPTIMIZER, SAFETENSORS, TORCH_FILES
from returnn_core_training.checkpoints import MANIFEST, PARTIAL, CheckpointStore
from returnn_core_training.job import Parser, SavingKeys, ScoreKeys

_ENDINGS = (OPTIMIZER, MODEL, PARTIAL, MANIFEST)
_SAVED_FILE = re.compile(rf"(.*)\.\d{{3,}}(?:\.step\d+)?(?:{'|'.join(map(re.escape, _ENDINGS))})")
_FOLDERS = (".", "models", "output/models")  # The last is that of a Sisyphus job.


@attrs.frozen
class TrainingFiles:
    store: CheckpointStore
    score_file: str | None = None
    config: Config = attrs.field(factory=Config)  # Empty unless the argument was one.


@attrs.frozen
class SingleFile:
    path: str


def resolve(place: str, overrides: Sequence[tuple[str, str]]) -> TrainingFiles | SingleFile:
    is_checkpoint = place.endswith((*_ENDINGS, SAFETENSORS, ".pth", ".ckpt", ".bin")) or _is_torch_file(place)
    if os.path.isfile(place) and not is_checkpoint:
        with redirect_stdout(sys.stderr):  # A config may print.
            config = load_config([place], overrides)
        return _from_config(config)
    if overrides:
        raise UserError(f"++{overrides[0][0]} changes a config, but {place} is none. Leave it out.")
    if is_checkpoint or os.path.isfile(place + MODEL):
        return SingleFile(require_file(place if is_checkpoint else place + MODEL))
    if os.path.isdir(place) and not CheckpointStore(place, TORCH_FILES).checkpoints():
        place = _prefix_in(Path(place))
    return TrainingFiles(_filled_store(place))


def _from_config(config: Config) -> TrainingFiles:
    parser = Parser(config, "checkpoint")
    parser.require("model", "the prefix of the checkpoints")
    prefix = SavingKeys.read(parser).model
    score_file = ScoreKeys.read(parser).learning_rate_file
    parser.raise_faults()
    return TrainingFiles(_filled_store(prefix or ""), score_file, config)


def _is_torch_file(path: str) -> bool:
    """Whatever its name, such as that of a file which was set aside."""
    with suppress(OSError), open(path, "rb") as file:
        return file.read(4).startswith((b"PK\3\4", b"\x80"))
    return False


def stem_and_ending(path: str) -> tuple[str, str]:
    """Of the file that a link points to, as the manifest lies beside that."""
    path = os.path.realpath(path) if os.path.islink(path) else path
    ending = next(filter(path.endswith, _ENDINGS), "")
    return path.removesuffix(ending), ending


def _filled_store(prefix: str) -> CheckpointStore:
    store = CheckpointStore(prefix, TORCH_FILES)
    if not store.checkpoints():
        raise UserError(
            f"There is no checkpoint such as {store.checkpoint(1)}. Name a config, a folder of checkpoints, their "
            f"prefix or one file. Relative paths start at {os.getcwd()}."
        )
    return store


def _prefix_in(folder: Path) -> str:
    for part in _FOLDERS:
        matches = map(_SAVED_FILE.fullmatch, map(str, (folder / part).glob("*")))
        prefixes = sorted({match[1] for match in matches if match})
        if len(prefixes) > 1:
            raise UserError(f"{folder} has the checkpoints of several runs: {examples(prefixes, 10)}. Name one.")
        if prefixes:
            return prefixes[0]
    raise UserError(f"{folder} has no checkpoints with names such as epoch.001.pt. Name their folder, or one file.")
