"""`returnn-core vocab encode`: shows what a vocabulary makes of text."""

import argparse
import io
import json
import sys
from collections.abc import Iterable, Iterator
from typing import Any

from returnn_core import UserError, Vocabulary
from returnn_core.kit import command_parser, error_context, open_text, parse_literal, parse_with_overrides


def main(arguments: list[str]) -> None:
    parser = command_parser(
        "vocab encode",
        "Print the labels of each line of standard input. ++option value sets an option of the vocabulary.",
        "bpe.vocab ++bpe_file bpe.codes < text.txt\n"
        "  echo slowest | returnn-core vocab encode bpe.vocab ++breadth_prob 0.1 --all",
    )
    parser.add_argument("vocabulary", help="a vocabulary file, a SentencePiece .model, or a dict as in a config")
    parser.add_argument("--all", action="store_true", help="print every segmentation of each word, after the word")
    parser.add_argument("--ids", action="store_true", help="print ids instead of labels")
    parser.add_argument("--json", action="store_true", help="print one JSON object per line: text, labels and ids")
    parser.add_argument("--seed", type=int, default=0, help="for vocabularies that sample (default: 0)")
    options, overrides = parse_with_overrides(parser, arguments)
    vocabulary = Vocabulary.create_vocab(**_vocabulary_dict(options.vocabulary, overrides))
    vocabulary.set_random_seed(options.seed % 2**32)
    if options.all and not hasattr(vocabulary, "segmentations"):
        raise UserError(f"--all needs subwords, but this is {vocabulary}. Add ++bpe_file FILE or ++breadth_prob 0.")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")
    for number, line in enumerate(_input_lines(), 1):
        with error_context(f"Standard input, line {number}"):
            for text, ids in _encodings(vocabulary, line, options.all):
                print(_report(vocabulary, text, ids, options))


def _report(vocabulary: Vocabulary, text: str, ids: list[int], options: argparse.Namespace) -> str:
    labels = [vocabulary.id_to_label(index, str(index)) for index in ids]
    if options.json:
        return json.dumps({"text": text, "labels": labels, "ids": ids}, ensure_ascii=False)
    shown = " ".join(map(str, ids) if options.ids else map(_shown, labels))
    if options.all:
        return f"{text}\t{shown}"
    return shown


def _vocabulary_dict(given: str, overrides: list[tuple[str, str]]) -> dict[str, Any]:
    spec: dict[str, Any]
    if given.lstrip().startswith("{"):
        spec = {str(key): value for key, value in parse_literal(given, "The vocabulary dict").items()}
    elif given.endswith(".model"):
        spec = {"class": "SentencePieces", "model_file": given}
    else:
        spec = {"vocab_file": given}
    spec |= {key: _value(text) for key, text in overrides}
    if "breadth_prob" in spec:
        spec.setdefault("class", "SamplingBytePairEncoding")
    return spec


def _value(text: str) -> Any:
    try:
        return parse_literal(text, "")
    except UserError:
        return text


def _input_lines() -> Iterator[str]:
    # Bad bytes pass as surrogates, so that the error can name their line and the lines before it are printed.
    try:
        for line in open_text(sys.stdin.buffer, errors="surrogateescape"):
            yield line.removeprefix("\ufeff").strip()
    except UnicodeDecodeError:
        raise UserError("Standard input is damaged UTF-16 text. Convert it to UTF-8.") from None


def _encodings(vocabulary: Any, line: str, every: bool) -> Iterable[tuple[str, list[int]]]:
    try:
        line.encode()
    except UnicodeEncodeError:
        raise UserError("this is not UTF-8 text. Convert it, for example with iconv.") from None
    if not every:
        yield line, vocabulary.get_seq(line)
        return
    for word in line.split():
        found = False
        for pieces in vocabulary.segmentations(word):
            found = True
            yield word, vocabulary.get_seq_indices(pieces)
        if not found:
            yield word, []


def _shown(label: str) -> str:
    """Labels are printed with spaces between them, so white space and control characters need quotes."""
    if label.isprintable() and label and " " not in label:
        return label
    return repr(label)
