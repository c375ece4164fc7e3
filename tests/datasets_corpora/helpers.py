"""Writes and reads small corpora."""

import io
import json
import tarfile

import numpy as np
import soundfile

from returnn_core import open_dataset
from support import ROOT

SAMPLES = ROOT / "tests" / "conformance" / "corpora"
RAW = {"features": "raw", "peak_normalization": False}
BYTES = {"class": "Utf8ByteTargets"}
RATE = 8000
RAMP = np.arange(2 * RATE, dtype=np.float32) / 32768  # 16 bits hold it exactly, and each sample tells its position.


def spec(name, path, **options):
    return {"class": name, "path": path, "audio": RAW, "targets": None, **options}


def read(name, path, **options):
    with open_dataset(spec(name, path, **options)) as dataset:
        return list(dataset.epoch(1))


def tags(seqs):
    return [seq.tag for seq in seqs]


def texts(seqs):
    return [seq.data["raw"].item() for seq in seqs]


def samples(seq):
    return seq.data["data"][:, 0]


def encoded(values=RAMP, kind="WAV", rate=RATE):
    file = io.BytesIO()
    soundfile.write(file, (values * 32768).astype(np.int16), rate, format=kind)
    return file.getvalue()


def write_lines(path, entries):
    path.write_text("".join(json.dumps(entry) + "\n" for entry in entries))
    return path


def write_tar(path, members, mode="w", kind=tarfile.PAX_FORMAT):
    with tarfile.open(path, mode, format=kind) as tar:
        for name, content in members.items() if isinstance(members, dict) else members:
            info = tarfile.TarInfo(name)
            info.size = len(content)
            tar.addfile(info, io.BytesIO(content))
    return path
