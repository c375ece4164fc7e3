"""Argument parsing that commands share."""

import argparse
from collections.abc import Sequence


def command_parser(name: str, description: str, example: str) -> argparse.ArgumentParser:
    """A parser for `returnn-core <name>`, whose help ends with `example`: the arguments after the name."""
    return argparse.ArgumentParser(
        prog=f"returnn-core {name}",
        description=description,
        epilog=f"example:\n  returnn-core {name} {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )


def parse_with_overrides(
    parser: argparse.ArgumentParser, arguments: Sequence[str]
) -> tuple[argparse.Namespace, list[tuple[str, str]]]:
    """Take the `++key value` pairs out of `arguments` and parse the rest."""
    overrides, rest = [], []
    remaining = iter(arguments)
    for argument in remaining:
        if not argument.startswith("++"):
            rest.append(argument)
            continue
        key, equals, value = argument[2:].partition("=")
        text = value if equals else next(remaining, None)
        if not key or text is None or text.startswith("++"):
            parser.error(f"{argument} needs a value, as in: ++num_epochs 3")
        overrides.append((key, text[1:] if text.startswith("+-") else text))
    return parser.parse_intermixed_args(rest), overrides
