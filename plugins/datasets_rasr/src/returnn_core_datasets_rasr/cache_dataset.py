"""SprintCacheDataset: features and alignments from RASR's caches."""

import zlib
from collections.abc import Mapping, Sequence
from typing import Any

from returnn_core import EpochContext, Seq, UserError
from returnn_core.kit import Array, Indices, error_context, examples, log, try_each
from returnn_core_datasets_rasr.cache_streams import AlignmentStream, FeatureStream, open_stream
from returnn_core_datasets_rasr.features import decode_features
from returnn_core_datasets_rasr.segments import Segments


class SprintCacheDataset:
    """A source with one data key for each entry of `data`: `{key: {"filename": ..., ...}}`.

    The archives of the key "data" give the tags and their order. `window` has no effect, as in RETURNN.
    """

    def __init__(self, data: Mapping[str, Mapping[str, Any]], window: int = 1) -> None:
        if not isinstance(data, Mapping) or "data" not in data:
            raise UserError("The option 'data' needs the key 'data'. Write it as {'data': {'filename': ...}}.")
        if window != 1:
            log.warning("SprintCacheDataset ignores window=%r, as in RETURNN. Stack frames in the model.", window)

        def opened(key: str) -> tuple[str, FeatureStream | AlignmentStream]:
            with error_context(f"data[{key!r}]"):
                return key, open_stream(key, data[key])

        self._readers = dict(try_each(opened, data))
        self._segments = self._readers["data"].segments
        for key, reader in self._readers.items():
            if reader.segments.names != self._segments.names:
                self._check_same_segments(key, reader.segments)
                reader.segments.reorder(self._segments.names)
        self.streams = {key: reader.stream for key, reader in self._readers.items()}

    def __len__(self) -> int:
        return len(self._segments.names)

    def tags(self) -> Sequence[str]:
        return self._segments.names

    def sort_lengths(self) -> Array:
        """Bytes, as in RETURNN. The table has no frame counts, and an entry's size does not tell its blocks."""
        return self._segments.sizes

    def fingerprint(self) -> dict[str, int]:
        """Tells a resumed run that a bundle's archives are others, which the bundle's own file does not."""
        return {key: zlib.crc32(reader.segments.sizes.tobytes()) for key, reader in self._readers.items()}

    def read(self, indices: Indices, epoch: EpochContext) -> list[Seq]:
        columns = {key: reader.read(indices) for key, reader in self._readers.items()}
        tags = self._segments.names.take(indices)
        return [Seq(tag, {key: arrays[row] for key, arrays in columns.items()}) for row, tag in enumerate(tags)]

    def frame_times(self, index: int) -> Array:
        """The start and end of each feature frame of the key "data", as (T, 2) seconds within the recording."""
        return self._segments.read(index, decode_features).times

    def _check_same_segments(self, key: str, segments: Segments) -> None:
        ours = set(self._segments.names)
        theirs = set(segments.names)
        for having, lacking, names in (("data", key, ours - theirs), (key, "data", theirs - ours)):
            if names:
                raise UserError(
                    f"The caches of {lacking!r} lack segments that those of {having!r} have: "
                    f"{examples(sorted(names))}. Use caches of one corpus, or join two datasets in a MetaDataset "
                    "with a seq_list_file."
                )
