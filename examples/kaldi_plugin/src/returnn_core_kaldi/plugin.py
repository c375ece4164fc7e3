"""What this plugin offers. Every returnn-core process imports this module, so keep it light."""

from returnn_core import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {"KaldiDataset": "returnn_core_kaldi.source:KaldiDataset"}
