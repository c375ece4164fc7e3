"""All suites together. Each module here has `CORPORA`, `CASES` and `ROWS`, and its rows stand in the order of names."""

import importlib
import pkgutil

from benchmarks.definitions import Case, Corpus, Row

CORPORA: dict[str, Corpus] = {}
CASES: dict[str, Case] = {}
ROWS: list[Row] = []

for _found in pkgutil.iter_modules(__path__):
    _suite = importlib.import_module(f"{__name__}.{_found.name}")
    CORPORA |= _suite.CORPORA
    CASES |= _suite.CASES
    ROWS += _suite.ROWS
