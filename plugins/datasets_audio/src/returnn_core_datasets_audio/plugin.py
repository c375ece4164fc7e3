"""What this distribution offers."""

from returnn_core.hookspecs import Command, Rewriter, hookimpl

_PACKAGE = "returnn_core_datasets_audio"


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {"OggZipDataset": f"{_PACKAGE}.dataset:OggZipDataset"}


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    return {"corpus_paths": Rewriter(f"{_PACKAGE}.paths:expand_cached_paths", order=90)}


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "bliss-to-ogg-zip": Command(f"{_PACKAGE}.commands.bliss_to_ogg_zip:main", "pack a Bliss corpus as an archive"),
        "make-archive": Command(f"{_PACKAGE}.commands.make_archive:main", "pack audio files and their transcripts"),
    }
