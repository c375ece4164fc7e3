import random

import numpy as np
import pytest

from datasets_text.helpers import mutations
from returnn_core import UserError, open_dataset
from returnn_core.testing import check_dataset
from returnn_core_datasets_text import PhoneSeqGenerator

INVENTORY = "".join(f"<phoneme><symbol> {symbol} </symbol></phoneme>" for symbol in ["A", "B", "sil", "end"])
LEMMAS = """
<lemma><orth>[SILENCE]</orth><orth/><phon>sil</phon></lemma>
<lemma><orth>[SENTENCE-END]</orth><orth/></lemma>
<lemma><orth> ab </orth><orth>äb</orth><phon score="1">A  B</phon></lemma>
<lemma><orth>b</orth><phon>B</phon><phon>A A</phon></lemma>
"""
LEXICON = f"<lexicon><phoneme-inventory>{INVENTORY}</phoneme-inventory>{LEMMAS}</lexicon>"
CHANCES = ["add_silence_beginning", "add_silence_between_words", "add_silence_end", "repetition", "silence_repetition"]
PLAIN = dict.fromkeys(CHANCES, 0) | {"allo_num_states": 1, "phon_pick_strategy": "first"}


@pytest.fixture
def generator(write):
    def generator(lexicon=LEXICON, **options):
        return PhoneSeqGenerator(lexicon_file=write("lexicon.xml.gz", lexicon), **PLAIN | options)

    return generator


def test_states_silence_and_compounds(generator):
    phones = generator(allo_num_states=2, add_silence_between_words=1, extra_end_lemma={"phons": [{"phon": "end"}]})
    assert " ".join(phones.generate_seq("äb/b-b")) == "A A B B sil B B sil B B end end"
    assert phones.orth_to_phones("ab b") == "A B sil B end"
    ids = phones.seq_to_class_idxs(phones.generate_seq("b"))
    assert (ids.tolist(), ids.dtype, phones.get_class_labels()) == ([1, 1, 3, 3], "int32", ["A", "B", "sil", "end"])


def test_draws_have_the_given_chances(generator):
    phones = generator(add_silence_beginning=0.25, silence_repetition=0.75, repetition=0.5, phon_pick_strategy="random")
    seqs = [phones.generate_seq("b") for _ in range(2000)]
    assert np.mean([seq[0] == "sil" for seq in seqs]) == pytest.approx(0.25, abs=0.03)
    assert np.mean([seq.count("sil") for seq in seqs if "sil" in seq]) == pytest.approx(4, abs=0.4)
    assert np.mean(["B" in seq for seq in seqs]) == pytest.approx(0.5, abs=0.04)
    assert np.mean([seq.count("B") for seq in seqs if "B" in seq]) == pytest.approx(2, abs=0.2)
    phones.random_seed(0)
    assert [phones.generate_seq("b") for _ in range(20)] == seqs[:20]


def test_in_a_dataset(write):
    spec = {
        "class": "LmDataset",
        "corpus_file": write("c.txt", "ab b\nb\nunknown\nb ab b\nab\n"),
        "phone_info": {"lexicon_file": write("lexicon.xml", "\ufeff" + LEXICON.replace("\n", "\r\n"))},
    }
    check_dataset(spec | {"error_on_invalid_seq": False}, partitions=1, shards=1)
    with open_dataset(spec) as dataset, pytest.raises(UserError, match=r"c\.txt, line 3.*'unknown' has no pronunc"):
        list(dataset.epoch(1))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"lexicon": LEXICON[:-30]}, r"lexicon\.xml\.gz is not well-formed XML.*line 5"),
        ({"lexicon": "<corpus/>"}, "the root element is <corpus>"),
        ({"lexicon": LEXICON.replace("äb", "b")}, "two lemmas give 'b' different"),
        ({"lexicon": LEXICON.replace(" end ", "A")}, "phoneme 4: the symbol 'A'"),
        ({"silence_lemma_orth": "[sil]"}, r"no pronunciation for '\[sil\]'"),
        ({"extra_begin_lemma": {"phons": [{"phon": "X"}]}}, "extra_begin_lemma: 'X' is not in the phonemes"),
        ({"extra_end_lemma": "end"}, "extra_end_lemma is 'end'"),
        ({"repetition": 1}, "never end"),
        ({"add_silence_end": 2}, "add_silence_end is 2"),
        ({"state_tying_file": "tying"}, "'state_tying_file' is not supported"),
    ],
)
def test_mistakes_are_named(generator, options, message):
    with pytest.raises(UserError, match=message):
        generator(**options)


@pytest.mark.parametrize("seed", range(5))
def test_any_lexicon_reads_back(generator, seed):
    draw = random.Random(seed)
    words = {f"wö{number}": " ".join(draw.choices(["A", "B"], k=draw.randint(1, 5))) for number in range(20)}
    lemmas = "".join(f"<lemma><orth>{word}</orth><phon>{phon}</phon></lemma>" for word, phon in words.items())
    assert generator(LEXICON.replace(LEMMAS, LEMMAS + lemmas)).orth_to_phones(" ".join(words)) == " ".join(
        words.values()
    )


def test_a_damaged_lexicon_is_read_or_named(generator):
    for content in mutations(LEXICON.encode()):
        try:
            generator(content).get_seq("ab b")
        except UserError as error:
            assert "lexicon.xml.gz" in str(error)
