import math

import pytest

from datasets_text.helpers import BYTES, texts
from returnn_core import UserError, open_dataset

WORDS = {"labels": ["a", "b", "</s>"], "unknown_label": None, "seq_postfix": [2]}


def text_dict(filename, vocab=BYTES, **options):
    return {"class": "TextDictDataset", "filename": filename, "vocab": vocab, **options}


def test_a_list_gives_the_best_text_and_all_texts_with_their_scores(write):
    path = write(
        "nbest.py.gz", "\ufeff{\r\n'tag': [(-2, 'b'), (-1.5, 'a b a'), (-inf, ''), (float('-inf'), 'a')],\r\n}"
    )
    with open_dataset(text_dict(path, WORDS)) as dataset:
        [seq] = dataset.epoch(1)
        assert {key: (array.tolist(), array.dtype) for key, array in seq.data.items()} == {
            "data": ([0, 1, 0, 2], "int32"),
            "data_flat": ([1, 2, 0, 1, 0, 2, 2, 0, 2], "int32"),
            "data_seq_lens": ([2, 4, 1, 2], "int32"),
            "scores": ([-2, -1.5, -math.inf, -math.inf], "float32"),
        }
        assert {key: stream.dim for key, stream in dataset.streams.items() if stream.sparse} == {
            "data": 3,
            "data_flat": 3,
        }


def test_lists_sort_by_all_their_characters_and_the_first_of_equal_scores_wins(write):
    lists = {"5": [(1.0, "a"), (0.0, "aaaa")], "4": [(1.0, "éé"), (1.0, "zz")], "3": [(0.0, "aaa"), (1.0, "")]}
    assert texts(text_dict(write("d.py", repr(lists)), seq_ordering="sorted")) == [("3", ""), ("4", "éé"), ("5", "a")]


def test_single_texts_keep_the_order_of_the_file_and_their_spaces(write):
    spec = text_dict(write("d.py", "{'z': ' a ', 'y': ''}"), item_format="single")
    assert texts(spec) == [("z", " a "), ("y", "")]
    assert list(open_dataset(spec).streams) == ["data"]


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ("{'t': 'a'}", {}, "entry 't': expected a list .* Set item_format='single'"),
        ("{'t': [(1, 'a')]}", {"item_format": "single"}, "Set item_format='list_with_scores'"),
        ("{'t': []}", {}, "entry 't': expected a list of one or more"),
        ("{'t': [('a', 1)]}", {}, "entry 't': expected"),
        ("{'t': [(1, 'c')]}", {}, "entry 't': 'c' is not in"),
        ("{1: [(1, 'a')]}", {}, "the tag 1 is not a string"),
        ("{'t': [(1, 'a')],\n't': [(1, 'b')]}", {}, "line 2: the key 't' is repeated"),
        ("{'t': [(float('1' * 2), 'a')]}", {}, "line 1: .*plain literals only"),
        ("{}", {}, "holds no texts"),
    ],
)
def test_faults_are_named(write, content, options, message):
    with pytest.raises(UserError, match=rf"d\.py.*{message}"):
        texts(text_dict(write("d.py", content), WORDS, **options))
