"""Arrow files, mapped into memory. Opening one reads the headers of its batches, and none of their values."""

from collections.abc import Mapping

import attrs
import pyarrow as pa

from returnn_core import UserError
from returnn_core.kit import FileStamp, require_file
from returnn_core_datasets_huggingface.damage import REMEDY, reading
from returnn_core_datasets_huggingface.features import Feature, stored_features

_FILE_FORMAT_MAGIC = b"ARROW1"
_PARQUET_MAGIC = b"PAR1"


@attrs.frozen(eq=False)
class Shard:
    """The rows of one file, or of a dataset that the library has made."""

    name: str
    types: Mapping[str, pa.DataType]
    features: Mapping[str, Feature]
    batches: list[pa.RecordBatch]
    stamps: list[FileStamp]  # Of the files that the batches are mapped from.


def open_shard(path: str) -> Shard:
    name = require_file(path)
    stamp = FileStamp(name)
    # The mapping outlives the descriptor, so any number of files can be open.
    with reading(f"{name}, schema", stamp), pa.memory_map(name) as file:
        magic = file.read(len(_FILE_FORMAT_MAGIC))
        file.seek(0)
        if magic.startswith(_PARQUET_MAGIC):
            raise UserError(f"{name} is a parquet file. Use ParquetDataset, or a dict of arguments to load_dataset.")
        if magic == _FILE_FORMAT_MAGIC:
            reader = pa.ipc.open_file(file)
            batches = _indexed_batches(reader, name)
        else:
            reader = pa.ipc.open_stream(file)
            batches = _streamed_batches(reader, file, name)
        types = dict(zip(reader.schema.names, reader.schema.types, strict=True))
        return Shard(name, types, stored_features(reader.schema, name), batches, [stamp])


def _indexed_batches(reader: pa.ipc.RecordBatchFileReader, name: str) -> list[pa.RecordBatch]:
    batches = []
    for number in range(reader.num_record_batches):
        with reading(f"{name}, batch {number}", None):
            batches.append(reader.get_batch(number))
            batches[-1].validate()
    return batches


def _streamed_batches(reader: pa.ipc.RecordBatchStreamReader, file: pa.NativeFile, name: str) -> list[pa.RecordBatch]:
    batches = []
    while True:
        start = file.tell()
        with reading(f"{name}, byte {start}", None):
            batch = next(reader, None)
            if batch is None:
                break
            batch.validate()  # That the buffers are large enough for the rows that it claims.
        batches.append(batch)
    # pyarrow takes a file that is cut between batches as whole, and stops at zeros within one.
    if file.tell() == start:
        raise UserError(f"{name}, byte {start}: the file is cut, as the mark of its end is missing. {REMEDY}")
    if file.tell() != file.size():
        raise UserError(f"{name}, byte {start}: the rows end here, but the file goes on. {REMEDY}")
    return batches
