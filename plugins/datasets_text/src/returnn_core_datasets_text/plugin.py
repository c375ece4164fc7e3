"""What this distribution offers."""

from returnn_core.hookspecs import hookimpl


@hookimpl
def offer_vocabularies() -> dict[str, str]:
    return {"BytePairEncoding": "returnn_core_datasets_text.bpe:BytePairEncoding"}
