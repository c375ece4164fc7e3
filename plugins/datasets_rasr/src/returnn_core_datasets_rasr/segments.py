"""The segments of several archives as one list with random access."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np

from returnn_core.kit import FilePath, Indices, PackedStrings, examples, log, try_each
from returnn_core_datasets_rasr.archive import Archive
from returnn_core_datasets_rasr.bundle import is_bundle, read_bundle
from returnn_core_datasets_rasr.container import Entry

T = TypeVar("T")

ATTRIBUTES = ".attribs"  # The entry with this suffix describes a segment, and is none itself.


class Segments:
    """Takes archives and bundles. A name that occurs twice keeps its first place and has the later content."""

    def __init__(self, paths: Sequence[FilePath]) -> None:
        self._archives: list[Archive] = []
        for path in paths:
            self._archives += map(Archive, read_bundle(path) if is_bundle(path) else [path])
        rows: dict[str, tuple[int, ...]] = {}
        repeated = []

        def add(number: int) -> None:
            for name, position, size, packed_size in self._archives[number].entries().values():
                if name.endswith(ATTRIBUTES):
                    continue
                if name in rows:
                    repeated.append(name)
                rows[name] = (number, position, size, packed_size)

        try_each(add, range(len(self._archives)), "archives cannot be read")
        if repeated:
            log.warning("Several archives of %s hold %s. The last one counts.", paths[0], examples(repeated))
        self.names = PackedStrings.of(rows)
        self._rows = np.array(list(rows.values()), np.int64).reshape(-1, 4)

    @property
    def sizes(self) -> Indices:
        """The bytes of each segment's content."""
        return self._rows[:, 2]

    def read(self, index: int, decode: Callable[[bytes], T]) -> T:
        number, position, size, packed_size = self._rows[index].tolist()
        archive: Archive = self._archives[number]
        return archive.read(Entry(self.names[index], position, size, packed_size), decode)

    def contents(self, indices: Indices) -> list[bytes]:
        """The content of each segment, for which each archive is opened once."""
        numbers, *columns = self._rows[indices].T.tolist()
        wanted = defaultdict(list)
        for number, entry in zip(numbers, zip(self.names.take(indices), *columns, strict=True), strict=True):
            wanted[number].append(entry)
        contents = {number: iter(self._archives[number].contents(entries)) for number, entries in wanted.items()}
        return [next(contents[number]) for number in numbers]

    def reorder(self, names: PackedStrings) -> None:
        """Take the order of `names`, which are the same as ours."""
        places = {name: index for index, name in enumerate(self.names)}
        self._rows = self._rows[[places[name] for name in names]]
        self.names = names
