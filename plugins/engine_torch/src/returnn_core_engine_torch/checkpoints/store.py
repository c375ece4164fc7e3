"""All units under one `model` prefix. Needs no torch."""

import itertools
import os
import re
from collections.abc import Iterator

from returnn_core import UserError
from returnn_core.kit import log
from returnn_core_engine_torch.checkpoints.manifest import DamagedError, Manifest
from returnn_core_engine_torch.checkpoints.unit import MANIFEST, MODEL, OPTIMIZER, PARTIAL, PENDING, TEMPORARY, Unit

_ENDINGS = "|".join(map(re.escape, (MODEL, OPTIMIZER, PARTIAL, MANIFEST, PENDING)))
_AFTER_PREFIX = rf"\.(?P<epoch>\d{{3}}|[1-9]\d{{3,}})(?:\.step(?P<step>0|[1-9]\d*))?(?:{_ENDINGS})(?:\{TEMPORARY})?"
_PARTIALS_KEPT = 2  # The older one is there in case the newer is damaged.


def set_aside(path: str) -> str:
    """Renames a damaged file so that nothing takes it for a sound one, and returns the new name."""
    names = (f"{path}.damaged{number or ''}" for number in itertools.count())
    os.rename(path, name := next(name for name in names if not os.path.lexists(name)))
    return name


class Store:
    def __init__(self, prefix: str) -> None:
        self.prefix = prefix

    def unit(self, epoch: int, step: int | None = None) -> Unit:
        """The checkpoint of `epoch`, or its save at the global step `step`."""
        stem = f"{self.prefix}.{epoch:03d}"
        return Unit(epoch, True, 0, stem) if step is None else Unit(epoch, False, step, f"{stem}.step{step}")

    def units(self) -> list[Unit]:
        """Each unit of which any file exists, oldest first."""
        return sorted({unit for unit, _ in self._files()})

    def models(self) -> list[Unit]:
        return [unit for unit in self.units() if unit.ends_epoch and unit.has(MODEL)]

    def newest(self) -> Unit | None:
        return max((unit for unit in self.units() if unit.is_whole() or unit.has(PENDING)), default=None)

    def recover(self) -> None:
        """Finishes a save that a crash cut off after its last write, and removes other leftovers. Needs the lock."""
        for unit in self.units():
            if unit.has(PENDING):
                log.info("Completing the interrupted save of %s.", unit)
                unit.complete()
            if not any(map(unit.has, unit.parts)):
                unit.remove(MANIFEST)
        for _, path in self._files():
            if path.endswith(TEMPORARY):
                os.unlink(path)

    def find_resumable(self, last_epoch: int, *, tidy: bool) -> tuple[Unit, Manifest | None] | None:
        """The newest sound unit up to `last_epoch`. With `tidy`, the unsound ones after it are set aside."""
        unsound: dict[Unit, DamagedError] = {}
        for unit in reversed([unit for unit in self.units() if unit.epoch <= last_epoch]):
            try:
                manifest = unit.verify()
            except DamagedError as error:
                unsound[unit] = error
                continue
            for passed, problem in unsound.items():
                moved = f" Set aside: {', '.join(map(set_aside, passed.files()))}." if tidy else ""
                log.warning("%s%s Resuming from the earlier %s.", problem, moved, unit)
            return unit, manifest
        # RETURNN leaves a lone first model if it is killed in its first save.
        if any(unit != self.unit(1) or unit.is_whole() or unit.has(MANIFEST) for unit in unsound):
            newest = next(iter(unsound))
            lacks_optimizer = newest.has(MODEL) and not newest.has(OPTIMIZER)
            go_on = "go on with ++resume_without_optimizer True, " if lacks_optimizer else ""
            raise DamagedError(
                f"There are checkpoints under {self.prefix}, but training can resume from none of them. "
                f"{' '.join(map(str, list(unsound.values())[:4]))} Restore the files, {go_on}or start anew with "
                "++start_epoch 1, which overwrites them."
            )
        return None

    def drop_partials(self, newest: Unit) -> None:
        """Removes the saves within epochs that the committed unit `newest` has made needless."""
        partials = [unit for unit in self.units() if not unit.ends_epoch and unit <= newest]
        for unit in partials if newest.ends_epoch else partials[:-_PARTIALS_KEPT]:
            unit.remove()

    def _files(self) -> Iterator[tuple[Unit, str]]:
        folder, base = os.path.split(self.prefix)
        pattern = re.compile(re.escape(base) + _AFTER_PREFIX, re.ASCII)
        try:
            names = os.listdir(folder or ".")
        except FileNotFoundError:
            return
        except OSError as error:
            raise UserError(f"Cannot list {folder}: {error.strerror}. Check the config key 'model'.") from None
        for match in filter(None, map(pattern.fullmatch, names)):
            step = None if match["step"] is None else int(match["step"])
            yield self.unit(int(match["epoch"]), step), os.path.join(folder, match[0])
