"""RASR's caches and its trainer as datasets."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_rasr.alignments import Alignment, decode_alignment
    from returnn_core_datasets_rasr.allophones import AllophoneLabeling, read_allophones, split_emissions
    from returnn_core_datasets_rasr.archive import Archive
    from returnn_core_datasets_rasr.bundle import is_bundle, read_bundle
    from returnn_core_datasets_rasr.container import Entry
    from returnn_core_datasets_rasr.features import Features, decode_features
    from returnn_core_datasets_rasr.writer import ArchiveWriter

__all__ = [
    "Alignment",
    "AllophoneLabeling",
    "Archive",
    "ArchiveWriter",
    "Entry",
    "Features",
    "decode_alignment",
    "decode_features",
    "is_bundle",
    "read_allophones",
    "read_bundle",
    "split_emissions",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "Alignment": "alignments",
        "AllophoneLabeling": "allophones",
        "Archive": "archive",
        "ArchiveWriter": "writer",
        "Entry": "container",
        "Features": "features",
        "decode_alignment": "alignments",
        "decode_features": "features",
        "is_bundle": "bundle",
        "read_allophones": "allophones",
        "read_bundle": "bundle",
        "split_emissions": "allophones",
    },
)
