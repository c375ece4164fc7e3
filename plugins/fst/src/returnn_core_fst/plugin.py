"""What this distribution offers. It names its classes and does not import them, so that commands start quickly."""

from returnn_core.hookspecs import Command, hookimpl


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {"make-lexicon": Command("returnn_core_fst.command:main", "build a lexicon FST from a word list")}
