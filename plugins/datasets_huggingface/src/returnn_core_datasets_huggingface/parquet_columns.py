"""Which columns of a parquet file are the audio, the text, the tag and the duration."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa

from returnn_core import UserError
from returnn_core.kit import Array, error_context, examples
from returnn_core_datasets_huggingface.decoded_audio import is_decoded_audio
from returnn_core_datasets_huggingface.features import Content, can_hold_audio, describe, feature_type, is_audio_struct
from returnn_core_datasets_huggingface.parquet_files import ParquetFile

_OTHER_TEXT_COLUMNS = ("sentence", "transcription", "transcript", "normalized_text", "raw_text")
_WEBDATASET_TEXT_COLUMNS = ("txt", "json.text")  # What the hub makes of such shards.


class NoTagsError(UserError):
    """A column that is sound, but whose values cannot be tags."""


def find_audio_column(file: ParquetFile) -> str:
    found = [name for name in file.types if feature_type(file.features.get(name)) == "Audio"]
    found = found or [name for name, arrow_type in file.types.items() if _is_marked_by_type(arrow_type)]
    if "audio" in file.types and len(found) != 1:
        return "audio"
    if len(found) != 1:
        raise UserError(
            f"{file.name} has {len(found)} columns that are marked as audio. "
            f"Name one in audio_column, or set audio=None. The columns are {examples(file.types, 30)}."
        )
    return found[0]


def find_text_column(file: ParquetFile, is_needed: bool) -> str | None:
    if "text" in file.types:
        return "text"
    found = [name for name in _OTHER_TEXT_COLUMNS if name in file.types]
    found = found or [name for name in _WEBDATASET_TEXT_COLUMNS if name in file.types]
    if len(found) > 1:
        raise UserError(f"{file.name} has the texts {examples(found, 5)}. Name one in text_column.")
    if is_needed and not found:
        raise UserError(
            f"{file.name} has no column 'text'. Name another in text_column, or set targets=None. "
            f"The columns are {examples(file.types, 30)}."
        )
    return found[0] if found else None


def find_duration_column(file: ParquetFile) -> str | None:
    """A column of that name may also hold something else, such as "00:01:30"."""
    arrow_type = file.types.get("duration", pa.null())
    if pa.types.is_floating(arrow_type) or pa.types.is_integer(arrow_type):
        return "duration"
    return None


def check_audio(file: ParquetFile, column: str) -> None:
    arrow_type = file.type_of(column)
    if not can_hold_audio(arrow_type) and not is_decoded_audio(arrow_type):
        raise UserError(
            f"{file.name}: the column {column!r} has the type {arrow_type!s:.200}. "
            "Name a column of encoded files or of paths in audio_column."
        )


def read_texts(file: ParquetFile, column: str) -> Iterator[pa.Array]:
    """A class label gives its name."""
    content = _content(file, column)
    if content.axes or not (content.dtype == "string" or content.labels):
        raise UserError(f"{file.name}: the column {column!r} has {content}. Name a column of texts in text_column.")
    for piece in file.column(column):
        if content.labels:
            names = dict(enumerate(content.labels))
            piece = pa.array([names.get(index) for index in piece.to_pylist()])
        yield piece.cast(pa.large_string())


def read_tags(file: ParquetFile, column: str) -> list[str]:
    content = _content(file, column)
    if content.axes or not (content.dtype == "string" or "int" in content.dtype):
        raise NoTagsError(f"{file.name}: the column {column!r} has {content}. Name a column of texts in tag_column.")
    tags = [tag for piece in file.column(column) for tag in piece.to_pylist()]
    for row, tag in enumerate(tags):
        if tag is None or "\0" in str(tag):
            raise NoTagsError(f"{file.name}, row {row}: the tag is {tag!r:.80}. Name another column in tag_column.")
    return [str(tag) for tag in tags]


def read_durations(file: ParquetFile, column: str) -> Iterator[Array]:
    """A null gives NaN."""
    content = _content(file, column)
    if content.axes or content.dtype == "string":
        raise UserError(f"{file.name}: the column {column!r} has {content}. Name one of seconds in duration_column.")
    for piece in file.column(column):
        yield np.asarray(piece.to_numpy(zero_copy_only=False), np.float64)


def _is_marked_by_type(arrow_type: pa.DataType) -> bool:
    return is_audio_struct(arrow_type) or is_decoded_audio(arrow_type)


def _content(file: ParquetFile, column: str) -> Content:
    arrow_type = file.type_of(column)
    if pa.types.is_null(arrow_type):  # What pandas writes for texts that are all missing.
        return Content("string")
    with error_context(f"{file.name}, column {column!r}"):
        return describe(arrow_type, file.features.get(column))
