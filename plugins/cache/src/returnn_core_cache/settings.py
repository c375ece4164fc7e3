"""The cache's options: where they come from, and which values they take."""

import getpass
import json
import math
import numbers
import os
import re
from collections.abc import Callable, Mapping
from decimal import Decimal
from typing import Any

import attrs

from returnn_core import Config, UserError

OPTIONS_VARIABLE = "RETURNN_FILE_CACHE_OPTS"

_SIZE = re.compile(r"([0-9]+\.?[0-9]*|\.[0-9]+)\s*(?:([KMGTP])(I)?)?(B)?")
_VARIABLE = re.compile(r"\$(?:(\$)|(\w+)|\{(\w+)\})")


def parse_size(value: Any) -> int | None:
    """Bytes from a number or a text. "GB" counts in powers of 1000; "GiB" and a bare "G" in 1024, as `du` does."""
    if value is None:
        return None
    size = 0
    match = isinstance(value, str) and _SIZE.fullmatch(value.strip().upper())
    if match:
        number, prefix, binary, unit = match.groups()
        base = 1000 if unit and not binary else 1024
        size = int(Decimal(number) * base ** " KMGTP".index(prefix or " "))
    elif _is_number(value) and math.isfinite(value):
        size = int(value)
    if size <= 0:
        raise UserError(f"The cache option 'max_size' is {value!r}. Use bytes above 0, or a text such as '200GB'.")
    return size


def format_size(size: float) -> str:
    power = min(int(math.log10(max(size, 1))) // 3, 5)
    if power:
        return f"{size / 1000**power:.1f} {' kMGTP'[power]}B"
    return f"{size:.0f} B"


def expand_directory(template: Any) -> str:
    if not isinstance(template, str | os.PathLike) or not os.fspath(template):
        raise UserError(f"The cache option 'cache_directory' is {template!r}. Name a directory on a local disk.")
    expanded = _VARIABLE.sub(lambda match: match[1] or _variable(match[2] or match[3]), os.fspath(template))
    return os.path.abspath(os.path.expanduser(expanded))


def _variable(name: str) -> str:
    if os.environ.get(name):
        return os.environ[name]
    if name == "TMPDIR":
        return os.environ.get("TEMP") or os.environ.get("TMP") or "/var/tmp"
    if name == "USER":
        try:
            return getpass.getuser()
        except (KeyError, OSError):  # Containers often run under an id that has no name.
            return str(os.getuid())
    raise UserError(f"The cache option 'cache_directory' uses ${name}, which is not set. Set it, or write $$ for a $.")


def _is_number(value: Any) -> bool:
    return isinstance(value, numbers.Real) and not isinstance(value, bool)


def _must_be(wanted: str, holds: Callable[[Any], bool]) -> Callable[[Any, Any, Any], None]:
    def check(_settings: Any, field: Any, value: Any) -> None:
        if not holds(value):
            raise UserError(f"The cache option {field.name!r} is {value!r}. Use {wanted}.")

    return check


def _is_by_protocol(value: Any) -> bool:
    return isinstance(value, Mapping) and all(isinstance(options, Mapping) for options in value.values())


_NOT_NEGATIVE = _must_be("a number that is 0 or more", lambda value: _is_number(value) and value >= 0)
_RATIO = _must_be("a number from 0 to 1", lambda value: _is_number(value) and 0 <= value <= 1)
_FACTOR = _must_be("a number that is 1 or more", lambda value: _is_number(value) and 1 <= value < math.inf)
_COUNT = _must_be("a whole number that is 1 or more", lambda value: isinstance(value, int) and value >= 1)
_FLAG = _must_be("True or False", lambda value: value in (True, False))
_BY_PROTOCOL = _must_be("a dict for each protocol, such as {'s3': {'anon': True}}", _is_by_protocol)


@attrs.frozen(kw_only=True)
class Settings:
    cache_directory: str = attrs.field(default="$TMPDIR/$USER/returnn/file_cache", converter=expand_directory)
    cleanup_files_always_older_than_days: float = attrs.field(default=31.0, validator=_NOT_NEGATIVE)
    cleanup_files_wanted_older_than_days: float = attrs.field(default=1.0, validator=_NOT_NEGATIVE)
    cleanup_disk_usage_wanted_free_ratio: float = attrs.field(default=0.2, validator=_RATIO)
    cleanup_disk_usage_wanted_multiplier: float = attrs.field(default=2.0, validator=_FACTOR)
    num_tries: int = attrs.field(default=3, validator=_COUNT)
    max_size: int | None = attrs.field(default=None, converter=parse_size)
    retry_pause_seconds: float = attrs.field(default=0.5, validator=_NOT_NEGATIVE)
    max_wait_seconds: float = attrs.field(default=30.0, validator=_NOT_NEGATIVE)
    strict: bool = attrs.field(default=False, validator=_FLAG)
    verify_checksums: bool = attrs.field(default=False, validator=_FLAG)
    allow_unchecked: bool = attrs.field(default=False, validator=_FLAG)
    storage_options: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict, validator=_BY_PROTOCOL, repr=False)


def config_options(config: Config) -> dict[str, Any]:
    options = config.typed_value("file_cache_opts") or {}
    if not isinstance(options, Mapping):
        raise UserError(f"The config key 'file_cache_opts' is {options!r}. Use a dict such as {{'max_size': '200GB'}}.")
    return dict(options)


def environment_options() -> dict[str, Any]:
    text = os.environ.get(OPTIONS_VARIABLE, "").strip()
    try:
        options = json.loads(text or "{}")
    except json.JSONDecodeError:
        options = None
    if not isinstance(options, dict):
        raise UserError(f'The variable {OPTIONS_VARIABLE} is not a JSON object. Write it as {{"max_size": "200GB"}}.')
    return options
