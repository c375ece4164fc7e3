"""Reads the segments of a Bliss corpus, the XML format of RASR."""

import os
from collections.abc import Iterator
from contextlib import suppress
from decimal import Decimal, InvalidOperation
from xml.etree import ElementTree

import attrs

from returnn_core import UserError
from returnn_core.kit import examples, log, read_bytes
from returnn_core_datasets_audio.index import MAX_DURATION

MAX_NESTING = 50  # Of subcorpora and included files.


@attrs.frozen
class Segment:
    tag: str
    text: str
    speaker: str | None
    recording: str
    audio: str | None
    start: Decimal  # Not floats, whose differences would change some sort lengths.
    end: Decimal  # May be infinite.
    track: int | None
    has_orth: bool


@attrs.frozen
class _Scope:
    file: str
    prefix: str = ""
    speaker: str | None = None
    depth: int = 0

    def inside(self, element: ElementTree.Element) -> "_Scope":
        name = element.get("name", "").strip()
        if not name:
            raise UserError(f"{self.file}: a <{element.tag}> in {self.prefix or 'the file'!r} has no name. Add one.")
        return _Scope(self.file, f"{self.prefix}{name}/", self.speaker_of(element), self.depth + 1)

    def speaker_of(self, element: ElementTree.Element) -> str | None:
        speaker = element.find("speaker")
        return self.speaker if speaker is None else speaker.get("name")


def read_segments(path: str) -> list[Segment]:
    root = _parse(path)
    segments = list(_in_corpus(root, _Scope(path).inside(root)))
    untranscribed = [segment.tag for segment in segments if not segment.has_orth]
    if untranscribed:
        log.warning("%s: segments with no <orth> get an empty text: %s.", path, examples(untranscribed))
    return segments


def _parse(path: str) -> ElementTree.Element:
    content = read_bytes(path)
    try:
        # XML names its own encoding, so it stays bytes. The parser would refuse blank lines before that name.
        root = ElementTree.fromstring(content.removeprefix(b"\xef\xbb\xbf").lstrip())
    except (ElementTree.ParseError, LookupError, ValueError) as error:
        raise UserError(f"{path} is not well-formed XML: {error}. Correct it.") from None
    if root.tag != "corpus":
        raise UserError(f"{path} starts with <{root.tag}>, not <corpus>. Name a Bliss corpus.")
    return root


def _in_corpus(corpus: ElementTree.Element, scope: _Scope) -> Iterator[Segment]:
    if scope.depth > MAX_NESTING:
        raise UserError(f"{scope.file}: subcorpora or includes nest over {MAX_NESTING} deep. Does it include itself?")
    for child in corpus:
        if child.tag == "recording":
            yield from _in_recording(child, scope.inside(child))
        elif child.tag == "subcorpus":
            yield from _in_corpus(child, scope.inside(child))
        elif child.tag == "include":
            file = os.path.join(os.path.dirname(scope.file), child.get("file", ""))
            root = _parse(file)
            yield from _in_corpus(root, _Scope(file, scope.prefix, scope.speaker_of(root), scope.depth + 1))
        elif child.tag == "segment":
            raise UserError(f"{scope.file}: a <segment> in {scope.prefix!r} is outside any <recording>. Move it.")


def _in_recording(recording: ElementTree.Element, scope: _Scope) -> Iterator[Segment]:
    audio = recording.get("audio", "").strip() or None
    if audio and not os.path.exists(audio):
        audio = os.path.join(os.path.dirname(scope.file), audio)
    for number, segment in enumerate(recording.findall("segment"), start=1):
        tag = scope.prefix + segment.get("name", str(number)).strip()
        place = f"{scope.file}, segment {tag!r}"
        start, end = _times(segment, place)
        orth = segment.find("orth")
        words = [] if orth is None else "".join(orth.itertext()).split()
        yield Segment(
            tag=tag,
            text=" ".join(words),
            speaker=scope.speaker_of(segment),
            recording=recording.attrib["name"].strip(),
            audio=audio,
            start=start,
            end=end,
            track=_track(segment, place),
            has_orth=orth is not None,
        )


def _track(segment: ElementTree.Element, place: str) -> int | None:
    track = segment.get("track", "").strip()
    if not track:
        return None
    if not track.isdecimal():
        raise UserError(f"{place}: the track is {track!r}. Count the channels from 0.")
    return int(track)


def _times(segment: ElementTree.Element, place: str) -> tuple[Decimal, Decimal]:
    start, end = segment.get("start", "0"), segment.get("end", "inf")
    with suppress(InvalidOperation):
        if 0 <= Decimal(start) <= Decimal(end) and Decimal(start) < MAX_DURATION:
            if Decimal(end) >= MAX_DURATION:
                end = "inf"
            return Decimal(start), Decimal(end)
    raise UserError(f"{place}: it starts at {start!r} and ends at {end!r}. Give ascending seconds, such as 1.5.")
