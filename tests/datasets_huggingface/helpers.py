import io
import json

import numpy as np
import pyarrow as pa
import soundfile

from returnn_core import open_dataset
from support import ROOT

SAVED = ROOT / "tests" / "conformance" / "datasets-2" / "files"
AUDIO = {"_type": "Audio"}
SAMPLES = {"dtype": "float32", "shape": [None]}
TEXT = {"dtype": "string", "shape": []}


def noise(seed, frames=400, channels=1):
    """Samples that 16 bits hold exactly."""
    return (np.random.default_rng(seed).integers(-9000, 9000, (frames, channels)) / 2**15).astype(np.float32)


def wav(samples, rate=8000):
    content = io.BytesIO()
    soundfile.write(content, samples, rate, "PCM_16", format="WAV")
    return content.getvalue()


def table(columns, **features):
    return pa.table(columns, metadata={"huggingface": json.dumps({"info": {"features": features}})})


def write_arrow(path, columns, batch_size=2, writer=pa.ipc.new_stream, **features):
    content = table(columns, **features)
    with writer(str(path), content.schema) as stream:
        stream.write_table(content, batch_size)
    return path


def spec(dataset_opts, data_format, **options):
    return {"class": "HuggingFaceDataset", "dataset_opts": dataset_opts, "data_format": data_format, **options}


def read_all(dataset_dict, **order):
    with open_dataset(dataset_dict) as dataset:
        return list(dataset.epoch(1, **order))


def tags(dataset_dict, **order):
    return [seq.tag for seq in read_all(dataset_dict, **order)]


def values(dataset_dict, key, **order):
    return [seq.data[key].tolist() for seq in read_all(dataset_dict, **order)]
