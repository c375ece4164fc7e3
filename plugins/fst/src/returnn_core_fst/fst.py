"""An automaton as tensors, stepped for a whole batch of hypotheses at once."""

import os
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import torch
from numpy.typing import ArrayLike

from returnn_core import UserError, Vocabulary
from returnn_core.kit import Array, FilePath, examples, log
from returnn_core_fst.arcs import EPSILON, LARGEST_NUMBER, NO_STATE, SPACE_SYMBOL, Automaton
from returnn_core_fst.files import read_automaton

_NO_LABEL = -1
_KEYS_PER_STATE = LARGEST_NUMBER + 1  # An arc's key is its state times this, plus its input label.
_LAST_KEY = np.iinfo(np.int64).max


class Transition(NamedTuple):
    """The result of a step. Where it fails, the state and the output are -1 and the weight is -inf."""

    states: torch.Tensor  # int32
    outputs: torch.Tensor  # int32; 0 means none.
    weights: torch.Tensor  # float32 costs, as the file stores them.


class _Tables(NamedTuple):
    """Sorted for bisection. Each ends with a row that stands for "not found"."""

    keys: torch.Tensor
    next_states: torch.Tensor
    outputs: torch.Tensor
    weights: torch.Tensor
    final_states: torch.Tensor
    final_weights: torch.Tensor


class Fst:
    """A deterministic view of an OpenFST automaton. Make one with `Fst.read`.

    The methods compute on the device of the states that they get. The automaton is copied there at first use.
    """

    def __init__(self, automaton: Automaton, name: str) -> None:
        self.name = name
        self.start = automaton.start
        self.num_states = automaton.num_states
        self.input_symbols = automaton.input_symbols
        self.output_symbols = automaton.output_symbols
        self._tables = {torch.device("cpu"): _tabulate(automaton, name)}

    @classmethod
    def read(
        cls,
        path: FilePath,
        *,
        input_symbols: FilePath | None = None,
        output_symbols: FilePath | None = None,
        acceptor: bool = False,
    ) -> Self:
        """Read a `vector`, `const` or text file.

        The symbol tables are text files. They translate the labels of a text file, and replace the tables within a
        binary one. With `acceptor`, the arcs of a text file have one label.
        """
        return cls(read_automaton(path, input_symbols, output_symbols, acceptor), os.fspath(path))

    def transition(self, states: torch.Tensor | ArrayLike, inputs: torch.Tensor | ArrayLike) -> Transition:
        """Follow each state's arc for its input label. The two arguments are broadcast against each other.

        Input 0 stays in the state at no cost. A step fails if there is no such arc, or if the state is negative.
        """
        states = self._checked_states(states)
        inputs = _whole_numbers(inputs, "inputs").to(states.device)
        tables = self._on(states.device)
        # A negative state gives a negative key, which no arc has. Labels out of range become epsilon, which has none.
        labels = inputs.masked_fill((inputs < 0) | (inputs > LARGEST_NUMBER), EPSILON)
        try:
            keys = states.clamp(min=NO_STATE) * _KEYS_PER_STATE + labels
        except RuntimeError:
            raise UserError(
                f"The states have the shape {tuple(states.shape)}, and the inputs {tuple(inputs.shape)}. "
                "Give one input for each state, or use transition_all."
            ) from None
        rows = _find(tables.keys, keys)
        stays = (inputs == EPSILON) & (states >= 0)
        return Transition(
            torch.where(stays, states.int(), tables.next_states.take(rows)),
            tables.outputs.take(rows).masked_fill(stays, EPSILON),
            tables.weights.take(rows).masked_fill(stays, 0.0),
        )

    def transition_all(self, states: torch.Tensor | ArrayLike, labels: torch.Tensor | ArrayLike) -> Transition:
        """Step every state with every one of `labels`, such as a `label_map`. The labels make a new last axis."""
        return self.transition(_whole_numbers(states, "states").unsqueeze(-1), labels)

    def final_weights(self, states: torch.Tensor | ArrayLike) -> torch.Tensor:
        """The cost of ending in each state, as float32. It is +inf for a state that is not final, or negative."""
        states = self._checked_states(states)
        tables = self._on(states.device)
        return tables.final_weights.take(_find(tables.final_states, states))

    def label_map(
        self, vocabulary: Vocabulary | Sequence[str], *, epsilon: Collection[str] = (), code_points: bool = False
    ) -> torch.Tensor:
        """The FST's input label for each of a model's labels, as int32.

        Labels are looked up in the input symbols, or with `code_points` stand for their Unicode numbers. One that is
        not found gets -1, with which every step fails. Those in `epsilon`, such as CTC's blank, get 0.
        """
        if isinstance(vocabulary, str):
            raise UserError(f"label_map got the text {vocabulary!r:.80}. Give a Vocabulary, or a list of labels.")
        labels = vocabulary.labels if isinstance(vocabulary, Vocabulary) else list(vocabulary)
        strangers = [label for label in epsilon if label not in labels]
        if strangers:
            raise UserError(
                f"epsilon has {examples(strangers)}, which the vocabulary lacks. Give a list of its labels."
            )
        if code_points:
            symbols = {label: ord(label) for label in labels if len(label) == 1}
        elif self.input_symbols is None:
            raise UserError(f"{self.name} has no input symbols. Read it with input_symbols, or set code_points=True.")
        else:
            symbols = {" ": self.input_symbols.get(SPACE_SYMBOL, _NO_LABEL), **self.input_symbols}
        if all(symbols.get(label, _NO_LABEL) == _NO_LABEL for label in labels):
            raise UserError(
                f"None of the labels {examples(labels)} is an input of {self.name}. "
                "Use the vocabulary that the FST was built for."
            )
        symbols |= dict.fromkeys(epsilon, EPSILON)
        return torch.tensor([symbols.get(label, _NO_LABEL) for label in labels], dtype=torch.int32, device="cpu")

    def words(self, outputs: torch.Tensor | ArrayLike) -> list[str]:
        """The output symbols along one path. Epsilons are left out."""
        labels = [label for label in _whole_numbers(outputs, "outputs").flatten().tolist() if label != EPSILON]
        unknown = [label for label in labels if label not in self._word_by_label]
        if unknown:
            raise UserError(
                f"{self.name} has no output symbol for {examples(unknown)}. "
                "Read it with output_symbols, and leave out paths with a failed step."
            )
        return [self._word_by_label[label] for label in labels]

    def __repr__(self) -> str:
        return f"<Fst with {self.num_states} states from {self.name}>"

    @cached_property
    def _word_by_label(self) -> Mapping[int, str]:
        return {label: word for word, label in (self.output_symbols or {}).items()}

    def _on(self, device: torch.device) -> _Tables:
        if device not in self._tables:
            self._tables[device] = _Tables(*(table.to(device) for table in self._tables[torch.device("cpu")]))
        return self._tables[device]

    def _checked_states(self, given: torch.Tensor | ArrayLike) -> torch.Tensor:
        states = _whole_numbers(given, "states")
        if not states.is_meta and (states >= self.num_states).any():  # Meta tensors have no values.
            raise UserError(
                f"There is no state {int(states.max())} in {self.name}, which has {self.num_states} states. "
                "Begin with its start, and go on with the states that transition gives."
            )
        return states


def _whole_numbers(given: torch.Tensor | ArrayLike, what: str) -> torch.Tensor:
    values = torch.as_tensor(given)
    if values.numel() and (values.is_floating_point() or values.dtype == torch.bool):
        raise UserError(f"The {what} are of type {values.dtype}. Give whole numbers.")
    return values.long()


def _find(table: torch.Tensor, keys: torch.Tensor) -> torch.Tensor:
    """The row of each key, or the last row."""
    rows = torch.searchsorted(table, keys.contiguous())
    return rows.masked_fill(table.take(rows) != keys, len(table) - 1)


def _tabulate(automaton: Automaton, name: str) -> _Tables:
    labelled = automaton.arcs["input"] != EPSILON
    arcs = automaton.arcs[labelled]
    all_keys = automaton.origins[labelled].astype(np.int64) * _KEYS_PER_STATE + arcs["input"]
    keys, first = np.unique(all_keys, return_index=True)
    if len(keys) < len(automaton.arcs):
        log.warning(
            "%s: a search never follows %d arcs with an epsilon input, and %d that repeat an input of their state. "
            "fstrmepsilon and fstdeterminize remove such arcs.",
            name,
            len(automaton.arcs) - len(arcs),
            len(arcs) - len(keys),
        )
    return _Tables(
        _ending_with(keys, _LAST_KEY),
        _ending_with(arcs["next"][first], NO_STATE),
        _ending_with(arcs["output"][first], _NO_LABEL),
        _ending_with(arcs["weight"][first], -np.inf),
        _ending_with(automaton.final_states, _LAST_KEY),
        _ending_with(automaton.final_weights, np.inf),
    )


def _ending_with(values: Array, last: float) -> torch.Tensor:
    return torch.from_numpy(np.append(values, np.array(last, values.dtype)))
