"""Allophone, state-tying and phoneme files, and the classes that they give to emissions."""

import os
from collections.abc import Iterator
from typing import TextIO, TypeVar

import numpy as np

from returnn_core import BadSequenceError, UserError
from returnn_core.kit import Array, FilePath, examples
from returnn_core_datasets_rasr.lines import content_lines, read_numbering

E = TypeVar("E", int, Array)

_STATE_SHIFT = 26
_MAX_STATES = 16
_MAX_CLASS = 2**31 - 2
_NO_CLASS = -1


def split_emissions(emissions: E) -> tuple[E, E]:
    """The allophone index and the HMM state of an emission, or of an array of them."""
    return emissions & ((1 << _STATE_SHIFT) - 1), emissions >> _STATE_SHIFT


def read_allophones(path: FilePath) -> list[str]:
    """The allophones of a file that RASR wrote, by index."""
    allophones = []
    for number, line in content_lines(path):
        if "{" not in line or "}" not in line or len(line.split()) > 1:
            raise UserError(
                f"{os.fspath(path)}, line {number}: {line!r:.80} is not an allophone. "
                "Write one on each line, as CENTRE{LEFT+RIGHT}."
            )
        allophones.append(line)
    return allophones


def _read_state_tying(path: FilePath) -> dict[str, int]:
    tying: dict[str, int] = {}
    for number, name, label in _tying_rows(path):
        if tying.setdefault(name, label) != label:
            raise UserError(
                f"{os.fspath(path)}, line {number}: {name} gets the class {label}, but has {tying[name]} "
                "from an earlier line. Remove one of them."
            )
    return tying


def _tying_rows(path: FilePath) -> Iterator[tuple[int, str, int]]:
    for number, line in content_lines(path):
        try:
            name, label = line.split()
            valid = 0 <= int(name.rsplit(".", 1)[1]) < _MAX_STATES and 0 <= int(label) <= _MAX_CLASS
        except (ValueError, IndexError):
            valid = False
        if not valid:
            raise UserError(
                f"{os.fspath(path)}, line {number}: cannot read {line!r:.80}. Write it as ALLOPHONE.STATE CLASS, "
                f"with a state below {_MAX_STATES} and a class from 0 to {_MAX_CLASS}."
            )
        yield number, name, int(label)


class AllophoneLabeling:
    """Gives each allophone state a class: that of a state tying or, without one, the line of its centre phoneme.

    `verbose_out` is a text stream that gets a line with the counts.
    """

    def __init__(
        self,
        silence_phone: str,
        allophone_file: FilePath,
        phoneme_file: FilePath | None = None,
        state_tying_file: FilePath | None = None,
        verbose_out: TextIO | None = None,
    ) -> None:
        class_file = state_tying_file or phoneme_file
        if not class_file:
            raise UserError("An allophone labeling needs state_tying_file or phoneme_file. Give one of them.")
        self._allophone_file = os.fspath(allophone_file)
        self._class_file = os.fspath(class_file)
        self.allophones = read_allophones(allophone_file)
        self.allophones_idx = {name: index for index, name in enumerate(self.allophones)}
        self.sil_allo_state_id = self._silence_index(silence_phone)
        self.state_tying: dict[str, int] | None = None
        lines = read_numbering(phoneme_file) if phoneme_file else {}
        self.phonemes = list(lines) or None
        self.num_allo_states: int | None = None
        if state_tying_file:
            self.state_tying = _read_state_tying(state_tying_file)
            self.num_labels = max(self.state_tying.values(), default=-1) + 1
            self._table = self._tied_table(self.state_tying)
            self.num_allo_states = len(self._table)
        else:
            self.num_labels = len(lines)
            self._table = self._phoneme_table(lines)
        try:
            self.sil_label_idx = self.get_label_idx(self.sil_allo_state_id, 0)
        except BadSequenceError as error:
            raise UserError(str(error)) from None
        if verbose_out is not None:
            print(f"AllophoneLabeling: {len(self.allophones)} allophones, {self.num_labels} classes", file=verbose_out)

    def classes(self, emissions: Array) -> Array:
        """The class of each emission, as int32. One without a class is a BadSequenceError."""
        allophones, states = split_emissions(emissions)
        return self._look_up(allophones, states)

    def get_label_idx(self, allo_idx: int, state_idx: int) -> int:
        """The class of a state of the allophone with this index."""
        return int(self._look_up(np.array([allo_idx]), np.array([state_idx]))[0])

    def get_label_idx_by_allo_state_idx(self, allo_state_idx: int) -> int:
        """The class of one emission."""
        return self.get_label_idx(*split_emissions(allo_state_idx))

    def _look_up(self, allophones: Array, states: Array) -> Array:
        try:
            classes: Array = self._table[states, allophones]
        except IndexError:
            known = (states < len(self._table)) & (allophones < len(self.allophones))
        else:
            known = classes != _NO_CLASS
        if not known.all():
            first = known.argmin()
            raise self._no_class(int(allophones[first]), int(states[first]))
        return classes

    def _no_class(self, allophone: int, state: int) -> BadSequenceError:
        if allophone >= len(self.allophones):
            return BadSequenceError(
                f"There is no allophone {allophone}, as {self._allophone_file} has {len(self.allophones)}. "
                "Use the allophone file that the alignment was made with."
            )
        return BadSequenceError(
            f"{self._class_file} gives no class to {self.allophones[allophone]}.{state}. "
            "Add it, or use the files that the alignment was made with."
        )

    def _silence_index(self, silence_phone: str) -> int:
        silence = f"{silence_phone}{{#+#}}@i@f"
        if silence not in self.allophones_idx:
            alone = [name.partition("{")[0] for name in self.allophones if name.endswith("{#+#}@i@f")]
            raise UserError(
                f"{self._allophone_file} lacks the allophone {silence}. Check the file and silence_phone; "
                f"the phonemes that stand alone there are {examples(alone, 10) or 'none'}."
            )
        return self.allophones_idx[silence]

    def _tied_table(self, tying: dict[str, int]) -> Array:
        """The classes by state and allophone."""
        states = max((int(name.rpartition(".")[2]) for name in tying), default=0) + 1
        rows = [[tying.get(f"{name}.{state}", _NO_CLASS) for name in self.allophones] for state in range(states)]
        return np.array(rows, np.int32)

    def _phoneme_table(self, lines: dict[str, int]) -> Array:
        row = np.array([lines.get(name.partition("{")[0], _NO_CLASS) for name in self.allophones], np.int32)
        return np.broadcast_to(row, (_MAX_STATES, len(row)))
