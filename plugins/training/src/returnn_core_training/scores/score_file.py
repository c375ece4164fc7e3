"""The format of `learning_rate_file`. It is parsed as data; nothing in it is executed."""

import ast
import math
import warnings
from typing import Any, TypeAlias

import attrs

from returnn_core import UserError
from returnn_core.kit import read_text

META = ":meta:"
HIGHER_IS_BETTER = META + "higher_is_better"  # Names the `best_score`, for readers that have no config.
MAX_SCORE_FILE_BYTES = 32 << 20  # About 60,000 epochs. Parsing takes many times the file's size in memory.
_NUMBER_TYPES = {"float", "float16", "float32", "float64", "int", "int32", "int64"}
_STRING_TYPES = {"str_", "TorchVersion"}


@attrs.define
class EpochData:
    """An epoch's entry in the score file. `error` has its scores and its `:meta:` entries."""

    learning_rate: float | None
    error: dict[str, Any] = attrs.field(factory=dict)

    @property
    def scores(self) -> dict[str, float]:
        """`error` without the `:meta:` entries."""
        return {key: value for key, value in self.error.items() if not key.startswith(META)}


Epochs: TypeAlias = dict[int, EpochData]


def format_epochs(epochs: Epochs) -> str:
    """The text of a score file."""
    lines = []
    for epoch, data in sorted(epochs.items()):
        entries = "".join(f"{key!a}: {_spelling(value)},\n" for key, value in sorted(data.error.items()))
        error = f"{{\n{entries}}}" if entries else "{}"
        lines.append(f"{epoch}: EpochData(learningRate={_spelling(data.learning_rate)}, error={error}),\n")
    return f"{{\n{''.join(lines)}}}\n"


def _spelling(value: Any) -> str:
    if isinstance(value, float) and not math.isfinite(value):
        return f"float('{value}')"
    return ascii(value)


def read_epochs(path: str) -> Epochs:
    """The entries of a score file by epoch. Raises a UserError that names the line of a fault."""
    return parse_epochs(read_text(path, MAX_SCORE_FILE_BYTES), path)


def parse_epochs(text: str, name: str) -> Epochs:
    """The same from a score file's text. Messages call it `name`."""
    try:
        with warnings.catch_warnings(action="ignore"):
            root = ast.parse(f"({text}\n)", mode="eval").body  # In brackets, indentation means nothing.
        if not isinstance(root, ast.Dict):
            raise _Invalid(root, "expected a dict from epoch to EpochData(...)")
        return {epoch: _epoch_data(node) for epoch, node in _items(root, int).items()}
    except SyntaxError as error:
        raise UserError(f"{name}, line {error.lineno}: {error.msg}.") from None
    except (RecursionError, MemoryError, ValueError):
        raise UserError(f"{name} is not a score file.") from None


class _Invalid(SyntaxError):
    def __init__(self, node: ast.expr, problem: str) -> None:
        super().__init__(problem)
        self.lineno = node.lineno


def _items(node: ast.expr, key_type: type) -> dict[Any, ast.expr]:
    if not isinstance(node, ast.Dict):
        raise _Invalid(node, "expected a dict")
    items = {}
    for key_node, value in zip(node.keys, node.values, strict=True):
        key = None if key_node is None else _value(key_node)
        if key_node is None or type(key) is not key_type:
            raise _Invalid(value, f"expected a key of the type {key_type.__name__}")
        if key in items:
            raise _Invalid(key_node, f"the key {key!r} is repeated")
        items[key] = value
    return items


def _epoch_data(node: ast.expr) -> EpochData:
    if not (isinstance(node, ast.Call) and _name(node.func) == "EpochData"):
        raise _Invalid(node, "expected EpochData(learningRate=..., error={...})")
    fields: dict[str | None, ast.expr] = dict(zip(("learningRate", "error"), node.args, strict=False))
    for keyword in node.keywords:
        name = "learningRate" if keyword.arg == "learning_rate" else keyword.arg
        fields[name] = keyword.value
    if "learningRate" not in fields or fields.keys() - {"learningRate", "error"}:
        raise _Invalid(node, "EpochData takes the keywords learningRate and error")
    data = EpochData(None)
    if _value(fields["learningRate"]) is not None:
        data.learning_rate = _number(fields["learningRate"])
    if "error" in fields:
        for key, item in _items(fields["error"], str).items():
            data.error[key] = _value(item) if key.startswith(META) else _number(item)
    return data


def _number(node: ast.expr) -> float:
    value = _value(node)
    if not isinstance(value, int | float):
        raise _Invalid(node, "expected a number")
    return float(value)


def _value(node: ast.expr) -> Any:
    match node:
        case ast.Constant(value=None | int() | float() | str() as value):
            return value
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as sign, operand=operand):
            number = _value(operand) if isinstance(_value(operand), int) else _number(operand)
            if isinstance(sign, ast.USub):
                return -number
            return number
        case ast.Name() | ast.Attribute() if _name(node) in ("nan", "inf"):
            return float(_name(node))
        case ast.Call(func=function, args=[argument], keywords=[]) if _name(function) in _NUMBER_TYPES | _STRING_TYPES:
            return _converted(argument, _name(function))
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return [_value(item) for item in items]
        case ast.Dict():
            return {key: _value(item) for key, item in _items(node, str).items()}
    raise _Invalid(node, "expected a plain number or text")


def _converted(node: ast.expr, type_name: str) -> Any:
    if type_name in _STRING_TYPES:
        return str(_value(node))
    convert = int if type_name.startswith("int") else float
    try:
        return convert(_value(node))
    except (TypeError, ValueError, OverflowError):
        raise _Invalid(node, "expected a number") from None


def _name(node: ast.expr) -> str:
    """The name, without `np.` or `numpy.`."""
    match node:
        case ast.Name(id=name) | ast.Attribute(value=ast.Name(id="np" | "numpy"), attr=name):
            return name
    return ""
