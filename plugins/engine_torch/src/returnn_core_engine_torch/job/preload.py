"""The entries of `preload_from_files`."""

import fnmatch
from collections.abc import Callable, Collection, Mapping
from typing import Any

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import error_context, suggest, try_each
from returnn_core_training.job import readers

_KINDS: dict[str, tuple[type, str]] = {
    "prefix": (str, "a string"),
    "pattern": (str, "a string"),
    "ignore_params": (Collection, "a list of names"),
    "ignore_params_prefixes": (Collection, "a list of names"),
    "var_name_mapping": (Mapping, "a dict from the model's key to the file's"),
}
_NULLABLE = ("filename", "checkpoint_key")  # For the other options, None means the default.
_NOT_OPTIONS = {"place", "warnings"}


@attrs.frozen(kw_only=True)
class PreloadEntry:
    place: str  # What messages call it.
    warnings: tuple[str, ...] = ()  # About unknown options, which a run passes over and `check` does not.

    filename: Any
    init_for_train: Any = False
    ignore_missing: bool = False
    prefix: str = ""
    pattern: str | None = None
    checkpoint_key: str | None = "model"
    ignore_params: Collection[str] = ()
    ignore_params_prefixes: Collection[str] = ()
    var_name_mapping: Mapping[str, str] = attrs.field(factory=dict)
    custom_missing_load_func: Callable[..., Any] | None = None

    def applies(self, training: bool, resumed: bool) -> bool:
        if self.init_for_train == "always":
            return True
        if self.init_for_train:
            return training and not resumed
        return not training

    def covers(self, key: str) -> bool:
        return key.startswith(self.prefix) and (self.pattern is None or fnmatch.fnmatchcase(key, self.pattern))


def read_preload_entries(config: Config, name: str) -> tuple[PreloadEntry, ...]:
    """In the order of their names."""
    entries = readers.mapping(config, name)

    def read(own: Any) -> PreloadEntry:
        place = f"{name}[{own!r}]"
        with error_context(place):
            return _entry(readers.as_dict(entries[own], "The entry"), place)

    return tuple(try_each(read, sorted(entries, key=lambda own: (isinstance(own, str), own))))


def _entry(options: dict[str, Any], place: str) -> PreloadEntry:
    known = attrs.fields_dict(PreloadEntry).keys() - _NOT_OPTIONS
    unknown = sorted(options.keys() - known)
    if "filename" not in options:
        typos = "".join(f" It has the unknown option {option!r}." for option in unknown)
        raise UserError(f"The option 'filename' is missing. Name a file, or None to keep initial values.{typos}")
    if options.get("init_for_train") not in (None, False, True, "always"):
        raise UserError(f"init_for_train is {options['init_for_train']!r}. Use False, True or 'always'.")
    for option in ("ignore_params", "ignore_params_prefixes"):
        if isinstance(options.get(option), str):
            options[option] = [options[option]]
    for option, (kind, remedy) in _KINDS.items():
        if options.get(option) is not None and not isinstance(options[option], kind):
            raise UserError(f"{option} is {options[option]!r:.80}. Use {remedy}.")

    warnings = [f"{place}: the unknown option {own!r} has no effect. {suggest(own, known)}" for own in unknown]
    given = {own: options[own] for own in options.keys() & known if options[own] is not None or own in _NULLABLE}
    return PreloadEntry(place=place, warnings=tuple(warnings), **given)
