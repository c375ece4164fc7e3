"""`--sprint_cache`: cuts a segment's audio so that it has the same number of samples for each frame of RASR's."""

import numpy as np

from returnn_core import UserError
from returnn_core.kit import Array, examples, get_registry
from returnn_core_datasets_audio.paths import expand_paths


class FrameCutter:
    def __init__(self, cache: str, sample_rate: int, frame_rate: int) -> None:
        """`cache` is a feature cache, a bundle or a pattern."""
        if min(sample_rate, frame_rate) <= 0 or sample_rate % (2 * frame_rate):
            raise UserError(
                f"--raw_sample_rate {sample_rate} and --feat_sample_rate {frame_rate} do not give an even number of "
                "samples for each frame. Use rates such as 16000 and 100."
            )
        self._name = cache
        self._sample_rate = sample_rate
        self._frame_samples = sample_rate // frame_rate
        reader = get_registry().load("datasets", "SprintCacheDataset")
        self._cache = reader(data={"data": {"filename": expand_paths(cache)}})
        self._indices = {tag: index for index, tag in enumerate(self._cache.tags())}

    def require(self, tags: list[str]) -> None:
        missing = [tag for tag in tags if tag not in self._indices]
        if missing:
            raise UserError(
                f"{self._name} has no features for {len(missing)} segments: {examples(missing)}. "
                "Name the cache of this corpus, or leave them out with --subset_segment_file."
            )

    def cut(self, tag: str, start: float, samples: Array, rate: int) -> Array:
        """`samples` are those of the segment, which begins `start` seconds into its recording."""
        if rate != self._sample_rate:
            raise UserError(f"the audio has {rate} Hz, but --raw_sample_rate is {self._sample_rate}. Correct the flag.")
        times = self._cache.frame_times(self._indices[tag])
        middles = times.mean(axis=1) - start
        if not len(middles) or not np.isfinite(middles).all():
            raise UserError(f"{self._name} has no frames with times for it. Extract its features again.")
        half = self._frame_samples // 2
        firsts = self._first_samples(middles)
        if min(firsts) < -half or max(firsts) + self._frame_samples > len(samples) + half:
            raise UserError(
                f"its frames in {self._name} reach from {times.min():g} s to {times.max():g} s, beyond its audio from "
                f"{start:g} s to {start + len(samples) / rate:g} s. Name the cache of this corpus."
            )
        padded = np.pad(samples, [(half, half), (0, 0)])
        return np.concatenate([padded[half + first : half + first + self._frame_samples] for first in firsts])

    def _first_samples(self, middles: Array) -> list[int]:
        half = self._frame_samples // 2
        firsts: list[int] = []
        for middle in middles.tolist():
            first = int(middle * self._sample_rate) - half
            # Time stamps are rounded. Only a larger gap means that frames were dropped, as silence is.
            if firsts and abs(first - firsts[-1] - self._frame_samples) <= half:
                first = firsts[-1] + self._frame_samples
            elif not firsts and -half <= first < 0:
                first = 0
            firsts.append(first)
        return firsts
