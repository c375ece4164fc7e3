"""What this distribution offers."""

from returnn_core.hookspecs import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {"OggZipDataset": "returnn_core_datasets_audio.dataset:OggZipDataset"}
