"""How config keys are declared and parsed."""

from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from typing import Any, ClassVar, Self, TypeAlias

import attrs

from returnn_core import Config, UserError
from returnn_core.kit import misspelt_keys, try_each

Reader: TypeAlias = Callable[[Config, str], Any]

_METADATA = "returnn_core_key"
_THE_DEFAULT: Any = object()


@attrs.frozen(kw_only=True)
class Key:
    """The declaration of one config key. `key` explains the fields."""

    read: Reader
    default: Any
    doc: str
    default_doc: str | None
    if_none: Any
    required: str | None
    tasks: Collection[str] | None


def key(
    read: Reader,
    default: Any,
    doc: str,
    *,
    default_doc: str | None = None,
    if_none: Any = _THE_DEFAULT,
    required: str | None = None,
    tasks: Collection[str] | None = None,
) -> Any:
    """Declares a field of a `Section` as the config key of the same name.

    `read(config, name)` returns the checked value or raises a UserError. It is called only if the key is set.
    `default` is the value if it is not, and `if_none` the value if it is None, where that means something else.
    `doc` and `default_doc` are the Markdown for the config reference.
    `required` says what the key has to hold, and makes its absence a fault.
    `tasks` are those that read the key, if they are not the section's. Other tasks get the default.
    """
    if if_none is _THE_DEFAULT:
        if_none = default
    declared = Key(
        read=read, default=default, doc=doc, default_doc=default_doc, if_none=if_none, required=required, tasks=tasks
    )
    return attrs.field(default=default, metadata={_METADATA: declared})


class Parser:
    """One pass over a config for one task. It collects the faults, so that one does not hide the next."""

    def __init__(self, config: Config, task: str | None = None) -> None:
        self.config = config
        self.task = task or config.value("task", "train")
        self.faults: list[str] = []
        self.faulty_keys: set[str] = set()

    def fault(self, message: str, *keys: str) -> None:
        """Notes a fault. `keys` are those whose values cannot be used because of it."""
        if message not in self.faults:
            self.faults.append(message)
        self.faulty_keys.update(keys)

    @contextmanager
    def collecting(self, *keys: str) -> Iterator[None]:
        """A UserError ends the block and becomes a fault of `keys`."""
        try:
            yield
        except UserError as error:
            for message in error.parts or [str(error)]:
                self.fault(message, *keys)

    def require(self, name: str, what: str) -> None:
        """Notes a fault unless the key is set. `what` says what it has to hold."""
        if self.config.typed_value(name) is None:
            self.fault(f"The config needs the key {name!r}: {what}.{self.typos_of(name)}", name)

    def typos_of(self, *names: str) -> str:
        """A sentence for each key of the config that looks like a misspelling of one of `names`."""
        typos = misspelt_keys(self.config).items()
        return "".join(f" It has {typo!r}; did you mean {known!r}?" for typo, known in typos if known in names)

    def raise_faults(self) -> None:
        """Raises one UserError that names all faults, if there are any."""
        try_each(_raise, self.faults)


def _raise(message: str) -> None:
    raise UserError(message)


class Section:
    """The keys of one topic. Derive a frozen attrs class from it, and make each field with `key`."""

    tasks: ClassVar[Collection[str] | None] = None  # Those that read the section. None for all.

    @classmethod
    def declared_keys(cls) -> dict[str, Key]:
        """The section's keys by name."""
        fields = attrs.fields(cls)  # type: ignore[arg-type]
        return {field.name: field.metadata[_METADATA] for field in fields}

    @classmethod
    def parse(cls, config: Config, task: str | None = None) -> Self:
        """This section alone, for code that has no job. Raises a UserError that names all its faults."""
        parser = Parser(config, task)
        section = cls.read(parser)
        parser.raise_faults()
        return section

    @classmethod
    def read(cls, parser: Parser) -> Self:
        """The section, with the default in place of each faulty value. The faults go to `parser`."""
        values = {}
        for name, declared in cls.declared_keys().items():
            if not _is_among(parser.task, declared.tasks or cls.tasks):
                continue
            if declared.required:
                parser.require(name, declared.required)
            if parser.config.typed_value(name) is not None:
                with parser.collecting(name):
                    values[name] = declared.read(parser.config, name)
            elif parser.config.has(name):
                values[name] = declared.if_none
        section = cls(**values)
        if _is_among(parser.task, cls.tasks):
            with parser.collecting():
                section.validate(parser)
        return section

    def validate(self, parser: Parser) -> None:
        """Override it to report what is wrong with several keys together, through `parser.fault`."""


def _is_among(task: str, tasks: Collection[str] | None) -> bool:
    return tasks is None or task in tasks
