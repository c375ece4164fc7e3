"""An encoder for everything that RASR can write, which shares no code with the reader."""

import gzip
import itertools
import struct

import numpy as np

from returnn_core import open_dataset
from support import ROOT

RECORDED = ROOT / "tests" / "conformance" / "datasets-2"
FILES = RECORDED / "files"
ARCHIVES = RECORDED / "archives"
LABELING = {
    "silence_phone": "[SILENCE]",
    "allophone_file": FILES / "allophones",
    "state_tying_file": FILES / "tying-small",
}


def u32(*values):
    return struct.pack(f"<{len(values)}I", *values)


def string(text):
    raw = text.encode() if isinstance(text, str) else text
    return u32(len(raw)) + raw


def var(value):
    return bytes([value]) if value < 128 else bytes([value & 127 | 128]) + var(value >> 7)


def archive_bytes(entries, packed=False, table=True):
    """`entries` are pairs of name and content. An empty name makes a hole."""
    data = b"SP_ARC1\0" + bytes([table])
    rows = []
    for name, content in entries:
        payload = gzip.compress(content, mtime=0) if packed and name else content
        sizes = u32(len(content), len(payload) if packed and name else 0)
        data += u32(0xAA55AA55) + string(name)
        if name:
            rows.append(string(name) + struct.pack("<Q", len(data)) + sizes)
        data += sizes + u32(0) + payload + u32(0x55AA55AA)
    if not table:
        return data
    listing = u32(len(rows)) + b"".join(rows)
    return data + listing + u32(0) + struct.pack("<QQ", len(data) + len(listing), len(data))


def write_archive(path, entries, **options):
    path.write_bytes(archive_bytes(entries.items() if isinstance(entries, dict) else entries, **options))
    return path


def feature_block(frames):
    packets = [u32(len(row)) + struct.pack(f"<{len(row)}fdd", *row, t, t + 0.5) for t, row in enumerate(frames)]
    return string("vector-f32") + u32(len(frames)) + b"".join(packets)


def alignment_block(body, magic=b"ALIGNRLE", emissions=()):
    if magic == b"AALPHRLE":
        used = sorted(set(emissions))
        body += var(len(used)) + b"".join(var(emission) + string(f"a{{#+#}}.{emission}") for emission in used)
    return string("flow-alignment") + u32(1) + magic + body + struct.pack("<dd", 0, 1)


def runs(emissions, times=None):
    """Repeated emissions become runs, and the others lists."""
    times = range(len(emissions)) if times is None else times
    body = u32(len(emissions))
    expected = 0
    for _, stretch in itertools.groupby(enumerate(zip(times, emissions, strict=True)), lambda i: i[1][0] - i[0]):
        items = [item for _, item in stretch]
        if items[0][0] != expected:
            body += b"\0" + u32(items[0][0])
        expected = items[-1][0] + 1
        groups = [list(group) for _, group in itertools.groupby(emission for _, emission in items)]
        for repeated, alike in itertools.groupby(groups, lambda group: len(group) > 1):
            if repeated:
                body += b"".join(struct.pack("<bI", -len(p), p[0]) for group in alike for p in _cut(group, 128))
            else:
                body += b"".join(bytes([len(p)]) + u32(*p) for p in _cut([group[0] for group in alike], 127))
    return body


def _cut(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def weighted(items, version=2):
    body = u32(2**31 + version) + var(len(items))
    expected = 0
    for time, group in itertools.groupby(items, lambda item: item[0]):
        group = list(group)
        body += var(2 * len(group)) if time == expected else var(2 * len(group) + 1) + var(time)
        for _, emission, weight in group:
            body += var(emission)
            body += struct.pack("<f", weight) if version == 2 else struct.pack("<H", round(weight * 65535))
        expected = time + 1
    return body


def cache_spec(filename, **stream):
    return {"class": "SprintCacheDataset", "data": {"data": {"filename": filename, **stream}}}


def alignment_spec(filename, **labeling):
    return cache_spec(filename, data_type="align", allophone_labeling=LABELING | labeling)


def read_all(spec, key="data", epoch=1):
    with open_dataset(spec) as dataset:
        return {seq.tag: np.asarray(seq.data[key]).tolist() for seq in dataset.epoch(epoch)}
