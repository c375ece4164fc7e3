"""From a cut to the features that were stored for it."""

from collections.abc import Callable

import attrs
import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array
from returnn_core_datasets_corpora.lhotse.schema import Cut, Features
from returnn_core_datasets_corpora.lhotse.storage import STORAGE_TYPES, Storage, parse_features

MAX_VALUES = 2**31 - 1

_REMEDY = "Give audio options to compute features from the recordings, or set stored_features=False for texts alone."


def stored_features(cut: Cut) -> Features | None:
    """Those of the cut, or of what a padded cut pads. Refuses those that we cannot give as Lhotse would."""
    found = [cut.features, *(stored_features(track.cut) for track in cut.audible_tracks())]
    features = next(filter(None, found), None)
    if features is None:
        return None
    sounds = [track for track in cut.audible_tracks() if track.cut.type != "PaddingCut"]
    if len(sounds) > 1 or any(track.snr is not None for track in sounds):
        raise UserError(f"mixing the stored features of a MixedCut is not supported. {_REMEDY}")
    if features.storage_type not in STORAGE_TYPES:
        raise UserError(
            f"the storage_type {features.storage_type!r} is not supported, only {', '.join(STORAGE_TYPES)}. {_REMEDY}"
        )
    return features


@attrs.frozen
class FeatureLoader:
    """`in_shar` gives a member's name and content."""

    storage: Storage
    in_shar: Callable[[], tuple[str, bytes]]

    def frames(self, cut: Cut) -> Array:
        features = stored_features(cut)
        if features is None:
            raise BadSequenceError(f"it has no stored features, unlike other cuts. {_REMEDY}")
        count = features.frames_in(cut.seconds())
        if cut.tracks:
            return self._padded(cut, features, count)
        if cut.start < features.start - 1e-3:
            raise BadSequenceError(f"it starts at {cut.start} s, but its features at {features.start} s. Correct that.")
        first = features.frames_in(max(0, cut.start - features.start))
        frames = self._read(features, first, first + count)
        if len(frames) == count - 1 > 0:  # Rounded times may ask for one frame more, and Lhotse repeats the last.
            return np.concatenate([frames, frames[-1:]])
        if len(frames) != count:
            raise BadSequenceError(f"it should have {count} frames, but {len(frames)} are stored. Compute them again.")
        return frames

    def _padded(self, cut: Cut, features: Features, count: int) -> Array:
        if count * features.num_features > MAX_VALUES:
            raise BadSequenceError(f"it has more than the limit of {MAX_VALUES:,} values. Check its times.")
        tracks = cut.audible_tracks()
        fill = next((track.cut.feat_value for track in tracks if track.cut.type == "PaddingCut"), 0.0)
        sound = next(track for track in tracks if track.cut.type != "PaddingCut")
        first = features.frames_in(sound.offset)
        frames = self.frames(sound.cut)[: count - first]
        padded = np.full((count, *frames.shape[1:]), fill, np.float32)
        padded[first : first + len(frames)] = frames
        return padded

    def _read(self, features: Features, first: int, stop: int) -> Array:
        if features.storage_type != "shar":
            return self.storage.frames(features, first, stop)
        name, content = self.in_shar()
        return parse_features(content, is_numpy=name.endswith(".npy"))[first:stop]
