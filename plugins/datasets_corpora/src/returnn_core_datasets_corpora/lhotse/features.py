"""From a cut to the features that were stored for it."""

from collections.abc import Callable

import attrs
import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array
from returnn_core_datasets_corpora.lhotse.schema import Cut, Features, to_frames
from returnn_core_datasets_corpora.lhotse.storage import STORAGE_TYPES, Storage, parse_features

MAX_VALUES = 2**31 - 1

_LOG_ENERGY_TYPES = ("fbank", "kaldi-fbank", "kaldifeat-fbank", "librosa-fbank")
_LEAST_ENERGY = 1e-10
_REMEDY = "Give audio options to compute features from the recordings, or set stored_features=False for texts alone."


def stored_features(cut: Cut) -> list[Features]:
    """Those of the cut, or of its tracks. Refuses those that we cannot give as Lhotse would."""
    found = [features for track in cut.tracks for features in stored_features(track.cut)]
    for features in found:
        if features.type not in _LOG_ENERGY_TYPES and not _is_only_padded(cut):
            raise UserError(f"mixing the stored features works for fbank only, not for {features.type!r}. {_REMEDY}")
    if cut.features is None:
        return found
    if cut.features.storage_type not in STORAGE_TYPES:
        raise UserError(
            f"the storage_type {cut.features.storage_type!r} is not supported, only {', '.join(STORAGE_TYPES)}. "
            f"{_REMEDY}"
        )
    return [cut.features, *found]


def _is_only_padded(cut: Cut) -> bool:
    sounds = [track for track in cut.audible_tracks() if track.cut.type != "PaddingCut"]
    return len(sounds) == 1 and sounds[0].snr is None


def _is_mixed_as_energies(cut: Cut, features: Features) -> bool:
    """Lhotse takes padding in front for a sound like any other, and only fills in the padding at the end."""
    starts_with_padding = cut.audible_tracks()[0].cut.type == "PaddingCut"
    return features.type in _LOG_ENERGY_TYPES and (starts_with_padding or not _is_only_padded(cut))


@attrs.frozen
class FeatureLoader:
    """`in_shar` gives a member's name and content."""

    storage: Storage
    in_shar: Callable[[], tuple[str, bytes]]

    def frames(self, cut: Cut) -> Array:
        features = next(iter(stored_features(cut)), None)
        if features is None:
            return _padding(cut)
        count = features.frames_in(cut.seconds())
        _check_size(count, features.num_features)
        if cut.tracks and _is_mixed_as_energies(cut, features):
            return self._mixed(cut, features, count)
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
        tracks = cut.audible_tracks()
        fill = next((track.cut.feat_value for track in tracks if track.cut.type == "PaddingCut"), 0.0)
        sound = next(track for track in tracks if track.cut.type != "PaddingCut")
        first = features.frames_in(sound.offset)
        frames = self.frames(sound.cut)[: count - first]
        padded = np.full((count, *frames.shape[1:]), fill, np.float32)
        padded[first : first + len(frames)] = frames
        return padded

    def _mixed(self, cut: Cut, features: Features, count: int) -> Array:
        """The energies of the tracks add up."""
        tracks = cut.audible_tracks()
        reference = 0.0
        if any(track.snr is not None for track in tracks):
            reference = self._energies(cut.reference_track().cut, features).sum()
        mixed = np.zeros((count + 1, features.num_features))  # Rounded times may give one frame more, or one less.
        end = 0
        for track in tracks:
            energies = self._energies(track.cut, features)
            if track.snr is not None and reference and energies.any():
                energies *= reference / energies.sum() / 10 ** (track.snr / 10)
            first = features.frames_in(track.offset)
            mixed[first : first + len(energies)] += energies[: count + 1 - first]
            if track is not tracks[0]:
                np.maximum(mixed, _LEAST_ENERGY, out=mixed)
            end = max(end, first + len(energies))
        if end == count - 1:
            mixed[end] = mixed[end - 1]
        return np.asarray(np.log(np.maximum(mixed[:count], _LEAST_ENERGY)))

    def _energies(self, cut: Cut, like: Features) -> Array:
        frames = self.frames(cut)
        if frames.shape[1:] != (like.num_features,):
            raise BadSequenceError(
                f"a track has features of the shape {frames.shape}, but mixing needs (time, {like.num_features}). "
                f"{_REMEDY}"
            )
        return np.asarray(np.exp(frames, dtype=np.float64))

    def _read(self, features: Features, first: int, stop: int) -> Array:
        if features.storage_type != "shar":
            return self.storage.frames(features, first, stop)
        name, content = self.in_shar()
        return parse_features(content, is_numpy=name.endswith(".npy"))[first:stop]


def _padding(cut: Cut) -> Array:
    """The frames of a cut that is all padding, such as a late window of a padded cut."""
    padding = cut
    while padding.tracks:
        padding = padding.tracks[0].cut
    if not (padding.num_features and padding.frame_shift and padding.sampling_rate) or not _is_silent(cut):
        raise BadSequenceError(f"it has no stored features, unlike other cuts. {_REMEDY}")
    count = to_frames(cut.seconds(), padding.frame_shift, padding.sampling_rate)
    _check_size(count, padding.num_features)
    return np.full((count, padding.num_features), padding.feat_value, np.float32)


def _is_silent(cut: Cut) -> bool:
    if cut.tracks:
        return all(_is_silent(track.cut) for track in cut.audible_tracks())
    return cut.type == "PaddingCut"


def _check_size(count: int, dim: int) -> None:
    if count * dim > MAX_VALUES:
        raise BadSequenceError(f"it has more than the limit of {MAX_VALUES:,} values. Check its times.")
