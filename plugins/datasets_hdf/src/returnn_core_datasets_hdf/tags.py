"""Loading all tags. HDF5 takes its time over each string and allows one thread, so helper processes share millions."""

import io
import json
import shutil
import subprocess
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import ExitStack, suppress
from itertools import pairwise
from typing import NamedTuple

from returnn_core import UserError
from returnn_core.kit import PackedStrings, data_threads
from returnn_core_datasets_hdf.handles import H5_ERRORS, KnownFile, open_hdf
from returnn_core_datasets_hdf.strings import terminated_blocks

_MIN_TAGS_PER_PROCESS = 1_500_000  # About twice as long as a process takes to start.


class _Span(NamedTuple):
    file: KnownFile
    start: int
    stop: int


def read_tags(files: Sequence[KnownFile], counts: Sequence[int]) -> PackedStrings:
    total = sum(counts)
    parts = max(1, min(data_threads(), total // _MIN_TAGS_PER_PROCESS))
    bounds = pairwise(total * part // parts for part in range(parts + 1))
    own, *others = (list(_spans(files, counts, start, stop)) for start, stop in bounds)
    joined = io.BytesIO()  # Grows in place and hands over its buffer, where joining blocks would need twice the memory.
    with ExitStack() as stack:
        helpers = [_start_helper(spans, stack) for spans in others]
        joined.writelines(_blocks(own))
        for spans, helper in zip(others, helpers, strict=True):
            if not (helper and _collect(helper, joined)):  # Reading here gives the tags, or the proper error.
                joined.writelines(_blocks(spans))
    return PackedStrings(joined.getvalue())


def _spans(files: Sequence[KnownFile], counts: Sequence[int], start: int, stop: int) -> Iterator[_Span]:
    for file, count in zip(files, counts, strict=True):
        if max(start, 0) < min(stop, count):
            yield _Span(file, max(start, 0), min(stop, count))
        start, stop = start - count, stop - count


def _blocks(spans: Iterable[_Span]) -> Iterator[bytes]:
    for file, start, stop in spans:
        file.check_unchanged()
        try:
            with open_hdf(file.path) as root:
                yield from terminated_blocks(root["seqTags"], start, stop)
        except H5_ERRORS as error:
            raise UserError(f"{file.path}: cannot read 'seqTags' ({error}). Copy or write the file again.") from None


def _start_helper(spans: list[_Span], stack: ExitStack) -> "subprocess.Popen[bytes] | None":
    with suppress(OSError):  # Such as a list of files that is too long for a command line.
        command = [sys.executable or "", "-P", "-m", __name__, *(json.dumps(span) for span in spans)]
        quiet = subprocess.DEVNULL
        helper = stack.enter_context(subprocess.Popen(command, stdin=quiet, stdout=subprocess.PIPE, stderr=quiet))
        stack.callback(helper.kill)
        return helper
    return None


def _collect(helper: "subprocess.Popen[bytes]", joined: io.BytesIO) -> bool:
    """Append the helper's tags, or nothing if it fails. Its first line, their size, exposes any other output."""
    before, output = joined.tell(), helper.stdout or io.BytesIO()
    announced = output.readline()
    shutil.copyfileobj(output, joined, 1 << 20)
    if announced == b"%d\n" % (joined.tell() - before):
        return True
    joined.truncate(joined.seek(before))
    return False


if __name__ == "__main__":
    asked = [_Span(KnownFile(*file), start, stop) for file, start, stop in map(json.loads, sys.argv[1:])]
    blocks = list(_blocks(asked))  # All first, as the parent reads the pipe only after its own share.
    sys.stdout.buffer.writelines([b"%d\n" % sum(map(len, blocks)), *blocks])
