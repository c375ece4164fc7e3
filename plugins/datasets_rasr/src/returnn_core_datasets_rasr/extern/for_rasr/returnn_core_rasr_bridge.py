"""The module that RASR imports. It writes each segment to a pipe that the parent reads.

RASR's Python may be old and have nothing but NumPy, so this file stands alone and keeps to the syntax of Python 3.6.
RASR passes all arguments by keyword, and fixes their names.

A message is a u32 byte count, a JSON object of that size, and the raw arrays that its "arrays" entry describes.
"""

import json
import os
import struct
from typing import Any

import numpy as np

_TARGET_MODES = ("target-alignment", "target-segment-orth", "target-generic", "unsupervised")


class _Sender:
    """Also the object that RASR calls on the control route."""

    pipe: Any = None
    output_dim = -1

    def connect(self, config: str) -> None:
        if self.pipe is None:
            descriptor = int(config.partition("fd:")[2])
            os.set_inheritable(descriptor, False)
            self.pipe = os.fdopen(descriptor, "wb")

    def send(self, kind: str, arrays: Any = (), **fields: Any) -> None:
        described = [[key, array.dtype.str, array.shape] for key, array in arrays]
        header = json.dumps(dict(fields, kind=kind, arrays=described)).encode("ascii")
        self.pipe.write(struct.pack("<I", len(header)) + header)
        for _, array in arrays:
            self.pipe.write(array.tobytes())
        self.pipe.flush()

    def refuse(self, reason: str) -> None:
        self.send("refusal", reason=reason)
        raise RuntimeError(reason)

    def init_processing(self, output_dim: int = -1, **_: Any) -> None:
        self.output_dim = int(output_dim)

    def process_segment(
        self,
        name: Any,
        features: Any = None,
        alignment: Any = None,
        soft_alignment: Any = None,
        orthography: Any = None,
        speaker_name: Any = None,
        **_: Any,
    ) -> None:
        if features is None:
            self.refuse("RASR sends no features. Set extract-features = true in its config.")
        if soft_alignment is not None:
            self.refuse("RASR sends soft alignments. Set soft-alignments = false in its config.")
        arrays = [("data", np.asarray(features, "<f4").T)]
        if alignment is not None:
            arrays.append(("classes", np.asarray(alignment, "<u4")))
        for key, text in (("name", name), ("orth", orthography), ("speaker_name", speaker_name)):
            if isinstance(text, str):
                text = text.encode("utf-8", "surrogateescape")
            if text is not None:
                arrays.append((key, np.array(bytearray(text), np.uint8)))
        self.send("segment", arrays, output_dim=self.output_dim)

    def exit(self, **_: Any) -> None:
        self.send("exit")


_sender = _Sender()


def init(config: str, outputDim: int = -1, targetMode: str = "target-alignment", **_: Any) -> _Sender:
    """Both routes start here. Only the trainer route gives `outputDim` and `targetMode`."""
    _sender.connect(config)
    _sender.init_processing(outputDim)
    if targetMode not in _TARGET_MODES:
        modes = ", ".join(_TARGET_MODES)
        _sender.refuse(f"RASR's target-mode {targetMode} expects a model's outputs. Use one of {modes}.")
    return _sender


def getSegmentList(segmentList: Any, **_: Any) -> Any:
    return segmentList


def feedInputAndTargetAlignment(segmentName: Any, features: Any, targetAlignment: Any, **_: Any) -> None:
    _sender.process_segment(segmentName, features, alignment=targetAlignment)


def feedInputAndTargetSegmentOrth(segmentName: Any, features: Any, targetSegmentOrth: Any, **_: Any) -> None:
    _sender.process_segment(segmentName, features, orthography=targetSegmentOrth)


def feedInputAndTarget(
    segmentName: Any, features: Any, alignment: Any = None, orthography: Any = None, **_: Any
) -> None:
    """The speaker is dropped on this route, as in RETURNN."""
    _sender.process_segment(segmentName, features, alignment=alignment, orthography=orthography)


def feedInputUnsupervised(segmentName: Any, features: Any, **_: Any) -> None:
    _sender.process_segment(segmentName, features)


def exit(**_: Any) -> None:  # noqa: A001
    _sender.exit()
