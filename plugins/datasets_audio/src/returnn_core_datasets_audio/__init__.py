"""OggZipDataset, audio features, a writer of archives, and the base for datasets of other corpus formats."""

from typing import TYPE_CHECKING

from returnn_core.kit import lazy_exports

if TYPE_CHECKING:
    from returnn_core_datasets_audio.clips import Clip
    from returnn_core_datasets_audio.dataset import OggZipDataset
    from returnn_core_datasets_audio.features import AudioFeatures
    from returnn_core_datasets_audio.paths import expand_paths
    from returnn_core_datasets_audio.resampling import resample
    from returnn_core_datasets_audio.source import RecordingSource, Row
    from returnn_core_datasets_audio.transcripts.folder import AUDIO_ENDINGS, find_audio_files
    from returnn_core_datasets_audio.transcripts.reading import Transcript, read_transcripts
    from returnn_core_datasets_audio.writer import OggZipWriter

__all__ = [
    "AUDIO_ENDINGS",
    "AudioFeatures",
    "Clip",
    "OggZipDataset",
    "OggZipWriter",
    "RecordingSource",
    "Row",
    "Transcript",
    "expand_paths",
    "find_audio_files",
    "read_transcripts",
    "resample",
]

__getattr__ = lazy_exports(
    __name__,
    {
        "AUDIO_ENDINGS": "transcripts.folder",
        "AudioFeatures": "features",
        "Clip": "clips",
        "OggZipDataset": "dataset",
        "OggZipWriter": "writer",
        "RecordingSource": "source",
        "Row": "source",
        "Transcript": "transcripts.reading",
        "expand_paths": "paths",
        "find_audio_files": "transcripts.folder",
        "read_transcripts": "transcripts.reading",
        "resample": "resampling",
    },
)
