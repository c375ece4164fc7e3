"""`returnn-core wer`: the error rates of hypotheses against references."""

import argparse
import json
import sys
import unicodedata
from collections.abc import Sequence

import attrs

from returnn_core import UserError
from returnn_core.kit import command_parser, error_context, examples, log, parse_with_overrides, read_text
from returnn_core_datasets_text.commands import tables
from returnn_core_datasets_text.commands.datasets import is_dataset, texts_of
from returnn_core_datasets_text.commands.files import check_output, is_text_dict, refuse_config_as_text, write_file
from returnn_core_datasets_text.error_counts import ErrorCounts, compare_texts, count_errors
from returnn_core_datasets_text.tagged_texts import parse_texts


def main(arguments: list[str]) -> None:
    options, overrides = parse_with_overrides(_parser(), arguments)
    if options.out:
        check_output(options.out, [options.refs, options.hyps])
    hypotheses = _hypotheses(options.hyps, options.format)
    references = _references(options, overrides)

    if options.format == "lines":
        _drop_last_blank_lines(references, len(hypotheses))
        _drop_last_blank_lines(hypotheses, len(references))

    with error_context(f"{options.hyps} against {options.refs}"):
        # Lines are matched by number, so one line too many shifts all that follow it.
        words = compare_texts(references, hypotheses, expect_full=options.expect_full or options.format == "lines")
        characters = ErrorCounts()
        for tag, text in references.items():
            characters += count_errors(text, hypotheses[tag], characters=True)
        rate = characters.percent if options.cer else words.percent
    _warn_of_invisible_errors(references, hypotheses)

    if options.json:
        report = {"wer": words.percent, "cer": characters.percent, "sequences": len(references)}
        print(json.dumps(report | {"words": _fields(words), "characters": _fields(characters)}))
    else:
        print(f"{rate:.2f}", flush=True)
        print(_summary("WER", words, "words"), file=sys.stderr)
        print(_summary("CER", characters, "characters"), file=sys.stderr)
    if options.out:
        write_file(options.out, f"{rate:.2f}\n".encode())


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "wer",
        "Print the word error rate in percent. The character rate and the kinds of error go to standard error.",
        "references.py hypotheses.py.gz\n  returnn-core wer train.config hypotheses.py --dataset dev",
    )
    parser.add_argument(
        "refs",
        metavar="REFS",
        help="a file of texts, an audio archive, a table of transcripts, a dataset dict or a config",
    )
    parser.add_argument("hyps", metavar="HYPS", help="a file of texts")
    parser.add_argument(
        "--format",
        choices=["kaldi", "lines"],
        help="for files that are no dict {tag: text}: each line is a tag and its text (kaldi), or a text alone (lines)",
    )
    parser.add_argument("--dataset", metavar="NAME", help="REFS is a config, and this dataset has the references")
    parser.add_argument("--key", help="the dataset's key with the text (default: raw, orth or text)")
    parser.add_argument("--expect-full", action="store_true", help="a hypothesis without a reference is an error")
    parser.add_argument("--cer", action="store_true", help="give the character error rate in place of the word rate")
    parser.add_argument("--json", action="store_true", help="print both rates and all counts as one JSON object")
    parser.add_argument("--out", metavar="FILE", help="also write the rate to this file")
    tables.add_table_flags(parser)
    return parser


def _references(options: argparse.Namespace, overrides: Sequence[tuple[str, str]]) -> dict[str, str]:
    path = options.refs
    tables.refuse_spreadsheet_or_folder(path)
    if options.dataset or is_dataset(path):
        tables.refuse_table_flags(options, path)
        return dict(texts_of(path, options.dataset, options.key, overrides))
    if tables.has_table_flags(options) or (tables.has_table_ending(path) and not options.format):
        return dict(tables.table_texts(path, options, overrides))
    if overrides or options.key:
        raise UserError("--key and ++key are for references from a dataset. Add --dataset NAME, or remove them.")
    content = read_text(path)
    if not options.format and content.strip() and not is_text_dict(content):
        refuse_config_as_text(path, content)
        tables.refuse_table_as_text(path, content)
    return _parse(content, path, options.format)


def _hypotheses(path: str, line_format: str | None) -> dict[str, str]:
    swapped = f"{path} stands in the place of the hypotheses. Name the references first and the hypotheses second."
    if is_dataset(path):
        raise UserError(swapped)
    content = read_text(path)
    if tables.has_table_ending(path) and not line_format and not is_text_dict(content):
        raise UserError(f"{swapped} If each of its lines has a tag and a hypothesis, add --format kaldi.")
    return _parse(content, path, line_format)


def _parse(content: str, path: str, line_format: str | None) -> dict[str, str]:
    content = content.replace("\n\ufeff", "\n")  # Joined files have byte order marks inside.
    if is_text_dict(content):
        return parse_texts(content, path)
    if not content.strip() and line_format != "lines":
        raise UserError(f"{path} holds no texts. Write a dict from each tag to its text.")
    if line_format is None:
        raise UserError(
            f"{path} is not a dict {{tag: text}}. Add --format kaldi if each line starts with a tag, "
            "or --format lines if the lines of both files belong together by their number."
        )
    lines = [line.split() for line in content.removesuffix("\n").split("\n")]
    if line_format == "lines":
        return {f"line {number}": " ".join(words) for number, words in enumerate(lines, 1)}
    texts = {}
    for number, words in enumerate(lines, 1):
        if not words:
            continue
        if words[0] in texts:
            raise UserError(f"{path}, line {number}: the tag {words[0]!r} comes a second time. Remove one.")
        texts[words[0]] = " ".join(words[1:])
    return texts


def _drop_last_blank_lines(texts: dict[str, str], needed: int) -> None:
    """Those that the other file has no line for. Earlier ones are empty texts."""
    while len(texts) > needed and texts.get(f"line {len(texts)}") == "":
        texts.popitem()


def _warn_of_invisible_errors(references: dict[str, str], hypotheses: dict[str, str]) -> None:
    """Other scorers count these too, so the rate stays comparable with theirs."""
    tags = []
    for tag, text in references.items():
        pair = [text, hypotheses[tag]]
        plain = [" ".join(unicodedata.normalize("NFC", side).split()) for side in pair]
        if plain != pair and count_errors(*plain).errors < count_errors(*pair).errors:
            tags.append(tag)
    if tags:
        log.warning(
            "These texts have errors that come only from separate accents, tabs or no-break spaces: %s. "
            "Bring both files to Unicode's form NFC, with plain spaces.",
            examples(tags),
        )


def _fields(counts: ErrorCounts) -> dict[str, int]:
    return {"errors": counts.errors, **attrs.asdict(counts)}


def _summary(name: str, counts: ErrorCounts, unit: str) -> str:
    return (
        f"{name} {counts.percent:.2f}% of {counts.reference_length} {unit}: {counts.substitutions} substituted, "
        f"{counts.deletions} deleted, {counts.insertions} inserted"
    )
