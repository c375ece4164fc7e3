"""The journal in `forward_resume_dir`: the outputs of each finished batch, until the task has finished.

The file is a row of records. Each is its size and CRC, a line of JSON, and the arrays that the JSON refers to, in
NumPy's format. The first record says what is computed. Nothing is pickled.
"""

import io
import json
import os
import struct
import time
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, Cursor, log
from returnn_core_engine_torch.forwarding.identity import compare_identities
from returnn_core_engine_torch.forwarding.outputs import Axis, BatchOutputs, Computed, Values
from returnn_core_training.process import output_lock

VERSION = 1

_MAGIC = b"returnn-core forward journal\n"
_HEAD = struct.Struct("<QI")
_SYNC_SECONDS = 10  # What a power cut can cost. A kill costs nothing that was written.


class Journal:
    """Opening it finds `end`, the place from which the task still has to compute."""

    def __init__(self, folder: str, identity: dict[str, Any], resources: ExitStack) -> None:
        self.path = os.path.join(folder, "forward.journal")
        self.end = Cursor()
        self.num_seqs = 0
        self.has_vocabularies = False
        self._offsets: list[int] = []
        self._owns_folder = not os.path.isdir(folder)
        self._synced = time.monotonic()
        self._held = resources.enter_context(ExitStack())
        self._held.enter_context(output_lock(self.path))
        with self._disk_errors():
            # Unbuffered, so that closing it after a failed write does not fail again.
            self._file = self._held.enter_context(open(self.path, "a+b", buffering=0))  # noqa: SIM115
            self._take_over(identity)

    def replay(self) -> Iterator[Computed]:
        """The batches of earlier runs."""
        with self._disk_errors(), open(self.path, "rb") as file:
            for offset in self._offsets:
                file.seek(offset)
                size, _ = _HEAD.unpack(file.read(_HEAD.size))
                yield _decode(file.read(size))

    def append(self, computed: Computed) -> None:
        with self._disk_errors():
            self._write(_encode(computed))
            if time.monotonic() - self._synced > _SYNC_SECONDS:
                os.fsync(self._file.fileno())
                self._synced = time.monotonic()

    def remove(self) -> None:
        """Call it once the callback has finished."""
        os.unlink(self.path)
        self._held.close()
        if self._owns_folder:
            with suppress(OSError):  # The user may have put files there.
                os.rmdir(os.path.dirname(self.path))

    def _take_over(self, identity: dict[str, Any]) -> None:
        with open(self.path, "rb") as file:
            if not _MAGIC.startswith(file.read(len(_MAGIC))):
                raise UserError(f"{self.path} is not a forward journal. Choose another forward_resume_dir.")
            records = _records(file)
            _, whole_size, content = next(records, (0, 0, b""))
            if content:
                self._check_header(json.loads(content), identity)
            for offset, end, content in records:
                self._note(offset, json.loads(content.partition(b"\n")[0]))
                whole_size = end
            if 0 < whole_size < file.seek(0, os.SEEK_END):
                log.warning("%s is cut or damaged from byte %d on. That part is computed again.", self.path, whole_size)
        self._file.truncate(whole_size)
        if not whole_size:
            self._file.write(_MAGIC)
            header = {"version": VERSION, "identity": identity, "owns_folder": self._owns_folder}
            self._write(json.dumps(header).encode())

    def _check_header(self, header: dict[str, Any], identity: dict[str, Any]) -> None:
        if header["version"] > VERSION:
            raise UserError(f"{self.path} is from a later release of returnn-core. Upgrade, or delete the file.")
        compare_identities(header["identity"], identity, self.path)
        self._owns_folder = header["owns_folder"]

    def _note(self, offset: int, described: dict[str, Any]) -> None:
        self._offsets.append(offset)
        self.end = Cursor(*described["end"])
        for part in described["parts"]:
            self.num_seqs += len(part["tags"])
            self.has_vocabularies |= any(axis["has_vocabulary"] for axis in part["axes"])

    def _write(self, content: bytes) -> None:
        rest = memoryview(_HEAD.pack(len(content), zlib.crc32(content)) + content)
        while rest:
            rest = rest[self._file.write(rest) :]

    @contextmanager
    def _disk_errors(self) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise UserError(f"Cannot use {self.path}: {error.strerror}. Mend that and run again.") from None


def _records(file: io.BufferedReader) -> Iterator[tuple[int, int, bytes]]:
    """The start, the end and the content of each record, up to the first that is not whole."""
    file_size = os.fstat(file.fileno()).st_size
    while file.tell() + _HEAD.size <= file_size:
        offset = file.tell()
        size, checksum = _HEAD.unpack(file.read(_HEAD.size))
        if not 0 < size <= file_size - file.tell():
            return
        content = file.read(size)
        if zlib.crc32(content) != checksum:
            return
        yield offset, file.tell(), content


def _encode(computed: Computed) -> bytes:
    arrays = io.BytesIO()

    def values(given: Values) -> dict[str, Any]:
        offset = arrays.tell()
        np.save(arrays, _storable(given), allow_pickle=False)
        return {
            "name": given.name,
            "offset": offset,
            "holds_objects": given.array.dtype.hasobject,
            "axes": given.axes,
            "sparse_axis": given.sparse_axis,
            "feature_axis": given.feature_axis,
        }

    def axis(given: Axis) -> dict[str, Any]:
        return {
            "name": given.name,
            "kind": given.kind,
            "size": given.size,
            "is_batch": given.is_batch,
            "has_vocabulary": given.has_vocabulary,
            "lengths": given.lengths and values(given.lengths),
        }

    parts = []
    for part in computed.parts:
        tensors = {name: values(tensor) for name, tensor in part.tensors.items()}
        parts.append({"tags": part.tags, "tensors": tensors, "axes": [axis(given) for given in part.axes]})
    end = computed.end.position, computed.end.chunk, computed.end.batches
    return json.dumps({"end": end, "parts": parts}).encode() + b"\n" + arrays.getvalue()


def _storable(values: Values) -> Array:
    if not values.array.dtype.hasobject:
        return values.array
    if not all(isinstance(item, str) for item in values.array.flat):
        raise UserError(
            f"The output {values.name!r} holds Python objects, which forward_resume_dir cannot keep. "
            "Mark numbers or strings, or remove that key."
        )
    return np.array(values.array.tolist(), str).reshape(values.array.shape)


def _decode(content: bytes) -> Computed:
    line, _, rest = content.partition(b"\n")
    described = json.loads(line)
    arrays = io.BytesIO(rest)

    def values(stored: dict[str, Any]) -> Values:
        arrays.seek(stored["offset"])
        array = np.load(arrays, allow_pickle=False)
        if stored["holds_objects"]:
            array = array.astype(object)
        return Values(stored["name"], array, tuple(stored["axes"]), stored["sparse_axis"], stored["feature_axis"])

    def axis(stored: dict[str, Any]) -> Axis:
        lengths = stored["lengths"] and values(stored["lengths"])
        return Axis(
            stored["name"], stored["kind"], stored["size"], stored["is_batch"], stored["has_vocabulary"], lengths
        )

    parts = []
    for part in described["parts"]:
        tensors = {name: values(stored) for name, stored in part["tensors"].items()}
        parts.append(BatchOutputs(part["tags"], tensors, [axis(stored) for stored in part["axes"]]))
    return Computed(Cursor(*described["end"]), parts)
