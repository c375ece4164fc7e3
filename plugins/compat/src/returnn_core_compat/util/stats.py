"""`Stats`: the running mean, deviation and range of each feature."""

from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np


class Stats:
    """Each `collect` takes one sequence, with time as its first axis."""

    def __init__(self, *, format_str: Callable[[Any], str] | None = None) -> None:
        self.format_str = format_str or str
        self.mean: Any = 0.0
        self.var: Any = 0.0
        self.min: Any = None
        self.max: Any = None
        self.total_data_len = 0
        self.num_seqs = 0

    @property
    def mean_sq(self) -> Any:
        return self.var + self.mean**2

    def collect(self, data: Any) -> None:
        frames = np.atleast_1d(data)
        if not len(frames):
            return
        self.num_seqs += 1
        self.total_data_len += len(frames)
        share = len(frames) / self.total_data_len
        # Merging two variances stays exact where the mean is far larger than the deviation.
        shift = frames.mean(axis=0, dtype=np.float64) - self.mean
        self.var = (1 - share) * (self.var + share * shift**2) + share * frames.var(axis=0, dtype=np.float64)
        self.mean = self.mean + share * shift
        least, most = frames.min(axis=0), frames.max(axis=0)
        self.min = least if self.min is None else np.minimum(self.min, least)
        self.max = most if self.max is None else np.maximum(self.max, most)

    def get_mean(self) -> Any:
        return self.mean

    def get_std_dev(self) -> Any:
        return np.sqrt(self.var)

    def _summary(self) -> dict[str, Any]:
        return {"mean": self.mean, "std_dev": self.get_std_dev(), "min": self.min, "max": self.max}

    def dump(
        self, output_file_prefix: str | None = None, stream: IO[str] | None = None, stream_prefix: str = ""
    ) -> None:
        """Prints the figures. With a prefix, it also writes `<prefix>.mean.txt`, and so `std_dev`, `min` and `max`.

        `<prefix>.info.txt` gets the counts, as a dict literal.
        """
        print(f"{stream_prefix}Stats:\n  {self.num_seqs} seqs, {self.total_data_len} total frames", file=stream)
        if not self.num_seqs:
            return
        for name, value in self._summary().items():
            print(f"  {name}: {self.format_str(value)}", file=stream)
            if output_file_prefix:
                np.savetxt(f"{output_file_prefix}.{name}.txt", np.atleast_1d(value))
        if output_file_prefix:
            counts = f'{{\n"num_seqs": {self.num_seqs},\n"total_data_len": {self.total_data_len},\n}}\n'
            Path(f"{output_file_prefix}.info.txt").write_text(counts)

    def __str__(self) -> str:
        if not self.num_seqs:
            return "Stats(num_seqs=0)"
        figures = ", ".join(f"{name}={self.format_str(value)}" for name, value in self._summary().items())
        return f"Stats({figures}, num_seqs={self.num_seqs}, total_data_len={self.total_data_len})"
