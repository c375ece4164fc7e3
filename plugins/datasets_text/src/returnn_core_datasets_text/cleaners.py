"""Text processors for English: ASCII, and numbers and abbreviations in words. They need the extra `english`."""

import functools
import re
from typing import Any

from returnn_core import UserError
from returnn_core_datasets_text.extras import import_extra

_ABBREVIATIONS = {
    "capt": "captain",
    "co": "company",
    "col": "colonel",
    "dr": "doctor",
    "drs": "doctors",
    "esq": "esquire",
    "ft": "fort",
    "gen": "general",
    "hon": "honorable",
    "jr": "junior",
    "lt": "lieutenant",
    "ltd": "limited",
    "maj": "major",
    "mr": "mister",
    "mrs": "misses",  # As it is spoken.
    "ms": "miss",
    "rev": "reverend",
    "sgt": "sergeant",
    "st": "saint",
}
_ABBREVIATION = re.compile(rf"\b({'|'.join(_ABBREVIATIONS)})\.", re.IGNORECASE)
_MAX_DIGITS = 36  # `inflect` has no word for anything above decillions.


def convert_to_ascii(text: str) -> str:
    """The nearest ASCII spelling, as `unidecode` gives it."""
    return str(import_extra("unidecode", "english").unidecode(text))


def transliteration_cleaners(text: str) -> str:
    """ASCII in lower case, with single spaces."""
    return " ".join(convert_to_ascii(text).lower().split())


def english_cleaners(text: str) -> str:
    """ASCII in lower case, with numbers, dollars and abbreviations in words, and single spaces."""
    return _in_words(convert_to_ascii(text).lower())


def english_cleaners_keep_special(text: str) -> str:
    """`english_cleaners`, except that a word which starts with `[...]` or `<...>` keeps its case."""
    words = []
    for word in convert_to_ascii(text).split():
        if re.match(r"\[.*\]|<.*>", word):
            words.append(word)
        else:
            words.append(word.lower())
    return _in_words(" ".join(words))


def expand_abbreviations(text: str) -> str:
    """Writes out titles and a few other abbreviations that end in a full stop: "Dr." becomes "doctor"."""
    return _ABBREVIATION.sub(lambda match: _ABBREVIATIONS.get(match[1].lower(), match[0]), text)


def normalize_numbers(text: str) -> str:
    """Writes out numbers, years, ordinals, pounds and dollars: "$1.50" becomes "one dollar, fifty cents"."""
    return _spell_numbers(text, margin="")


def _in_words(text: str) -> str:
    return " ".join(expand_abbreviations(_spell_numbers(text, margin=" ")).split())


def _spell_numbers(text: str, margin: str) -> str:
    """`margin` goes on both sides of each cardinal number."""
    text = re.sub(r"[0-9][0-9,]+[0-9]", lambda match: match[0].replace(",", ""), text)
    if re.search(rf"[0-9]{{{_MAX_DIGITS + 1}}}", text):
        raise UserError(f"A number has more than {_MAX_DIGITS} digits, too many to say. Write it in words.")
    text = re.sub(r"£([0-9,]*[0-9])", r"\1 pounds", text)
    text = re.sub(r"\$([0-9.,]*[0-9])", lambda match: _dollars(match[1]), text)
    text = re.sub(r"([0-9]+)\.([0-9]+)", r"\1 point \2", text)
    text = re.sub(r"[0-9]+(?:st|nd|rd|th)", lambda match: _speller().number_to_words(match[0]), text)
    return re.sub(r"[0-9]+", lambda match: margin + _cardinal(match[0]) + margin, text)


def _dollars(amount: str) -> str:
    if amount.count(".") > 1:
        return f"{amount} dollars"
    whole, _, fraction = amount.replace(",", "").partition(".")
    parts = []
    for digits, unit in ((whole, "dollar"), (fraction, "cent")):
        count = int(digits or 0)
        if count == 1:
            parts.append(f"1 {unit}")
        elif count:
            parts.append(f"{count} {unit}s")
    return ", ".join(parts) or "zero dollars"


def _cardinal(digits: str) -> str:
    say = _speller().number_to_words
    if digits.startswith("0"):
        return " ".join(say(digit) for digit in digits)
    number = int(digits)
    is_year = 1000 < number < 3000 and not 2000 <= number < 2010
    if not is_year:
        return str(say(number, andword=""))
    century, year = divmod(number, 100)
    if year == 0:
        return f"{say(century)} hundred"
    if year < 10:
        return f"{say(century)} oh {say(year)}"
    return f"{say(century)} {say(year)}"


@functools.cache
def _speller() -> Any:
    return import_extra("inflect", "english").engine()
