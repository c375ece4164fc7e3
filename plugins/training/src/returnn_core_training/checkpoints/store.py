"""The checkpoints under one `model` prefix."""

import os
import re
from collections.abc import Iterator, Mapping

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_training.checkpoints.checkpoint import PARTIAL, PENDING, TEMPORARY, Checkpoint
from returnn_core_training.checkpoints.file_format import FileFormat
from returnn_core_training.checkpoints.manifest import MANIFEST
from returnn_core_training.damage import DamagedError, set_aside

_NUMBERS = r"\.(?P<epoch>\d{3}|[1-9]\d{3,})(?:\.step(?P<step>0|[1-9]\d*))?"
_PARTIALS_KEPT = 2  # The older one is there in case the newer is damaged.


class CheckpointStore:
    """Names, lists and repairs the checkpoints whose files begin with `prefix`."""

    def __init__(self, prefix: str, file_format: FileFormat) -> None:
        self.prefix = prefix
        self.file_format = file_format

    def checkpoint(self, epoch: int, step: int | None = None) -> Checkpoint:
        """The checkpoint of `epoch`, or its save at the global step `step`."""
        stem = f"{self.prefix}.{epoch:03d}"
        if step is None:
            return Checkpoint(epoch, True, 0, stem, self.file_format)
        return Checkpoint(epoch, False, step, f"{stem}.step{step}", self.file_format)

    def checkpoints(self) -> list[Checkpoint]:
        """Each checkpoint of which any file exists, oldest first."""
        return sorted({checkpoint for checkpoint, _ in self._files()})

    def models(self) -> list[Checkpoint]:
        """The checkpoints of whole epochs whose model exists, oldest first."""
        return [found for found in self.checkpoints() if found.ends_epoch and found.has_weights()]

    def newest(self) -> Checkpoint | None:
        """The last checkpoint that was written completely. It is not verified."""
        return max((found for found in self.checkpoints() if found.is_whole() or found.has(PENDING)), default=None)

    def recover(self) -> None:
        """Finishes a save that a crash cut off after its last write, and removes other leftovers. Needs the lock."""
        for checkpoint in self.checkpoints():
            if checkpoint.has(PENDING):
                log.info("Completing the interrupted save of %s.", checkpoint)
                checkpoint.complete()
            if not any(checkpoint.has(ending) for ending in checkpoint.endings):
                checkpoint.remove(MANIFEST)
        for _, path in self._files():
            if path.endswith(TEMPORARY):
                os.unlink(path)

    def find_resumable(self, last_epoch: int) -> tuple[Checkpoint | None, dict[Checkpoint, DamagedError]]:
        """The newest sound checkpoint up to `last_epoch`, and the unsound ones after it with their faults.

        Raises DamagedError if there are only unsound ones, as training anew would overwrite them.
        """
        unsound: dict[Checkpoint, DamagedError] = {}
        for checkpoint in reversed(self.checkpoints()):
            if checkpoint.epoch > last_epoch:
                continue
            try:
                checkpoint.verify()
            except DamagedError as error:
                unsound[checkpoint] = error
            else:
                return checkpoint, unsound
        if not all(self._is_lone_first_model(checkpoint) for checkpoint in unsound):
            raise self._none_is_sound(unsound)
        return None, {}

    def set_aside(self, checkpoint: Checkpoint) -> list[str]:
        """Renames the files so that nothing takes them for sound ones, and returns their new names."""
        return [set_aside(path) for path in checkpoint.files()]

    def drop_partials(self, newest: Checkpoint, *, keep_fallback: bool = False) -> None:
        """Removes the saves within epochs that the complete checkpoint `newest` has made needless.

        With `keep_fallback`, the last one stays if no earlier epoch could be resumed in place of a damaged `newest`.
        """
        saves = [found for found in self.checkpoints() if found <= newest]
        partials = [found for found in saves if not found.ends_epoch]
        if not newest.ends_epoch:
            partials = partials[:-_PARTIALS_KEPT]
        elif keep_fallback and not any(found.ends_epoch and found.is_whole() for found in reversed(saves[:-1])):
            partials = partials[:-1]
        for checkpoint in partials:
            checkpoint.remove()

    def _is_lone_first_model(self, checkpoint: Checkpoint) -> bool:
        """RETURNN leaves one if it is killed in its first save."""
        return checkpoint == self.checkpoint(1) and not checkpoint.is_whole() and not checkpoint.has(MANIFEST)

    def _none_is_sound(self, unsound: Mapping[Checkpoint, DamagedError]) -> DamagedError:
        newest = max(unsound)
        go_on = ""
        if newest.ends_epoch and newest.has_weights() and not newest.is_whole():
            go_on = "go on with ++resume_without_optimizer True, "
        problems = " ".join(str(error) for error in list(unsound.values())[:4])
        return DamagedError(
            f"There are checkpoints under {self.prefix}, but training can resume from none of them. "
            f"{problems} Restore the files, {go_on}or start anew with ++start_epoch 1, which overwrites them."
        )

    def _files(self) -> Iterator[tuple[Checkpoint, str]]:
        folder, base = os.path.split(self.prefix)
        try:
            names = os.listdir(folder or ".")
        except FileNotFoundError:
            return
        except OSError as error:
            raise UserError(f"Cannot list {folder}: {error.strerror}. Check the config key 'model'.") from None
        endings = (self.file_format.model_ending, self.file_format.optimizer_ending, PARTIAL, MANIFEST, PENDING)
        any_ending = "|".join(map(re.escape, endings))
        pattern = re.compile(f"{re.escape(base)}{_NUMBERS}(?:{any_ending})(?:{re.escape(TEMPORARY)})?", re.ASCII)
        for name in names:
            match = pattern.fullmatch(name)
            if match:
                step = None if match["step"] is None else int(match["step"])
                yield self.checkpoint(int(match["epoch"]), step), os.path.join(folder, name)
