"""Archives made with the plain libraries, so that the reader is not tested against our own writer."""

import io
import struct
import zipfile

import numpy as np
import soundfile

from returnn_core import open_dataset

RAW = {"features": "raw", "peak_normalization": False}


def noise(frames, channels=1, seed=0):
    samples = np.random.RandomState(seed).uniform(-0.5, 0.5, (frames, channels))
    return samples[:, 0] if channels == 1 else samples


def encoded(samples, rate=8000, container="OGG", subtype=None):
    buffer = io.BytesIO()
    with soundfile.SoundFile(buffer, "w", rate, samples[:1].size or 1, subtype, format=container) as file:
        for first in range(0, len(samples), 8000):
            file.write(samples[first : first + 8000])
    return buffer.getvalue()


def write_zip(path, members, method=zipfile.ZIP_STORED):
    with zipfile.ZipFile(path, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return path


def index_text(entries):
    return "[\n" + "".join(f"{entry!r},\n" for entry in entries) + "]\n"


def text_entries(count, prefix="s"):
    return [{"text": f"text {i}", "duration": 1.0, "seq_name": f"{prefix}{i}"} for i in range(count)]


def text_archive(path, entries, name=None):
    return write_zip(path, {f"{name or path.stem}.txt": index_text(entries)})


def audio_archive(path, files, duration=1.0):
    """The tag of each file is `tag-` and its name. None as its content leaves the member out."""
    entries = [{"text": "a b", "duration": duration, "file": name, "seq_name": f"tag-{name}"} for name in files]
    members = {f"{path.stem}/{name}": content for name, content in files.items() if content is not None}
    return write_zip(path, {f"{path.stem}.txt": index_text(entries), **members})


def opened(path, audio=None, targets=None, **options):
    return open_dataset({"class": "OggZipDataset", "path": path, "audio": audio, "targets": targets, **options})


def read_all(path, audio=None, targets=None, epoch=1, **options):
    with opened(path, audio, targets, **options) as dataset:
        return {seq.tag: seq.data for seq in dataset.plan(epoch)}


def texts(path, **options):
    return {tag: data["raw"].item() for tag, data in read_all(path, **options).items()}


def ogg_pages(content):
    pages = []
    while content:
        size = 27 + content[26] + sum(content[27 : 27 + content[26]])
        pages.append(content[:size])
        content = content[size:]
    return pages


def with_granule(page, granule):
    """The page with another position, and a checksum computed bit by bit as RFC 3533 defines it."""
    page = page[:6] + struct.pack("<q", granule) + page[14:22] + bytes(4) + page[26:]
    crc = 0
    for byte in page:
        crc ^= byte << 24
        for _ in range(8):
            crc = (crc << 1) ^ 0x104C11DB7 if crc & 0x80000000 else crc << 1
    return page[:22] + struct.pack("<I", crc) + page[26:]
