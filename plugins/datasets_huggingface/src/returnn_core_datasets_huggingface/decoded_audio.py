"""Audio that is stored as samples. The library `datasets` writes that when a `map` has decoded the column."""

import io

import numpy as np
import pyarrow as pa

from returnn_core_datasets_huggingface.features import is_list

_MAX_RATE = 1_000_000


def is_decoded_audio(arrow_type: pa.DataType) -> bool:
    if not pa.types.is_struct(arrow_type):
        return False
    types = {field.name: field.type for field in arrow_type}
    if not types.keys() >= {"array", "sampling_rate"} or not is_list(types["array"]):
        return False
    return bool(pa.types.is_floating(types["array"].value_type) and pa.types.is_integer(types["sampling_rate"]))


def as_wav(value: pa.StructScalar) -> bytes | None:
    """So that it is kept and read like any other recording. None if it lacks the samples or a rate."""
    import soundfile  # Encoded FLAC and Vorbis never need it.

    if not value.is_valid or not value["array"].is_valid:
        return None
    rate = value["sampling_rate"].as_py()
    if rate is None or not 0 < rate <= _MAX_RATE:
        return None
    samples = value["array"].values.to_numpy(zero_copy_only=False).astype(np.float32)
    file = io.BytesIO()
    soundfile.write(file, samples, rate, "FLOAT", format="WAV")
    return file.getvalue()
