"""`returnn-core make-lexicon`: from a word list and a vocabulary to a lexicon FST."""

import argparse
import os

import numpy as np

from returnn_core import UserError, Vocabulary
from returnn_core.kit import CharacterTargets, command_parser, examples, log, parse_literal, read_text
from returnn_core_fst.arcs import SPACE_SYMBOL
from returnn_core_fst.lexicon import Entry, write_lexicon
from returnn_core_fst.text import fields_by_line, parse_weight

_LARGEST_COST = 1e6  # Costs are summed and subtracted in float32 while the lexicon is minimised.
_NEVER_DRAWN = np.random.RandomState(0)  # `split` wants a generator even if it does not sample.


def main(arguments: list[str]) -> int:
    options = _parser().parse_args(arguments)
    if os.path.exists(options.output) and not options.overwrite:
        raise UserError(f"{options.output} exists. Name another file, or add --overwrite.")
    vocabulary = _vocabulary(options.vocabulary)
    entries = _spell(options.words, vocabulary, options.costs, options.skip_unknown)
    num_states = write_lexicon(options.output, entries, vocabulary.labels)
    print(f"Wrote {len(entries)} words with {num_states} states to {options.output}.")
    return 0


def _parser() -> argparse.ArgumentParser:
    parser = command_parser(
        "make-lexicon",
        "Build an OpenFST transducer from the labels of a vocabulary to words.",
        "words.txt chars.vocab --output lexicon.fst",
    )
    parser.add_argument("words", help="a text file with one word on each line")
    parser.add_argument("vocabulary", help="a vocabulary file of characters, or any vocabulary's dict as in a config")
    parser.add_argument("--output", required=True, metavar="FILE", help="the FST to write")
    parser.add_argument("--overwrite", action="store_true", help="replace the output if it exists")
    parser.add_argument("--costs", action="store_true", help="each word is followed by its negative log probability")
    parser.add_argument("--skip-unknown", action="store_true", help="leave out words that the vocabulary cannot spell")
    return parser


def _vocabulary(given: str) -> Vocabulary:
    if given.lstrip().startswith("{"):
        vocabulary = Vocabulary.create_vocab(**parse_literal(given, "The vocabulary dict"))
    else:
        vocabulary = CharacterTargets(given, unknown_label=None)
    if vocabulary.is_random:
        raise UserError(f"{vocabulary} samples, but a word needs one spelling. Remove the options for sampling.")
    if list(vocabulary.split("", _NEVER_DRAWN)):
        raise UserError(f"{vocabulary} adds labels to every text. Remove add_bos and add_eos.")
    return vocabulary


def _spell(path: str, vocabulary: Vocabulary, with_costs: bool, skip_unknown: bool) -> list[Entry]:
    reserved = (vocabulary.unknown_label, " ", SPACE_SYMBOL)
    ids = {label: index for label, index in vocabulary.vocab.items() if label not in reserved}
    entries: dict[tuple[int, ...], Entry] = {}
    skipped = []
    text = read_text(path).replace("\n\ufeff", "\n")  # Joined files have byte order marks inside.
    for number, fields in fields_by_line(text):
        try:
            word, cost = fields[0], _cost(fields, with_costs)
            labels = list(vocabulary.split(word, _NEVER_DRAWN))
            unknown = [label for label in labels if label not in ids] if labels else [word]
            if unknown and skip_unknown:
                skipped.append(word)
            elif unknown:
                raise UserError(
                    f"{word!r:.80} needs {examples(unknown)}, which the vocabulary lacks. "
                    "Correct the word, or add --skip-unknown."
                )
            else:
                _add(entries, Entry(word, tuple(ids[label] for label in labels), cost))
        except UserError as error:
            raise UserError(f"{path}, line {number}: {error}") from None
    if not entries:
        raise UserError(f"{path} has no word that the vocabulary can spell. Check both files.")
    if skipped:
        log.warning("Left out %d words that the vocabulary cannot spell: %s.", len(skipped), examples(skipped))
    return list(entries.values())


def _cost(fields: list[str], with_costs: bool) -> float:
    if len(fields) != 1 + with_costs:
        raise UserError(
            f"there are {len(fields)} fields. Write one word on each line, or a word and its cost with --costs."
        )
    cost = parse_weight(*fields[1:])
    if not 0 <= cost <= _LARGEST_COST:
        raise UserError(f"the cost is {cost}. Use a negative log probability, from 0 to {_LARGEST_COST:,.0f}.")
    return cost


def _add(entries: dict[tuple[int, ...], Entry], entry: Entry) -> None:
    earlier = entries.setdefault(entry.spelling, entry)
    if earlier.word != entry.word:
        raise UserError(f"the vocabulary spells {entry.word!r:.80} as it does {earlier.word!r:.80}. Remove one.")
    if earlier.cost != entry.cost:
        raise UserError(f"{entry.word!r:.80} has the cost {earlier.cost} already. Remove one of the lines.")
