"""`returnn-core vocab build`: a vocabulary of characters, words or SentencePiece pieces from text."""

import argparse
import io
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from returnn_core import UserError
from returnn_core.kit import command_parser, log, parse_literal, parse_with_overrides, text_processor, whole_number
from returnn_core_datasets_text.commands import tables
from returnn_core_datasets_text.commands.datasets import is_dataset, texts_of
from returnn_core_datasets_text.commands.files import check_output, is_text_dict, refuse_config_as_text, write_file
from returnn_core_datasets_text.lines import MAX_LINE_BYTES, Lines, open_lines
from returnn_core_datasets_text.tagged_texts import read_texts

# For each counted type: the class that reads the file, and that class's default unknown label.
_COUNTED = {"characters": ("CharacterTargets", "@"), "words": ("Vocabulary", "UNK")}
_LINES_AT_ONCE = 1 << 14


def main(arguments: list[str]) -> None:
    options, overrides = parse_with_overrides(_parser(), arguments)
    check_output(options.output, options.sources)
    if os.path.lexists(options.output) and not options.force:
        raise UserError(f"{options.output} exists, and models may rely on its ids. Add --force to replace it.")
    if options.output.endswith((".pkl", ".pkl.gz")):
        raise UserError(f"{options.output} would be read as a pickle, which it is not. Choose another ending.")
    if options.size is not None:
        whole_number(options.size, "--size", 1)
    if len(set(options.reserve)) < len(options.reserve):
        raise UserError(f"--reserve names a label twice in {options.reserve}. Remove one.")

    texts = map(text_processor(options.process), _texts(options, overrides))
    if options.type in _COUNTED:
        content, spec = _count_labels(texts, options)
    else:
        content, spec = _train_pieces(texts, options)
    write_file(options.output, content)
    log.info("Wrote %s. Use it in a dataset as:", options.output)
    print(spec)


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "vocab build",
        "Build a vocabulary, and print the dict with which a dataset uses it.",
        "train.zip --output characters.vocab --reserve '<blank>'\n"
        "  returnn-core vocab build corpus.txt.gz --type unigram --size 5000 --output spm.model\n"
        "  returnn-core vocab build train.config --dataset train --type words --output words.vocab",
    )
    parser.add_argument(
        "sources",
        metavar="SOURCE",
        nargs="+",
        help="lines of text, a Bliss corpus, a dict {tag: text}, an audio archive, "
        "a table of transcripts, a dataset dict or a config",
    )
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write")
    parser.add_argument(
        "--type",
        choices=[*_COUNTED, "unigram", "bpe"],
        default="characters",
        help="unigram and bpe are SentencePiece models (default: characters)",
    )
    parser.add_argument("--size", type=int, metavar="N", help="the number of labels; of counted ones, at most so many")
    parser.add_argument("--min-count", type=int, default=1, metavar="N", help="leave out rarer characters or words")
    parser.add_argument(
        "--reserve", action="append", default=[], metavar="LABEL", help="a label of your own; repeatable"
    )
    parser.add_argument("--no-unknown", action="store_true", help="no label for unknown characters or words")
    parser.add_argument("--process", action="append", metavar="NAME", help="a text processor, such as lowercase")
    parser.add_argument("--trainer", metavar="DICT", help="further options for SentencePiece's trainer")
    parser.add_argument("--dataset", metavar="NAME", help="SOURCE is a config, and this dataset has the text")
    parser.add_argument("--key", help="the dataset's key with the text (default: raw, orth or text)")
    parser.add_argument("--force", action="store_true", help="replace an existing file")
    tables.add_table_flags(parser)
    return parser


def _texts(options: argparse.Namespace, overrides: Sequence[tuple[str, str]]) -> Iterator[str]:
    for source in options.sources:
        tables.refuse_spreadsheet_or_folder(source)
        if options.dataset or is_dataset(source):
            tables.refuse_table_flags(options, source)
            yield from (text for _, text in texts_of(source, options.dataset, options.key, overrides))
            continue
        if tables.has_table_ending(source) or tables.has_table_flags(options):
            yield from (text for _, text in tables.table_texts(source, options, overrides))
            continue
        if overrides or options.key:
            raise UserError(f"--key and ++key are for datasets, but {source} is read as text. Add --dataset NAME.")
        lines = open_lines(source, skip_empty=True)
        head = b"\n".join(lines.read(np.arange(min(len(lines), 100)))).decode(errors="replace")
        if is_text_dict(head):
            yield from read_texts(source).values()
        elif source.removesuffix(".gz").endswith((".json", ".jsonl")):
            raise UserError(
                f"{source} does not start as a dict {{tag: text}}. Correct that, or give plain lines of text."
            )
        else:
            refuse_config_as_text(source, head)
            tables.refuse_table_as_text(source, head)
            yield from _decoded(lines)


def _decoded(lines: Lines) -> Iterator[str]:
    for first in range(0, len(lines), _LINES_AT_ONCE):
        indices = np.arange(first, min(first + _LINES_AT_ONCE, len(lines)))
        yield from map(lines.decode, indices.tolist(), lines.read(indices))


def _count_labels(texts: Iterable[str], options: argparse.Namespace) -> tuple[bytes, dict[str, Any]]:
    if options.trainer:
        raise UserError("--trainer is for SentencePiece models. Add --type unigram or --type bpe, or remove it.")
    counts = Counter[str]()
    for text in texts:
        counts.update(text.split() if options.type == "words" else text)
    if not counts:
        raise UserError(f"There is no text in {', '.join(options.sources)}. Check the sources.")

    class_name, unknown = _COUNTED[options.type]
    spec: dict[str, Any] = {"class": class_name, "vocab_file": options.output}
    special = list(options.reserve)
    if options.no_unknown:
        spec["unknown_label"] = None
    elif unknown not in special:
        special.append(unknown)
    found = sorted(counts.keys() - special, key=lambda label: (-counts[label], label))
    kept = [label for label in found if counts[label] >= options.min_count]
    if options.size is not None:
        kept = kept[: max(0, options.size - len(special))]
    if not kept:
        raise UserError(f"None of the {len(found)} {options.type} is left. Raise --size, or lower --min-count.")
    left_out = sum(counts[label] for label in found[len(kept) :])
    labels = special + sorted(kept)
    covered = f"all but {left_out}" if left_out else "all"
    log.info("%d labels. They cover %s of the %d %s.", len(labels), covered, counts.total(), options.type)
    # A dict literal, since a file of lines cannot hold every white space character as a label.
    entries = "".join(f"{label!r}: {index},\n" for index, label in enumerate(labels))
    return f"{{\n{entries}}}\n".encode(), spec


def _train_pieces(texts: Iterable[str], options: argparse.Namespace) -> tuple[bytes, dict[str, Any]]:
    import sentencepiece

    if options.size is None:
        raise UserError(f"--type {options.type} needs the number of pieces. Add it, as in --size 1000.")
    if options.no_unknown or options.min_count != 1:
        raise UserError("--no-unknown and --min-count are for characters and words. Remove them.")
    settings = {
        "model_type": options.type,
        "vocab_size": options.size,
        "control_symbols": options.reserve,
        "character_coverage": 1.0,
        "max_sentence_length": MAX_LINE_BYTES,  # The trainer would silently leave out longer lines.
        "minloglevel": 2,
    }
    if options.trainer:
        further = parse_literal(options.trainer, "--trainer")
        if not isinstance(further, dict):
            raise UserError("--trainer is not a dict. Write it as \"{'split_digits': True}\".")
        settings |= further
    sentences = [text for text in texts if text.strip()]
    if not sentences:
        raise UserError(f"There is no text in {', '.join(options.sources)}. Check the sources.")
    model = io.BytesIO()
    try:
        sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter(sentences), model_writer=model, **settings)
    except (RuntimeError, OSError, ValueError, TypeError) as error:
        reason = str(error).rpartition("] ")[2] or str(error)  # Before this stands a place in its source code.
        raise UserError(f"SentencePiece cannot train this model: {reason} Change --size or --trainer.") from None
    return model.getvalue(), {"class": "SentencePieces", "model_file": options.output}
