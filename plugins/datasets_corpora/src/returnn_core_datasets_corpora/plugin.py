"""What this distribution offers. It names its classes and does not import them, so that commands start quickly."""

from returnn_core.hookspecs import Rewriter, hookimpl

_PACKAGE = "returnn_core_datasets_corpora"


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "AudioFilesDataset": f"{_PACKAGE}.audio_files:AudioFilesDataset",
        "KaldiDirDataset": f"{_PACKAGE}.kaldi.dataset:KaldiDirDataset",
        "LhotseDataset": f"{_PACKAGE}.lhotse.dataset:LhotseDataset",
        "NemoManifestDataset": f"{_PACKAGE}.nemo:NemoManifestDataset",
        "WebDataset": f"{_PACKAGE}.web_dataset:WebDataset",
    }


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    # After ranges and URLs have become markers, and before those become local paths.
    return {"corpus_copies": Rewriter(f"{_PACKAGE}.caching:choose_copies", order=95)}


@hookimpl
def offer_config_rewriters() -> dict[str, Rewriter]:
    return {"forward_audio": Rewriter(f"{_PACKAGE}.forward_audio:forward_audio_files", order=50)}
