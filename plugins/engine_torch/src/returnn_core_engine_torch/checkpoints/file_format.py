"""torch's files, as the checkpoint store sees them. torch is imported only to read or write one."""

import errno
import functools
import os
import resource
import zipfile
import zlib
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from typing import Any, BinaryIO

from returnn_core import UserError
from returnn_core.kit import require_file
from returnn_core_training.checkpoints import Copier, DamagedError, FileFormat

MODEL = ".pt"
OPTIMIZER = ".opt.pt"
SAFETENSORS = ".safetensors"

_WRITER = "returnn-core"  # With this begins the entry `returnn_version` in our files.
_MAX_PICKLE_BYTES = 256 << 20  # What describes the tensors takes about 100 bytes for each.
_ZIP_ERRORS = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, RuntimeError, OverflowError)


class TorchFormat(FileFormat):
    model_ending = MODEL
    optimizer_ending = OPTIMIZER

    def write(self, content: Mapping[str, Any], file: Any) -> None:
        import torch

        torch.save(content, file)

    def read(self, path: str) -> Any:
        from returnn_core_engine_torch.checkpoints.torch_files import read_torch_file

        _refuse_oversized(path)
        return read_torch_file(path)

    def new_copier(self) -> Copier:
        from returnn_core_engine_torch.checkpoints.copying import TensorCopier

        return TensorCopier()

    def writer_version(self) -> str:
        return _engine_version()

    def model_path(self, name: Any) -> str:
        if isinstance(name, os.PathLike):
            name = os.fspath(name)
        if not isinstance(name, str) or name.endswith(SAFETENSORS):
            return require_file(name)
        return super().model_path(name)

    def read_verified(self, path: str) -> Any:
        if path.endswith(SAFETENSORS):
            from returnn_core_engine_torch.checkpoints.torch_files import read_safetensors

            return read_safetensors(path)
        return super().read_verified(path)

    def is_foreign(self, path: str) -> bool:
        """Whether the file's pickle is intact and names RETURNN as its writer. That leaves our manifest in place."""
        with suppress(OSError, StopIteration, *_ZIP_ERRORS), zipfile.ZipFile(path) as archive:
            name = next(name for name in archive.namelist() if name.endswith("/data.pkl"))
            if archive.getinfo(name).file_size > _MAX_PICKLE_BYTES:
                return False
            pickled = archive.read(name)
            return b"returnn_version" in pickled and _WRITER.encode() not in pickled
        return False

    def verify_alone(self, path: str) -> None:
        """Against the CRCs inside the file."""
        super().verify_alone(path)
        _refuse_oversized(path)
        with open(path, "rb") as file:
            is_plain_pickle = file.read(1) == b"\x80"  # As torch wrote before 1.6. It has no checksums.
            if not is_plain_pickle and not _has_sound_crcs(file):
                raise DamagedError(f"{path} is cut short, altered or no torch file.")


TORCH_FILES = TorchFormat()


@functools.cache
def _engine_version() -> str:
    return f"{_WRITER} {metadata.version('returnn-core-engine-torch')}"


def _refuse_oversized(path: str) -> None:
    """Loading takes as much memory as the file's parts have unpacked."""
    size = os.path.getsize(path)
    with suppress(OSError, *_ZIP_ERRORS), zipfile.ZipFile(path) as archive:
        size = sum(member.file_size for member in archive.infolist())
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
    allowed, _ = resource.getrlimit(resource.RLIMIT_AS)
    if allowed != resource.RLIM_INFINITY:
        memory = min(memory, allowed)
    if size > memory:
        raise UserError(
            f"{path} holds {size:,} bytes, more than the limit of {memory:,} that this process has in memory. "
            "Check that it is the right file, or ask for more memory."
        )


def _has_sound_crcs(file: BinaryIO) -> bool:
    try:
        with zipfile.ZipFile(file) as archive:
            has_crcs = any(member.CRC for member in archive.infolist())  # torch can be told to leave them at 0.
            return not has_crcs or archive.testzip() is None
    except _ZIP_ERRORS:
        return False
    except OSError as error:
        if error.errno != errno.EINVAL:  # That comes from an offset outside the file.
            raise
        return False
