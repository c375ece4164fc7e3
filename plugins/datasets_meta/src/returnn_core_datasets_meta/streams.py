"""Building blocks for epochs that are streams."""

from abc import abstractmethod
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing
from typing import TypeAlias

from returnn_core import Seq, UserError
from returnn_core.kit import Epoch, error_context

Numbered: TypeAlias = Generator[tuple[int, Seq], None, None]


class NumberedStream(Epoch):
    """A stream that counts its own positions, so that it can pass `start` on and leave gaps for skipped sequences."""

    @abstractmethod
    def produce(self, start: int, threads: int | None) -> Numbered: ...

    def numbered(self, start: int = 0, threads: int | None = None) -> Numbered:
        with error_context(self.place):
            yield from self.produce(start, threads)

    def stream(self) -> Iterator[Seq]:
        return iter(self)


def as_asked(epoch: Epoch, tags: Sequence[str] | None, start: int, threads: int | None) -> Numbered:
    """`epoch.numbered`, checked against `tags`. Users' classes may ignore a given order, and so pair the wrong data."""
    name, reached = epoch.dataset.name, start
    remedy = "Make it follow the seq_list that it is given, or let it decide the order."
    with closing(epoch.numbered(start, threads)) as numbered:
        for position, seq in numbered:
            if tags is not None and (position >= len(tags) or seq.tag != tags[position]):
                wanted = repr(tags[position]) if position < len(tags) else "the end"
                raise UserError(f"{name!r} gave {seq.tag!r} in place of {wanted}. {remedy}")
            reached = position + 1
            yield position, seq
    if tags is not None and reached + epoch.dataset.skip_bad_seqs < len(tags):
        raise UserError(f"{name!r} ended before {tags[reached]!r}. {remedy}")
