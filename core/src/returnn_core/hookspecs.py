"""Every hook that a plugin can implement.

A plugin is a module named by an entry point in the group `returnn_core`, with functions marked `@hookimpl`. Hooks only
announce what is on offer. Code is named by a *reference*, the text `"module:attribute"`, and imported on first use, so
the plugin module itself must import nothing heavy.

An outside plugin's name wins over one of returnn-core's own, with a line in the log. A name that two outside plugins
offer is an error when it is used.

Each plugin has a pluggy manager of its own, so that every offer and every fault has a known owner. `tryfirst`,
`trylast` and hook wrappers therefore have no effect across plugins. Only `set_up_process` does anything when called;
the events of a training are methods of its observers.
"""

from collections.abc import Iterable, Mapping

import attrs
import pluggy

__all__ = ["Command", "Rewriter", "hookimpl"]

PROJECT = "returnn_core"
hookimpl = pluggy.HookimplMarker(PROJECT)
_hookspec = pluggy.HookspecMarker(PROJECT)


@attrs.frozen
class Rewriter:
    """A function that changes a config or a dataset dict before it is used."""

    reference: str
    order: int = 0  # Rewriters run by ascending order, then by name. `CachedFile` markers are resolved at 100.


@attrs.frozen
class Command:
    """A subcommand of `returnn-core`."""

    reference: str  # A function from the remaining arguments (a list of strings) to the exit status.
    summary: str  # One line for `returnn-core --help`.


# mypy: disable-error-code="empty-body"


@_hookspec
def offer_datasets() -> Mapping[str, str]:
    """Names for a dataset dict's `"class"`, each with a reference to a `Source` class or a `Dataset` subclass."""


@_hookspec
def offer_vocabularies() -> Mapping[str, str]:
    """Names for a vocabulary dict's `"class"`, each with a reference to a `Vocabulary` subclass."""


@_hookspec
def offer_text_processors() -> Mapping[str, str]:
    """Names for options such as `orth_post_process`, each with a reference to a function from text to text."""


@_hookspec
def offer_caches() -> Mapping[str, str]:
    """Names of caches, each with a reference to a function without arguments that returns the `Cache`.

    If several are installed, the config key `file_cache` picks one.
    """


@_hookspec
def offer_config_rewriters() -> Mapping[str, Rewriter]:
    """Functions `f(config) -> Config`, applied once the config files and the command line are read."""


@_hookspec
def offer_dataset_rewriters() -> Mapping[str, Rewriter]:
    """Functions `f(dataset_dict, resources) -> dict`, applied to each dataset and sub-dataset as it is opened.

    They leave their argument unchanged. `resources` is a `contextlib.ExitStack` that closes with the dataset.
    """


@_hookspec
def offer_engines() -> Mapping[str, Mapping[str, str]]:
    """Names for the config key `backend`, each with its tasks: `{task: reference to f(config)}`.

    A task returns a `returnn_core.Result`, an exit status, or None.
    """


@_hookspec
def offer_engine_observers() -> Mapping[str, Mapping[str, str]]:
    """Side features that follow a run: `{name: {backend: reference}}`. The backend "*" stands for all engines."""


@_hookspec
def offer_commands() -> Mapping[str, Command]:
    """Subcommands of `returnn-core`."""


@_hookspec
def offer_config_keys() -> Iterable[str]:
    """The config keys that the plugin reads. A key that nearly matches one of them gets a warning."""


@_hookspec
def set_up_process() -> None:
    """Runs before a config is loaded, and in each worker process before it unpickles anything."""
