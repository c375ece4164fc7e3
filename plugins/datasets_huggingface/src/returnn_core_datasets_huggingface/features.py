"""What a column holds, going by its Arrow type and by the "feature" that Hugging Face stores for it as JSON."""

import json
from collections.abc import Mapping
from typing import Any

import attrs
import numpy as np
import pyarrow as pa

from returnn_core import UserError
from returnn_core_datasets_huggingface.damage import REMEDY

Feature = Any  # Parsed JSON, such as {"_type": "ClassLabel", "names": ["no", "yes"]}.
Recording = bytes | str | None  # An encoded file, a path, or a null.

_ARRAY_FEATURES = ("Array2D", "Array3D", "Array4D", "Array5D")


@attrs.frozen
class Audio:
    decode: bool = True
    sampling_rate: int | None = None  # The rate to resample to.
    ignored_rate: Any = None  # `sample_rate`, which configs often have and Hugging Face drops.


@attrs.frozen
class Content:
    """The arrays that a column's values make."""

    dtype: str
    axes: int = 0
    dim: int | None = None
    labels: tuple[str, ...] | None = None
    audio: Audio | None = None

    def __str__(self) -> str:
        parts = [f"{self.dtype} with {self.axes} axes"]
        if self.audio is not None:
            parts.append("from audio")
        if self.dim is not None:
            parts.append(f"and dim {self.dim}")
        return " ".join(parts)


def stored_features(schema: pa.Schema, name: str) -> Mapping[str, Feature]:
    """The features in the metadata of a file. Files from other programs have none."""
    try:
        features = json.loads((schema.metadata or {}).get(b"huggingface", "{}")).get("info", {}).get("features", {})
        return dict(features)
    except (ValueError, TypeError, AttributeError, RecursionError):
        raise UserError(f"{name}, schema: the metadata 'huggingface' is damaged. {REMEDY}") from None


def feature_type(feature: Feature) -> Any:
    return feature.get("_type") if isinstance(feature, Mapping) else None


def is_list(arrow_type: pa.DataType) -> bool:
    return isinstance(arrow_type, pa.ListType | pa.LargeListType | pa.FixedSizeListType)


def is_text(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.string(), pa.large_string(), pa.string_view())


def is_binary(arrow_type: pa.DataType) -> bool:
    return arrow_type in (pa.binary(), pa.large_binary(), pa.binary_view())


def is_audio_struct(arrow_type: pa.DataType) -> bool:
    if not pa.types.is_struct(arrow_type):
        return False
    types = {field.name: field.type for field in arrow_type}
    if "bytes" not in types or len(types) != len(arrow_type):
        return False
    holds_bytes = is_binary(types["bytes"]) or pa.types.is_null(types["bytes"])
    path = types.get("path", pa.null())
    return holds_bytes and (is_text(path) or pa.types.is_null(path))


def can_hold_audio(arrow_type: pa.DataType) -> bool:
    return is_audio_struct(arrow_type) or is_binary(arrow_type) or is_text(arrow_type)


def recording_of(value: pa.Scalar) -> Recording:
    """If a value has bytes, its path is only a name."""
    stored = value.as_py()
    if isinstance(stored, dict):
        stored = stored.get("path") if stored["bytes"] is None else stored["bytes"]
    if isinstance(stored, bytes) or (isinstance(stored, str) and "\0" not in stored):  # No path has a NUL.
        return stored
    return None


def plain(array: pa.Array) -> pa.Array:
    """The same values, in a type that all of pyarrow's functions take."""
    if isinstance(array, pa.ExtensionArray):
        return array.storage
    if isinstance(array, pa.DictionaryArray):
        return array.dictionary_decode()
    if array.type == pa.string_view():
        return array.cast(pa.large_string())
    if array.type == pa.binary_view():
        return array.cast(pa.large_binary())
    return array


def describe(arrow_type: pa.DataType, feature: Feature) -> Content:
    if isinstance(arrow_type, pa.BaseExtensionType):
        return describe(arrow_type.storage_type, feature)
    if pa.types.is_dictionary(arrow_type):
        return describe(arrow_type.value_type, feature)
    if feature_type(feature) == "Audio":
        return _audio(arrow_type, feature)
    if is_list(arrow_type):
        return _list(arrow_type, feature)
    if is_text(arrow_type):
        return Content("string")
    if pa.types.is_integer(arrow_type) and feature_type(feature) == "ClassLabel":
        if not isinstance(feature.get("names"), list):
            raise UserError(f"its ClassLabel has no list of names. {REMEDY}")
        names = tuple(map(str, feature["names"]))
        return Content(_dtype(arrow_type), dim=len(names), labels=names)
    if pa.types.is_integer(arrow_type) or pa.types.is_floating(arrow_type) or pa.types.is_boolean(arrow_type):
        return Content(_dtype(arrow_type))
    raise UserError(
        f"its type is {arrow_type!s:.200}. Use a column of numbers, text, lists of these, or audio. "
        "For encoded audio, cast the column to {'_type': 'Audio'}."
    )


def _dtype(arrow_type: pa.DataType) -> str:
    return str(np.dtype(arrow_type.to_pandas_dtype()).name)


def _list(arrow_type: pa.DataType, feature: Feature) -> Content:
    item_feature = None
    if isinstance(feature, list) and feature:  # Before version 4, the library wrote a list so, too.
        item_feature = feature[0]
    elif isinstance(feature, Mapping):
        item_feature = feature.get("feature")
    item = describe(arrow_type.value_type, item_feature)
    if item.audio is not None:
        raise UserError("it has a list of recordings in each row. Give each recording a row of its own.")
    dim = item.dim
    if feature_type(feature) in _ARRAY_FEATURES and isinstance(feature.get("shape"), list | tuple):
        dim = next(reversed(feature["shape"]), None)
    elif dim is None and pa.types.is_fixed_size_list(arrow_type):
        dim = arrow_type.list_size
    return attrs.evolve(item, axes=item.axes + 1, dim=dim)


def _audio(arrow_type: pa.DataType, feature: Mapping[str, Any]) -> Content:
    if not can_hold_audio(arrow_type):
        raise UserError(f"its type is {arrow_type!s:.200}, which is not audio. Use a column of encoded files or paths.")
    rate = feature.get("sampling_rate")
    if rate is not None and (not isinstance(rate, int) or rate < 1):
        raise UserError(f"its sampling_rate is {rate!r:.40}. Use a whole number of Hz, or None.")
    if not feature.get("decode", True):
        return Content("uint8", 1, audio=Audio(decode=False))
    if not feature.get("mono", True) or feature.get("num_channels") not in (None, 1):
        raise UserError("its feature asks for several channels. Cast it to {'_type': 'Audio'}, which mixes them.")
    return Content("float32", 1, audio=Audio(sampling_rate=rate, ignored_rate=feature.get("sample_rate")))
