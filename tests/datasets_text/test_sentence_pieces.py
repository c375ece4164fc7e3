import functools
import io
import pickle
import subprocess
import sys
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import sentencepiece

from datasets_text.helpers import lm
from returnn_core import UserError, Vocabulary, open_dataset
from returnn_core_datasets_text import SentencePieces
from support import CONFORMANCE_FILES

MODEL = CONFORMANCE_FILES / "spm.model"
TEXT = "the green river slowly follows a stone bridge"
SPECIAL = {"user_defined_symbols": "<n>,ree", "byte_fallback": True, "vocab_size": 360}


@functools.cache
def trained(model_type, **options):
    model = io.BytesIO()
    options = {"vocab_size": 100, "hard_vocab_limit": False, "num_threads": 1, "minloglevel": 2, **options}
    sentencepiece.SentencePieceTrainer.train(
        input=str(CONFORMANCE_FILES / "lm.txt"), model_writer=model, model_type=model_type, **options
    )
    return model.getvalue()


@pytest.mark.parametrize("options", [{}, {"add_bos": True, "add_eos": True, "reverse": True}])
def test_ids_are_the_librarys_also_after_pickling(options):
    expected = sentencepiece.SentencePieceProcessor(model_file=str(MODEL), **options).encode("the Жx green")
    vocabulary = SentencePieces(model_file=MODEL, **options)
    assert (
        vocabulary.get_seq("the Жx green") == pickle.loads(pickle.dumps(vocabulary)).get_seq("the Жx green") == expected
    )


def test_special_labels_come_from_the_model():
    vocabulary = SentencePieces(model_file=MODEL, control_symbols={"start": "<s>"})
    assert (vocabulary.unknown_label, vocabulary.bos_label_id, vocabulary.eos_label_id) == ("<unk>", 1, 2)
    assert (vocabulary.pad_label_id, vocabulary.control_symbol_ids) == (None, {"start": 1})
    assert vocabulary.get_seq_labels(vocabulary.get_seq("the xx green")) == "▁the ▁ <unk> ▁green"


@pytest.mark.parametrize("training", [{}, SPECIAL, {"split_by_whitespace": False}])
@pytest.mark.parametrize(("model_type", "nbest_size"), [("unigram", -1), ("unigram", 3), ("bpe", -1)])
def test_sampling_has_the_librarys_distribution(model_type, nbest_size, training):
    options = {"model_proto": trained(model_type, **training), "nbest_size": nbest_size, "alpha": 0.15}
    library = sentencepiece.SentencePieceProcessor(enable_sampling=True, **options)
    vocabulary = SentencePieces(enable_sampling=True, **options)
    text, draws = "the green <n> Жx", 4000
    theirs, ours = (
        Counter(tuple(encode(text)) for _ in range(draws)) for encode in (library.encode, vocabulary.encode)
    )
    assert len(ours) > 1
    # The library's draws cannot be seeded, so the bound is seven standard deviations.
    assert all(abs(ours[ids] - theirs[ids]) <= 7 * (ours[ids] + theirs[ids]) ** 0.5 for ids in ours | theirs)
    assert vocabulary.encode(" ") == []


@pytest.mark.parametrize("training", [{}, SPECIAL, {"treat_whitespace_as_suffix": True}])
@pytest.mark.parametrize(("model_type", "alpha"), [("unigram", 1e6), ("bpe", 0)])
def test_sampling_without_noise_gives_the_librarys_best_pieces(model_type, alpha, training):
    model = trained(model_type, **training)
    library = sentencepiece.SentencePieceProcessor(model_proto=model)
    vocabulary = SentencePieces(model_proto=model, enable_sampling=True, alpha=alpha)
    lines = [*(CONFORMANCE_FILES / "lm.txt").read_text(encoding="utf-8").split("\n"), "ЖЖ Ж<n>ﬁ  eeeee treet"]
    assert [vocabulary.encode(line) for line in lines] == [library.encode(line) for line in lines]


def test_a_generator_state_gives_the_same_pieces_in_any_thread_and_process():
    vocabulary = SentencePieces(model_file=MODEL, enable_sampling=True, alpha=0.01)
    expected = [vocabulary.encode(TEXT, np.random.RandomState(seed)) for seed in range(50)]
    assert len(set(map(tuple, expected))) > 25
    with ThreadPoolExecutor(4) as threads:
        assert (
            list(threads.map(lambda seed: vocabulary.encode(TEXT, np.random.RandomState(seed)), range(50))) == expected
        )
    script = f"import pickle, sys; print(pickle.load(sys.stdin.buffer).get_seq({TEXT!r}))"
    output = subprocess.check_output([sys.executable, "-c", script], input=pickle.dumps(vocabulary))
    assert output.decode().strip() == str(expected[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"model_file": CONFORMANCE_FILES / "bpe.vocab"}, "bpe.vocab is damaged or not a SentencePiece model"),
        ({"model_proto": b""}, "not a SentencePiece model"),
        ({"model_proto": MODEL.read_bytes()[:500]}, "not a SentencePiece model"),
        ({}, "model_file or model_proto"),
        ({"model_file": MODEL, "seq_postfix": [0]}, "no option 'seq_postfix'"),
        ({"model_file": MODEL, "enable_sampling": True, "nbest_size": 1000}, "up to 512"),
        ({"model_file": MODEL, "enable_sampling": True, "alpha": "0.1"}, "alpha is '0.1'"),
    ],
)
def test_mistakes_are_named(options, message):
    with pytest.raises(UserError, match=message):
        Vocabulary.create_vocab(**{"class": "SentencePieces", **options})


def test_what_a_model_cannot_do_is_refused():
    with pytest.raises(UserError, match="needs a unigram model"):
        SentencePieces(model_proto=trained("char", eos_id=-1), enable_sampling=True)
    with pytest.raises(UserError, match="no piece for add_eos"):
        SentencePieces(model_proto=trained("char", eos_id=-1), add_eos=True)


def test_the_library_is_imported_only_when_used():
    script = "import sys; from returnn_core_datasets_text import *; print('sentencepiece' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script]).strip() == b"False"


@pytest.mark.parametrize("options", [{}, {"add_bos": True, "reverse": True}, {"add_eos": True}])
def test_a_dataset_encodes_many_lines_at_once_as_it_would_each(write, options):
    spec = {"class": "SentencePieces", "model_file": CONFORMANCE_FILES / "spm.model", **options}
    lines = ["the green river", "", "naïve Ж boats"] * 100
    with open_dataset(lm(write("c.txt", "\n".join(lines)), orth_vocab=spec, skip_empty_lines=False)) as dataset:
        seqs = dataset.epoch(1).read(np.arange(len(lines)))
    vocabulary = Vocabulary.create_vocab(**spec)
    assert [seq.data["data"].tolist() for seq in seqs] == [vocabulary.encode(line) for line in lines]
