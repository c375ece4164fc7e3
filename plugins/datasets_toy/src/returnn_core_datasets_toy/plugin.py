"""What this distribution offers. It names its classes and does not import them, so that commands start quickly."""

from returnn_core.hookspecs import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "DummyDataset": "returnn_core_datasets_toy.dummy:DummyDataset",
        "DummyDatasetMultipleDataKeys": "returnn_core_datasets_toy.dummy:DummyDatasetMultipleDataKeys",
        "DummyDatasetMultipleSequenceLength": "returnn_core_datasets_toy.dummy:DummyDatasetMultipleSequenceLength",
        "StaticDataset": "returnn_core_datasets_toy.static:StaticDataset",
        "Task12AXDataset": "returnn_core_datasets_toy.task12ax:Task12AXDataset",
        "TaskNumberBaseConvertDataset": "returnn_core_datasets_toy.number_base:TaskNumberBaseConvertDataset",
    }
