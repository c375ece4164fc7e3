"""What this distribution offers."""

from returnn_core import hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "CombinedDataset": "returnn_core_datasets_meta.combined:CombinedDataset",
        "ConcatDataset": "returnn_core_datasets_meta.concat:ConcatDataset",
        "ConcatSeqsDataset": "returnn_core_datasets_meta.concat_seqs:ConcatSeqsDataset",
        "MetaDataset": "returnn_core_datasets_meta.meta:MetaDataset",
        "MultiProcDataset": "returnn_core_datasets_meta.multi_proc:MultiProcDataset",
        "PostprocessingDataset": "returnn_core_datasets_meta.postprocessing:PostprocessingDataset",
        "VariableDataset": "returnn_core_datasets_meta.variable:VariableDataset",
    }
