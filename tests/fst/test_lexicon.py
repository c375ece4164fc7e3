import itertools
import math
import runpy

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from returnn_core import UserError, Vocabulary
from returnn_core_fst import Fst
from returnn_core_fst.command import main
from support import CONFORMANCE_FILES, ROOT, run_cli

LexiconSearch = runpy.run_path(ROOT / "examples" / "lexicon_search" / "ctc_search.py")["LexiconSearch"]


def build(folder, text, *options, labels="ab ", vocabulary=None):
    vocabulary = vocabulary or {"class": "CharacterTargets", "labels": list(labels), "unknown_label": None}
    (folder / "words.txt").write_text(text, "utf-8")
    main([str(folder / "words.txt"), repr(vocabulary), "--output", str(folder / "lex.fst"), "--overwrite", *options])
    return Fst.read(folder / "lex.fst")


def follow(fst, labels):
    """The words and the cost of a path, or None if it is not accepted."""
    state, outputs, cost = fst.start, [], 0.0
    for label in labels:
        state, output, weight = fst.transition(state, fst.input_symbols["<space>" if label == " " else label])
        outputs.append(int(output))
        cost += float(weight)
    if fst.final_weights(state) == math.inf:
        return None
    return fst.words(outputs), cost + float(fst.final_weights(state))


@settings(max_examples=25)
@given(st.dictionaries(st.text("ab", min_size=1, max_size=3), st.floats(0, 20), min_size=1), st.booleans())
def test_it_accepts_just_the_words_at_their_costs(tmp_path_factory, costs, has_space):
    text = "".join(f"{word}\t{cost}\n" for word, cost in costs.items())
    fst = build(tmp_path_factory.getbasetemp(), text, "--costs", labels="b a" if has_space else "ba")
    for word in ("".join(letters) for size in (1, 2, 3) for letters in itertools.product("ab", repeat=size)):
        expected = ([word], pytest.approx(costs[word], abs=1e-4)) if word in costs else None
        assert follow(fst, word + " ") == expected
    assert follow(fst, " ".join(costs) + " ")[0] == list(costs)


def test_the_command_shares_endings_and_keeps_an_existing_file(tmp_path):
    (tmp_path / "words.txt").write_text("\ufeffaab\r\n\r\n\ufeffbab\r\naab\r\n", "utf-8")
    (tmp_path / "chars").write_text("{'a': 0, 'b': 1}")
    result = run_cli("make-lexicon", "words.txt", "chars", "--output", "lex.fst", cwd=tmp_path)
    assert result.stdout == "Wrote 2 words with 4 states to lex.fst.\n"
    with pytest.raises(UserError, match=r"exists.*--overwrite"):
        main([str(tmp_path / "words.txt"), str(tmp_path / "chars"), "--output", str(tmp_path / "lex.fst")])


def test_subwords(tmp_path):
    spec = {"class": "SentencePieces", "model_file": str(next(CONFORMANCE_FILES.glob("*.model")))}
    vocabulary = Vocabulary.create_vocab(**spec)
    fst = build(tmp_path, "the\nriver\n\u4e2d\n", "--skip-unknown", vocabulary=spec)
    assert list(fst.output_symbols) == ["<eps>", "the", "river"]
    assert follow(fst, [*(vocabulary.labels[index] for index in vocabulary.encode("river")), " "]) == (["river"], 0)
    with pytest.raises(UserError, match="Remove add_bos and add_eos"):
        build(tmp_path, "the\n", vocabulary={**spec, "add_eos": True})


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("a\nabc\n", [], "line 2: 'abc' needs 'c'.*--skip-unknown"),
        ("a 12\n", [], "line 1: there are 2 fields.*--costs"),
        ("a\n", ["--costs"], "line 1: there are 1 fields"),
        ("a -2\n", ["--costs"], "line 1: the cost is -2"),
        ("a 1\na 2\n", ["--costs"], "line 2: 'a' has the cost 1.0 already"),
        ("c\n", ["--skip-unknown"], "has no word that the vocabulary can spell"),
    ],
)
def test_bad_word_lists_are_named(tmp_path, text, options, message):
    with pytest.raises(UserError, match=f"words.txt.*{message}"):
        build(tmp_path, text, *options)
    assert not (tmp_path / "lex.fst").exists()


def test_a_word_cannot_be_epsilon(tmp_path):
    with pytest.raises(UserError, match="The word list has '<eps>'"):
        build(tmp_path, "<eps>\n", labels="<eps>")


@pytest.mark.parametrize("seed", range(8))
def test_the_example_finds_the_words_that_ctc_scores_best(tmp_path, seed):
    costs = {"a": 1.0, "aa": 0.25, "ab": 0.5, "bab": 0.0}
    fst = build(tmp_path, "".join(f"{word} {cost}\n" for word, cost in costs.items()), "--costs")
    log_probs = (3 * torch.randn(6, 4, generator=torch.Generator().manual_seed(seed))).log_softmax(-1)

    def cost(words):
        targets = torch.tensor(["ab ".index(label) for label in " ".join(words)])
        loss = torch.nn.functional.ctc_loss(log_probs, targets, (6,), (len(targets),), blank=3, reduction="sum")
        return float(loss) + sum(costs[word] for word in words)

    sentences = [list(words) for size in (1, 2, 3) for words in itertools.product(costs, repeat=size)]
    assert LexiconSearch(fst, list("ab "), beam_size=1000)(log_probs) == min(sentences, key=cost)
