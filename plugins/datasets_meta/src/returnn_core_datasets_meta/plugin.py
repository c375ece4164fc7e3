"""What this distribution offers."""

from returnn_core.hookspecs import Rewriter, hookimpl


@hookimpl
def offer_datasets() -> dict[str, str]:
    return {
        "AnythingDataset": "returnn_core_datasets_meta.anything:AnythingDataset",
        "CombinedDataset": "returnn_core_datasets_meta.combined:CombinedDataset",
        "ConcatDataset": "returnn_core_datasets_meta.concat:ConcatDataset",
        "ConcatSeqsDataset": "returnn_core_datasets_meta.concat_seqs:ConcatSeqsDataset",
        "MetaDataset": "returnn_core_datasets_meta.meta:MetaDataset",
        "MultiEpochDataset": "returnn_core_datasets_meta.multi_epoch:MultiEpochDataset",
        "MultiProcDataset": "returnn_core_datasets_meta.multi_proc:MultiProcDataset",
        "PostprocessingDataset": "returnn_core_datasets_meta.postprocessing:PostprocessingDataset",
        "VariableDataset": "returnn_core_datasets_meta.variable:VariableDataset",
    }


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    return {"isolate_callbacks": Rewriter("returnn_core_datasets_meta.isolation.rewriter:isolate_callbacks", order=200)}
