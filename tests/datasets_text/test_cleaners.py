"""The expected texts are what RETURNN's functions of the same names return."""

import sys

import pytest

import returnn_core_datasets_text as text_plugin
from datasets_text.helpers import lm, texts
from returnn_core import UserError

pytest.importorskip("inflect", reason="needs the extra `english`")
pytest.importorskip("unidecode", reason="needs the extra `english`")


@pytest.mark.parametrize(
    ("name", "text", "expected"),
    [
        ("english_cleaners", " Mrs.  Naïve, Prof. ", "misses naive, prof."),
        ("english_cleaners", "$1 $2.50 $0.01 $0", "one dollar two dollars, fifty cents one cent zero dollars"),
        ("english_cleaners", "22nd 3.14 007 a1b", "twenty-second three point fourteen zero zero seven a one b"),
        ("english_cleaners", "1905 1900 1984", "nineteen oh five nineteen hundred nineteen eighty-four"),
        ("english_cleaners", "2005 2010 1,000 101", "two thousand five twenty ten one thousand one hundred one"),
        ("english_cleaners_keep_special", "X[A] [B], <UNK> 1", "x[a] [B], <UNK> one"),
        ("normalize_numbers", "£5 A1b", "five pounds Aoneb"),
        ("expand_abbreviations", "Mr. Naïve amr.", "mister Naïve amr."),
        ("transliteration_cleaners", " Mr. Naïve  12", "mr. naive 12"),
        ("convert_to_ascii", " Naïve €", " Naive EUR"),
    ],
)
def test_cleaners(name, text, expected):
    assert getattr(text_plugin, name)(text) == expected


def test_a_dataset_takes_them_by_name_and_names_a_line_that_cannot_be_said(write):
    spec = lm(write("c.txt", f"Dr. No 2\n{'1' * 40}\n"), orth_post_process="english_cleaners")
    assert texts(spec | {"skip_bad_seqs": 1}) == [("line-0", "doctor no two")]
    with pytest.raises(UserError, match=r"c\.txt, line 2.*more than 36 digits"):
        texts(spec)


def test_a_missing_library_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "unidecode", None)
    with pytest.raises(UserError, match="pip install unidecode"):
        text_plugin.convert_to_ascii("é")
