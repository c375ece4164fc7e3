import io

import pytest
import sentencepiece

from returnn_core import UserError, Vocabulary
from returnn_core_datasets_text import labels_to_text

TEXT = "low lower wow"
PIECES = ["l@@", "o@@", "w@@", "e@@", "lo@@", "w", "r", "</s>"]


def sentence_pieces(_folder):
    model = io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([TEXT]), model_writer=model, vocab_size=9, minloglevel=2
    )
    return {"class": "SentencePieces", "model_proto": model.getvalue(), "add_eos": True}


def bpe(folder):
    (folder / "codes").write_text("#version: 0.2\nl o\n")
    options = {"vocab_file": None, "labels": PIECES, "unknown_label": None, "eos_label": "</s>", "seq_postfix": [7]}
    return {"class": "BytePairEncoding", "bpe_file": folder / "codes", **options}


def listed(name, labels, **options):
    return lambda _folder: {"class": name, "vocab_file": None, "labels": labels, "unknown_label": None, **options}


@pytest.mark.parametrize(
    "options",
    [
        sentence_pieces,
        bpe,
        listed("SamplingBytePairEncoding", PIECES, breadth_prob=0.5),
        listed("SamplingBytePairEncoding", ["▁l", "▁w", *"ower"], breadth_prob=0.5, word_prefix_symbol="▁"),
        listed("CharacterTargets", list("lower ")),
        listed("Vocabulary", TEXT.split()),
        lambda _folder: {"class": "Utf8ByteTargets"},
    ],
)
def test_labels_turn_back_into_their_text(options, tmp_path):
    vocabulary = Vocabulary.create_vocab(**options(tmp_path))
    assert labels_to_text(vocabulary.get_seq(TEXT), vocabulary) == TEXT
    assert labels_to_text([], vocabulary) == ""
    with pytest.raises(UserError, match="Remove blanks first"):
        labels_to_text([vocabulary.num_labels], vocabulary)
