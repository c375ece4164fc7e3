"""What this distribution offers. It names its classes and does not import them, so that commands start quickly."""

from returnn_core.hookspecs import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "StaticDataset": "returnn_core_datasets_toy.static:StaticDataset",
        "Task12AXDataset": "returnn_core_datasets_toy.task12ax:Task12AXDataset",
    }
