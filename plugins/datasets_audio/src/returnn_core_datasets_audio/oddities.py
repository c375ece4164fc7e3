"""Warnings about a corpus that can be read, but probably is not what its user thinks."""

import threading

from returnn_core.kit import log

# A stated duration is wrong if it is off by more than both of these.
_ROUGH_SECONDS = 0.1
_ROUGH_SHARE = 0.1


class Oddities:
    """Belongs to one dataset, and warns once of each kind."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._warned_of_durations = False
        self._first_with_rate: dict[int, str] = {}

    def note_duration(self, place: str, stated: float | None, decoded: float) -> None:
        if stated is None or abs(stated - decoded) <= max(_ROUGH_SECONDS, _ROUGH_SHARE * stated):
            return
        with self._lock:
            if self._warned_of_durations:
                return
            self._warned_of_durations = True
        log.warning(
            f"{place} lasts {decoded:.2f} s, but the index says {stated:.2f} s. "
            "Sorting goes by the index, so check its durations. Further such sequences are not reported."
        )

    def note_rate(self, place: str, rate: int) -> None:
        """Warns once for each further rate."""
        with self._lock:
            if rate in self._first_with_rate:
                return
            self._first_with_rate[rate] = place
            first_rate, first_place = next(iter(self._first_with_rate.items()))
        if rate != first_rate:
            log.warning(
                f"One dataset has several sample rates: {place} has {rate} Hz, but {first_place} has {first_rate} Hz. "
                "Their features are not comparable. Set sample_rate and resample=True in audio."
            )
