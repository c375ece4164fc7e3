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
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.store import Store
from returnn_core_engine_torch.checkpoints.unit import MANIFEST, MODEL, OPTIMIZER, PARTIAL

_ENDINGS = (OPTIMIZER, MODEL, PARTIAL, MANIFEST)
_UNIT_FILE = re.compile(rf"(.*)\.\d{{3,}}(?:\.step\d+)?(?:{'|'.join(map(re.escape, _ENDINGS))})")
_FOLDERS = (".", "models", "output/models")  # The last is that of a Sisyphus job.


@attrs.frozen
class Training:
    store: Store
    config: Config  # Empty unless the argument was one.


@attrs.frozen
class SingleFile:
    path: str


def resolve(place: str, overrides: Sequence[tuple[str, str]]) -> Training | SingleFile:
    is_checkpoint = place.endswith((*_ENDINGS, ".safetensors", ".pth", ".ckpt", ".bin")) or _is_torch_file(place)
    if os.path.isfile(place) and not is_checkpoint:
        with redirect_stdout(sys.stderr):  # A config may print.
            config = load_config([place], overrides)
        settings.required(config, "model", "the prefix of the checkpoints")
        return _training(config.value("model", ""), config)
    if overrides:
        raise UserError(f"++{overrides[0][0]} changes a config, but {place} is none. Leave it out.")
    if is_checkpoint or os.path.isfile(place + MODEL):
        return SingleFile(require_file(place if is_checkpoint else place + MODEL))
    return _training(_prefix_in(Path(place)) if os.path.isdir(place) and not Store(place).units() else place, Config())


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


def _training(prefix: str, config: Config) -> Training:
    if not (store := Store(prefix)).units():
        raise UserError(
            f"There is no checkpoint such as {store.unit(1)}. Name a config, a folder of checkpoints, their prefix or "
            f"one file. Relative paths start at {os.getcwd()}."
        )
    return Training(store, config)


def _prefix_in(folder: Path) -> str:
    for part in _FOLDERS:
        matches = map(_UNIT_FILE.fullmatch, map(str, (folder / part).glob("*")))
        if len(prefixes := sorted({match[1] for match in matches if match})) > 1:
            raise UserError(f"{folder} has the checkpoints of several runs: {examples(prefixes, 10)}. Name one.")
        if prefixes:
            return prefixes[0]
    raise UserError(f"{folder} has no checkpoints with names such as epoch.001.pt. Name their folder, or one file.")
