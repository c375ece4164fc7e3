"""Reads the n-best lists that several models have scored."""

import reprlib
from collections.abc import Mapping

import numpy as np

from returnn_core import UserError
from returnn_core.kit import examples, read_literal
from returnn_core_compat.tools.scale_search import Lists
from returnn_core_compat.tools.texts import text_plugin

_ScoreFile = dict[str, list[tuple[float, str]]]


def read_lists(score_files: Mapping[str, str], reference_file: str) -> Lists:
    """`score_files` has a path for each scale's name. All files need the same texts in the same order."""
    text = text_plugin()
    contents = {name: _read_scores(path) for name, path in score_files.items()}
    first_name, first = next(iter(contents.items()))
    first_file = score_files[first_name]
    for name, content in contents.items():
        _require_same_texts(content, score_files[name], first, first_file)
    references = text.read_texts(reference_file)
    unmatched = sorted(references.keys() ^ first.keys())
    if unmatched:
        raise UserError(f"Only one of {reference_file} and {first_file} has {examples(unmatched)}. Use one corpus.")

    shape = (len(first), max(map(len, first.values())))
    scores = {name: np.zeros(shape) for name in contents}
    errors = np.zeros(shape, np.int64)
    is_hypothesis = np.zeros(shape, bool)
    reference_length = 0
    for row, (tag, hypotheses) in enumerate(first.items()):
        counts = [text.count_errors(references[tag], words) for _, words in hypotheses]
        errors[row, : len(counts)] = [count.errors for count in counts]
        is_hypothesis[row, : len(counts)] = True
        reference_length += counts[0].reference_length
        for name, content in contents.items():
            scores[name][row, : len(counts)] = [score for score, _ in content[tag]]
    if not reference_length:
        raise UserError(f"All texts in {reference_file} are empty, so there is no error rate. Check that file.")
    return Lists(scores, errors, is_hypothesis, reference_length)


def _read_scores(path: str) -> _ScoreFile:
    content = read_literal(path)
    if not isinstance(content, dict) or not content:
        raise UserError(f"{path} holds no n-best lists. Write a dict from each tag to a list of (score, text).")
    for tag, entries in content.items():
        if not isinstance(entries, list | tuple) or not entries or not all(map(_is_scored_text, entries)):
            raise UserError(f"{path}, entry {tag!r}: found {reprlib.repr(entries)}. Write a list of (score, text).")
    return content


def _is_scored_text(entry: object) -> bool:
    match entry:
        case [int() | float(), str()]:
            return True
    return False


def _require_same_texts(content: _ScoreFile, path: str, first: _ScoreFile, first_path: str) -> None:
    for tag in first | content:
        if [words for _, words in content.get(tag, ())] != [words for _, words in first.get(tag, ())]:
            raise UserError(
                f"{path} and {first_path} have different hypotheses for {tag!r}. "
                "Score the same lists with each model, in the same order."
            )
