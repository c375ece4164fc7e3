"""`returnn-core plugins`: what is installed and what it offers."""

import json
import sys

from returnn_core._cli.arguments import command_parser
from returnn_core._errors import UserError
from returnn_core._plugins.registry import KINDS, Plugin, Registry, get_registry


def main(arguments: list[str]) -> int:
    parser = command_parser(
        "plugins", "List the installed plugins. The status is 1 if two outside plugins offer the same name.", "--json"
    )
    parser.add_argument("--json", action="store_true", help="print JSON")
    options = parser.parse_args(arguments)
    registry = get_registry()
    if options.json:
        print(json.dumps([_describe(plugin) for plugin in registry.plugins], indent=2))
    else:
        for plugin in registry.plugins:
            print(plugin.distribution, plugin.version + (f"  BROKEN: {plugin.failure}" if plugin.failure else ""))
            for kind, offers in plugin.offers.items():
                print(f"  {kind.replace('_', ' ')}: {', '.join(sorted(offers))}")
    clashes = _clashes(registry)
    for clash in clashes:
        print(f"error: {clash}", file=sys.stderr)
    return 1 if clashes else 0


def _describe(plugin: Plugin) -> dict[str, object]:
    offers = {kind: sorted(names) for kind, names in plugin.offers.items()}
    return {"distribution": plugin.distribution, "version": plugin.version, "offers": offers, "failure": plugin.failure}


def _clashes(registry: Registry) -> list[UserError]:
    clashes = []
    for kind in KINDS:
        for name in registry.names(kind):
            try:
                registry.find(kind, name)
            except UserError as error:
                clashes.append(error)
    return clashes
