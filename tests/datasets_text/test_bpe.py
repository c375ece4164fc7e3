import pickle

import pytest
from hypothesis import given
from hypothesis import strategies as st

from datasets_text.helpers import pieces
from returnn_core import UserError, Vocabulary
from returnn_core_datasets_text import BytePairEncoding
from returnn_core_datasets_text.word_cache import WordCache
from support import CONFORMANCE_FILES

LETTERS = "UNK a a@@ b b@@ c c@@"
V2 = "#version: 0.2\n"


@pytest.fixture(scope="module")
def bpe(write):
    return lambda merges, labels="": BytePairEncoding(
        None, write("codes", merges), labels=f"{LETTERS} {labels}".split()
    )


@pytest.mark.parametrize(
    ("merges", "labels", "text", "expected"),
    [
        (V2 + "b c\na b\n", "ab@@ bc@@", "abca", "a@@ bc@@ a"),
        (V2 + "b c\na b\nb c\n", "ab@@ bc@@", "abca", "a@@ bc@@ a"),
        (V2 + "a a\n", "aa@@", "aaab", "aa@@ a@@ b"),
        (V2 + "a b\n", "ab ab@@", "ab", "a@@ b"),  # The end mark is glued to b.
        ("a b\n", "ab ab@@", "ab", "ab"),
        (V2 + "a b\nab c</w>\n", "ab@@", "abc", "ab@@ c"),
        (V2 + "a b\nab c</w>\n", "", "abc", "a@@ b@@ c"),
        (V2 + "a bc</w>\na b\nab c</w>\n", "ab@@ bc", "abc", "a@@ bc"),  # Undone by the best merge, not the one made.
        (V2 + "a b\n", "", "axb c", "a@@ UNK b c"),
        ("a b\n", "", "ab", "UNK"),
    ],
)
def test_merges_apply_by_rank_and_are_undone_where_no_label_fits(bpe, merges, labels, text, expected):
    assert pieces(bpe(merges, labels), text) == expected


def test_undoing_the_bare_end_mark_leaves_no_empty_piece(bpe):
    assert pieces(bpe("a b\nab </w>\n", "ab@@"), "ab") == "a@@ b"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("ab $ab", "a@@ b $ab"),
        ("$ab { ab } ab", "$ab { ab } a@@ b"),
        ("$ab {x ab", "$ab UNK ab"),
        ("$ { ab }", "UNK { a@@ b }"),
        ("$ab c { ab }", "$ab c { a@@ b }"),
    ],
)
def test_categories_are_looked_up_whole(bpe, text, expected):
    assert pieces(bpe(V2, "$ab ab { }"), text) == expected


def test_merges_saved_on_windows_read_like_clean_ones(bpe):
    assert pieces(bpe("\ufeff#version: 0.2 \r\n\r\n a  b</w> \r\nb c\r\n\r\n", "ab bc"), "ab bc") == "ab b@@ c"


@pytest.mark.parametrize(
    ("merges", "message"),
    [
        ("a b\na b 12\n", "codes, line 2: found 'a b 12'"),
        ("#version: 0.3\n", "line 1: version '0.3'"),
        ("", "no merges"),
    ],
)
def test_faulty_merges_are_reported(bpe, merges, message):
    with pytest.raises(UserError, match=message):
        bpe(merges)


@given(st.booleans(), st.randoms(use_true_random=False), st.text("abc", min_size=1, max_size=12))
def test_pieces_spell_the_word(bpe, glued, random, word):
    inner, final, merges = ["a", "b", "c"], ["a</w>", "b</w>", "c</w>"] if glued else ["</w>"], V2 * glued
    for _ in range(15):
        left, right = random.choice(inner), random.choice(inner + final)
        (final if right in final else inner).append(left + right)
        merges += f"{left} {right}\n"
    labels = {symbol.removesuffix("</w>") for symbol in inner + final} | {
        f"{s}@@" for s in inner if random.random() < 0.5
    }
    assert pieces(bpe(merges, " ".join(sorted(labels - set(LETTERS.split())))), word).replace("@@ ", "") == word


def test_a_merge_file_selects_the_class_and_pickles_hold_no_cache():
    vocabulary = Vocabulary.create_vocab(
        vocab_file=CONFORMANCE_FILES / "bpe.vocab", bpe_file=CONFORMANCE_FILES / "bpe.codes"
    )
    fresh = pickle.dumps(vocabulary)
    assert pieces(vocabulary, "the slowest") == pieces(pickle.loads(fresh), "the slowest") == "the slow@@ e@@ s@@ t"
    assert len(pickle.dumps(vocabulary)) == len(fresh)


def test_the_word_cache_is_bounded():
    cache = WordCache(len, 10)
    assert [cache[str(number)] for number in range(100)] == [1] * 10 + [2] * 90
    assert cache["a" * 1000] == 1000
    assert "99" in cache and "a" * 1000 not in cache and len(cache) <= 10
