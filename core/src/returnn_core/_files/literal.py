"""A parser for Python literals in data files.

`ast.literal_eval` needs about a hundred times a file's size in memory, lets repeated keys pass, and does not say where
a file is wrong. The tests compare this parser with it.
"""

import ast
import math
import os
import re
import warnings
from typing import Any, NoReturn

from returnn_core._errors import UserError
from returnn_core._files.text import MAX_FILE_BYTES, FilePath, read_text

MAX_NESTING = 50

_STRING = r"""[uUbBrR]{0,2}(?:'''(?:[^\\]|\\.)*?'''|\"\"\"(?:[^\\]|\\.)*?\"\"\"
                           |'(?!'')[^'\\\n]*+(?:\\.[^'\\\n]*+)*+'|"(?!"")[^"\\\n]*+(?:\\.[^"\\\n]*+)*+")"""
_WORD = r"[-+]?(?:[0-9.][0-9_.]*[eE][-+])?[\w.]+"
_TOKEN = re.compile(rf"(?:\s+|\#[^\n]*)*+(?:(?P<string>{_STRING})|(?P<word>{_WORD})|(?P<mark>.|\Z))", re.S | re.X)
_CONSTANTS = {"None": None, "True": True, "False": False, "inf": math.inf, "-inf": -math.inf, "nan": math.nan}
_FLOAT_CALL = re.compile(r"""(-?)float\((['"])([-+]?(?:inf|nan))\2\)""")  # How programs write these scores.
_FLOAT = re.compile(r"[-+]?(?:[0-9_]*\.[0-9_]*(?:[eE][-+]?[0-9_]+)?|[0-9_]+[eE][-+]?[0-9_]+)")


def read_literal(path: FilePath, max_bytes: int = MAX_FILE_BYTES) -> Any:
    """The Python literal in a text file, as `parse_literal` gives it."""
    return parse_literal(read_text(path, max_bytes), os.fspath(path))


def parse_literal(text: str, name: str) -> Any:
    """Dicts, lists and tuples of strings, numbers, booleans and None. Nothing is executed. Errors cite `name`."""
    parser = _Parser(text, name)
    value = parser.value(0)
    if parser.token:
        parser.fail(f"unexpected {parser.token[:40]!r} after the end of the data")
    return value


class _Parser:
    def __init__(self, text: str, name: str) -> None:
        self.text, self.name = text, name
        self.matches = _TOKEN.finditer(text)
        self.advance()

    def advance(self) -> None:
        self.match = next(self.matches)
        self.kind = self.match.lastgroup or "mark"
        self.token = self.match[self.kind]

    def fail(self, problem: str, match: re.Match[str] | None = None) -> NoReturn:
        match = match or self.match
        line = self.text.count("\n", 0, match.start(match.lastgroup or 0)) + 1
        raise UserError(f"{self.name}, line {line}: {problem}. Correct it; the file may hold plain literals only.")

    def expected(self, what: str) -> NoReturn:
        self.fail(f"expected {what}, found {repr(self.token[:40]) if self.token else 'the end of the file'}")

    def value(self, depth: int) -> Any:
        if self.kind == "string":
            return self.joined_strings()
        if self.kind == "word":
            return self.scalar()
        opening = self.token
        if opening not in ("[", "(", "{"):
            self.expected("a value")
        if depth >= MAX_NESTING:
            self.fail(f"brackets are nested more than {MAX_NESTING} deep")
        self.advance()
        if opening == "{":
            return self.mapping(depth + 1)
        return self.sequence(depth + 1, "]" if opening == "[" else ")")

    def sequence(self, depth: int, closing: str) -> Any:
        items, comma = [], True
        while self.token != closing:
            items.append(self.value(depth))
            comma = self.separator(closing)
        self.advance()
        if closing == "]":
            return items
        return items[0] if len(items) == 1 and not comma else tuple(items)

    def mapping(self, depth: int) -> dict[Any, Any]:
        items: dict[Any, Any] = {}
        while self.token != "}":
            start = self.match
            key = self.value(depth)
            try:
                if key in items:
                    self.fail(f"the key {key!r} is repeated", start)
            except TypeError:
                self.fail("a list or dict cannot be a key", start)
            if self.token != ":":
                self.expected("':'")
            self.advance()
            items[key] = self.value(depth)
            self.separator("}")
        self.advance()
        return items

    def separator(self, closing: str) -> bool:
        if self.token == ",":
            self.advance()
            return True
        if self.token != closing:
            self.expected(f"',' or '{closing}'")
        return False

    def joined_strings(self) -> Any:
        parts = [self.string()]
        while self.kind == "string":
            parts.append(self.string())
            if type(parts[-1]) is not type(parts[0]):
                self.fail("text and bytes are mixed")
        return parts[0][:0].join(parts)

    def string(self) -> Any:
        token = self.token
        if token[0] in "'\"" and "\\" not in token and token[1] != token[0]:
            value = token[1:-1]
        else:
            try:
                with warnings.catch_warnings(action="ignore"):  # Python keeps unknown escapes, but warns.
                    value = ast.literal_eval(token)
            except (SyntaxError, ValueError):
                self.fail(f"{token[:40]} is not a valid string")
        self.advance()
        return value

    def scalar(self) -> Any:
        token = self.token
        call = token.endswith("float") and _FLOAT_CALL.match(self.text, self.match.start("word"))
        if call:
            self.matches = _TOKEN.finditer(self.text, call.end())
            self.advance()
            return -float(call[3]) if call[1] else float(call[3])
        try:
            value = _CONSTANTS[token] if token in _CONSTANTS else _number(token)
        except ValueError:
            self.expected("a string, number, list or dict")
        self.advance()
        return value


def _number(token: str) -> int | float:
    return float(token) if _FLOAT.fullmatch(token) else int(token, 0)
