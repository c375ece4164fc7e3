"""The installed plugins and their offers, by name."""

import functools
import pkgutil
from collections.abc import Iterable, Mapping
from importlib import metadata
from typing import Any

import attrs
import pluggy

from returnn_core import hookspecs
from returnn_core._errors import UserError, suggest
from returnn_core._logs import log
from returnn_core._plugins.install_hints import OUR_DISTRIBUTIONS, install_hint, known_offers

# What each `offer_<kind>` hook offers, in the singular, for messages.
KINDS = {
    "datasets": "dataset class",
    "vocabularies": "vocabulary class",
    "text_processors": "text processor",
    "caches": "cache",
    "config_rewriters": "config rewriter",
    "dataset_rewriters": "dataset rewriter",
    "engines": "backend",
    "engine_observers": "engine observer",
    "commands": "command",
}


@attrs.frozen
class Plugin:
    distribution: str
    version: str
    offers: Mapping[str, Mapping[str, Any]] = attrs.field(factory=dict)  # By kind, then by name.
    config_keys: frozenset[str] = frozenset()
    manager: pluggy.PluginManager | None = None
    failure: str | None = None


def _load_plugin(entry_point: metadata.EntryPoint) -> Plugin:
    name = getattr(entry_point.dist, "name", entry_point.name)
    version = getattr(entry_point.dist, "version", "")
    manager = pluggy.PluginManager(hookspecs.PROJECT)
    manager.add_hookspecs(hookspecs)
    try:
        manager.register(entry_point.load())
        manager.check_pending()
        offers = {kind: dict(offer) for kind in KINDS for offer in getattr(manager.hook, f"offer_{kind}")()}
        keys = frozenset(key for offer in manager.hook.offer_config_keys() for key in offer)
    except (Exception, SystemExit) as error:
        failure = f"{type(error).__name__}: {error}"
        log.warning("The plugin %s is broken and left out (%s). Repair or uninstall it.", name, failure)
        return Plugin(name, version, failure=failure)
    return Plugin(name, version, offers, keys, manager)


class Registry:
    """What the installed plugins offer. A kind is the end of a hook's name, such as "datasets"."""

    def __init__(self, entry_points: Iterable[metadata.EntryPoint]) -> None:
        self.plugins = sorted(map(_load_plugin, entry_points), key=lambda plugin: plugin.distribution)
        self._announced: set[tuple[str, str]] = set()

    def names(self, kind: str) -> list[str]:
        """The names on offer from the hook `offer_<kind>`."""
        return sorted({name for plugin in self.plugins for name in plugin.offers.get(kind, ())})

    def find(self, kind: str, name: str) -> Any:
        """What the hook `offer_<kind>` gave for `name`."""
        return self._owner(kind, name).offers[kind][name]

    def load(self, kind: str, name: str, part: str | None = None) -> Any:
        """Import what is offered as `name`, or the entry `part` of an offer that is a mapping."""
        owner = self._owner(kind, name)
        offer = owner.offers[kind][name]
        if part is not None:
            offer = offer[part]
        try:
            return pkgutil.resolve_name(getattr(offer, "reference", offer))
        except (ImportError, AttributeError, OSError, ValueError) as error:
            raise UserError(
                f"The plugin {owner.distribution} cannot load its {KINDS[kind]} {name!r}: {error}. "
                "Reinstall it with its dependencies."
            ) from None

    def rewriters(self, kind: str) -> list[Any]:
        names = sorted(self.names(kind), key=lambda name: self.find(kind, name).order)
        return [self.load(kind, name) for name in names]

    def config_keys(self) -> frozenset[str]:
        return frozenset(key for plugin in self.plugins for key in plugin.config_keys)

    def set_up_process(self) -> None:
        for plugin in self.plugins:
            if plugin.manager:
                plugin.manager.hook.set_up_process()

    def _owner(self, kind: str, name: str) -> Plugin:
        owners = [plugin for plugin in self.plugins if name in plugin.offers.get(kind, ())]
        outside = [plugin for plugin in owners if plugin.distribution not in OUR_DISTRIBUTIONS]
        if len(outside) == 1 and len(owners) > 1:
            # So that a name which a later release adds breaks nobody's set-up.
            if (kind, name) not in self._announced:
                self._announced.add((kind, name))
                message = "Using the %s %r of %s in place of returnn-core's own."
                log.warning(message, KINDS[kind], name, outside[0].distribution)
            return outside[0]
        if len(owners) > 1:
            both = " and ".join(plugin.distribution for plugin in outside or owners)
            raise UserError(f"The {KINDS[kind]} {name!r} is offered by {both}. Uninstall all but one of them.")
        if not owners:
            raise UserError(self._explain_missing(kind, name))
        return owners[0]

    def _explain_missing(self, kind: str, name: str) -> str:
        known = known_offers(kind)
        broken = "".join(f" The plugin {p.distribution} is broken ({p.failure})." for p in self.plugins if p.failure)
        if name in known:
            return f"The {KINDS[kind]} {name!r} needs {install_hint(known[name])}{broken}"
        hint = suggest(name, {*self.names(kind), *known})
        return f"No installed plugin offers the {KINDS[kind]} {name!r}. {hint}{broken}"


@functools.cache
def get_registry() -> Registry:
    """The registry of this process. The plugins are found on the first call."""
    return Registry(metadata.entry_points(group=hookspecs.PROJECT))
