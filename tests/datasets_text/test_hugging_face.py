import json

import pytest

from datasets_text.helpers import lm
from returnn_core import UserError, Vocabulary
from returnn_core.testing import check_dataset

tokenizers = pytest.importorskip("tokenizers", reason="needs the extra `huggingface`")

LABELS = ["[UNK]", "</s>", "slow", "##est", "the"]


@pytest.fixture
def tokenizer():
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    description = {
        "version": "1.0",
        "added_tokens": [{"id": 1, "content": "</s>", "special": True, **flags}],
        "truncation": {"max_length": 3, "strategy": "LongestFirst", "stride": 0, "direction": "Right"},
        "pre_tokenizer": {"type": "Whitespace"},
        "post_processor": {"type": "BertProcessing", "sep": ["</s>", 1], "cls": ["</s>", 1]},
        "decoder": {"type": "WordPiece", "prefix": "##", "cleanup": True},
        "model": {
            "type": "WordPiece",
            "unk_token": "[UNK]",
            "continuing_subword_prefix": "##",
            "max_input_chars_per_word": 100,
            "vocab": {label: index for index, label in enumerate(LABELS)},
        },
    }
    return tokenizers.Tokenizer.from_str(json.dumps(description))


@pytest.fixture
def spec(tokenizer, tmp_path):
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    (tmp_path / "config.json").write_text(json.dumps({"eos_token_id": 4, "pad_token_id": 0, "bos_token_id": None}))
    (tmp_path / "tokenizer_config.json").write_text(json.dumps({"eos_token": {"content": "</s>"}}))
    return {"class": "HuggingFaceTokenizer", "huggingface_repo_dir": tmp_path}


def test_a_folder_gives_whole_sequences_and_the_special_ids(spec):
    vocabulary = Vocabulary.create_vocab(**spec, map_bos_to_eos=True, text_preprocessing=str.lower)
    assert vocabulary.labels == LABELS
    assert vocabulary.get_seq("The slowest x") == [1, 4, 2, 3, 0, 1]
    assert vocabulary.get_seq_labels([4, 2, 3, 1]) == "the slowest"
    special = vocabulary.unknown_label_id, vocabulary.bos_label_id, vocabulary.eos_label_id, vocabulary.pad_label_id
    assert special == (0, 1, 1, 0)


def test_added_tokens_count_as_labels_and_leave_the_given_object_alone(tokenizer):
    options = {"class": "HuggingFaceTokenizer", "tokenizer": tokenizer, "add_special_tokens": ["<blank>"]}
    before = tokenizer.to_str()
    vocabulary = Vocabulary.create_vocab(**options)
    assert (vocabulary.num_labels, vocabulary.get_seq("the <blank>")) == (6, [1, 4, 5, 1])
    assert tokenizer.to_str() == before


def test_in_a_dataset(spec, write):
    check_dataset(lm(write("c.txt", "the\nslow\nthe slowest\n" * 3), orth_vocab=spec))


def test_mistakes_are_named(spec, tmp_path):
    with pytest.raises(UserError, match="'bpe_dropout' is not supported"):
        Vocabulary.create_vocab(**spec, bpe_dropout=0.1)
    with pytest.raises(UserError, match="is no folder"):
        Vocabulary.create_vocab(**spec | {"huggingface_repo_dir": tmp_path / "absent"})
    (tmp_path / "config.json").write_text("{")
    with pytest.raises(UserError, match=r"config\.json is not a JSON object.*line 1"):
        Vocabulary.create_vocab(**spec)
    (tmp_path / "tokenizer.json").write_text('{"version": "1.0"}')
    with pytest.raises(UserError, match=r"tokenizer\.json is damaged or not a tokenizer"):
        Vocabulary.create_vocab(**spec)
