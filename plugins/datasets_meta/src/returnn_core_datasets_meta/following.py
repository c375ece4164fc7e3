"""Reading a stream that was told which sequences to give."""

from collections.abc import Sequence
from contextlib import closing

from returnn_core import UserError
from returnn_core.kit import Epoch, Numbered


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
