"""TaskNumberBaseConvertDataset: a number in one base, to be written in another."""

import string

import numpy as np

from returnn_core import Seq, Stream, UserError
from returnn_core.kit import DatasetOptions, whole_number
from returnn_core_datasets_toy.generated import GeneratedDataset

_DIGITS = string.digits + string.ascii_lowercase


class TaskNumberBaseConvertDataset(GeneratedDataset):
    """`data` is random digits in `input_base`, the highest first. `classes` is the same number in `output_base`."""

    def __init__(
        self,
        options: DatasetOptions,
        input_base: int = 8,
        output_base: int = 2,
        min_input_seq_len: int = 1,
        max_input_seq_len: int = 8,
        num_seqs: float | None = None,
    ) -> None:
        streams = {"data": _digits(input_base, "input_base"), "classes": _digits(output_base, "output_base")}
        super().__init__(options, streams, num_seqs)
        self._input_base = int(input_base)
        self._output_base = int(output_base)
        self._shortest = whole_number(min_input_seq_len, "min_input_seq_len", 1)
        self._longest = whole_number(max_input_seq_len, "max_input_seq_len", self._shortest)

    def generate(self, index: int, random: np.random.RandomState) -> Seq:
        length = random.randint(self._shortest, self._longest + 1)
        digits = [random.randint(self._input_base) for _ in range(length)]
        number = 0
        for digit in digits:
            number = number * self._input_base + digit
        converted = []
        while number:
            number, digit = divmod(number, self._output_base)
            converted.append(digit)
        classes = converted[::-1] or [0]
        return Seq(f"seq-{index}", {"data": np.array(digits, np.int32), "classes": np.array(classes, np.int32)})


def _digits(base: int, option: str) -> Stream:
    if whole_number(base, option, 2) > len(_DIGITS):
        raise UserError(f"{option} is {base}. Use a base from 2 to {len(_DIGITS)}.")
    return Stream("int32", sparse=True, dim=base, labels=list(_DIGITS[:base]))
