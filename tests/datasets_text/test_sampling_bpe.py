import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from datasets_text.helpers import pieces
from returnn_core import UserError
from returnn_core_datasets_text import SamplingBytePairEncoding

LABELS = ["UNK", "a", "a@@", "b", "b@@", "ab", "ab@@", "aa@@"]


def plain_search(labels, word, breadth_prob, random_state, suffix, prefix):
    """The definition, which takes exponential time on some words."""
    stems = [label.removesuffix(suffix) for label in labels]
    stack = [([], prefix, 0)]
    while stack:
        closed, piece, used = stack.pop()
        successors, result = [], None
        if piece + suffix in labels and any(stem.startswith(word[used]) for stem in stems):
            successors.append(([*closed, piece + suffix], word[used], used + 1))
        if any(stem.startswith(piece + word[used]) for stem in stems):
            successors.append((closed, piece + word[used], used + 1))
        for successor in successors[:: -1 if random_state.random_sample() <= breadth_prob else 1]:
            if successor[2] < len(word):
                stack.append(successor)
            elif successor[1] in labels:
                result = [*successor[0], successor[1]]
        if result:
            return result
    return ["UNK"]


@settings(max_examples=150)
@given(
    st.sampled_from([("@@", ""), ("+", ""), ("", "_")]),
    st.sampled_from([0, 0.3, 0.7, 1]),
    st.integers(0, 2**32 - 1),
    st.lists(st.text("ab", min_size=1, max_size=9), min_size=1, max_size=6),
)
def test_pieces_and_draws_equal_those_of_the_plain_search(marks, breadth_prob, seed, words):
    suffix, prefix = marks
    ours, theirs = np.random.RandomState(seed), np.random.RandomState(seed)
    stems = ["a", "b", "aa", "ab", "ba", "bb", "aab", "aba", "bab", "bbbb"]
    possible = [*stems, *(prefix + stem + suffix for stem in ["", *stems])]
    labels = ["UNK", f"{prefix}c", *np.random.RandomState(seed).permutation(possible)[:14].tolist()]
    vocabulary = SamplingBytePairEncoding(None, breadth_prob, None, suffix, prefix, labels=labels)
    expected = [piece for word in words for piece in plain_search(labels, word, breadth_prob, theirs, suffix, prefix)]
    assert pieces(vocabulary, " ".join(words), ours) == " ".join(expected)
    assert ours.random_sample() == theirs.random_sample()


@pytest.mark.parametrize(("breadth_prob", "expected"), [(0, "ab@@ ab UNK"), (1, "a@@ b@@ a@@ b UNK")])
def test_the_extremes_give_long_and_short_pieces(breadth_prob, expected):
    assert pieces(SamplingBytePairEncoding(None, breadth_prob, labels=LABELS), "abab abx") == expected


def test_long_words_with_countless_dead_ends_finish():
    vocabulary = SamplingBytePairEncoding(None, 1, labels=[*LABELS, "a" * 100 + "x"])
    assert pieces(vocabulary, "a" * 1100 + "y") == "UNK"
    assert pieces(vocabulary, "a" * 100 + "x") == "a" * 100 + "x"


def test_its_own_generator_starts_at_seed_zero_and_travels_in_pickles():
    vocabulary, text = SamplingBytePairEncoding(None, 0.5, labels=LABELS), "abab " * 20
    assert vocabulary.get_seq(text) == vocabulary.encode(text, np.random.RandomState(0))
    assert pickle.loads(pickle.dumps(vocabulary)).get_seq(text) == vocabulary.get_seq(text) != vocabulary.get_seq(text)
    vocabulary.set_random_seed(7)
    assert vocabulary.get_seq(text) == vocabulary.encode(text, np.random.RandomState(7))


def test_all_segmentations():
    found = SamplingBytePairEncoding(None, 0, labels=LABELS).segmentations("aab")
    assert [" ".join(pieces) for pieces in found] == ["aa@@ b", "a@@ ab", "a@@ a@@ b"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"breadth_prob": 10}, "from 0 to 1"),
        ({"word_prefix_symbol": "_"}, "No label .* starts with"),
        ({"word_prefix_symbol": "a", "label_postfix_merge_symbol": "@@"}, "both set"),
        ({"unknown_label": None}, "cannot spell 'abx'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        SamplingBytePairEncoding(None, **{"breadth_prob": 0.1, "labels": LABELS, **options}).get_seq("abx")
