"""Datasets, vocabularies and their files. None of these imports torch."""

from returnn_core_compat.names.references import Names, offered_by, ours, pick


def _classes(names: str) -> Names:
    return ours("classic.classes", names)


_BASIC = ours("classic.base", "Dataset") | ours("classic.seq", "DatasetSeq") | _classes("init_dataset")
_VOCABULARIES = (
    offered_by("returnn_core", "Vocabulary")
    | offered_by("returnn_core.kit", "CharacterTargets Utf8ByteTargets")
    | offered_by("returnn_core_datasets_text", "BytePairEncoding SamplingBytePairEncoding SentencePieces")
    | offered_by("returnn_core_datasets_text", "HuggingFaceTokenizer")
)
_HDF_WRITERS = offered_by("returnn_core_datasets_hdf", "HDFDatasetWriter SimpleHDFWriter")
_FEATURES = offered_by("returnn_core_datasets_audio", "", ExtractAudioFeatures="AudioFeatures")

DEFINED: dict[str, Names] = {
    "returnn.datasets.audio": _classes("OggZipDataset"),
    "returnn.datasets.basic": _BASIC | ours("classic.dims", "convert_data_dims"),
    "returnn.datasets.cached2": ours("classic.cached2", "CachedDataset2"),
    "returnn.datasets.distrib_files": _classes("DistributeFilesDataset"),
    "returnn.datasets.generating": ours("classic.generating", "GeneratingDataset")
    | _classes("DummyDataset DummyDatasetMultipleDataKeys DummyDatasetMultipleSequenceLength")
    | _classes("StaticDataset Task12AXDataset TaskNumberBaseConvertDataset"),
    "returnn.datasets.hdf": _classes("HDFDataset NextGenHDFDataset") | _HDF_WRITERS,
    "returnn.datasets.huggingface": _classes("HuggingFaceDataset")
    | offered_by("returnn_core_datasets_huggingface", "", get_arrow_shard_files_from_hf_dataset_dir="arrow_shards"),
    "returnn.datasets.lm": _classes("LmDataset TranslationDataset TranslationFactorsDataset")
    | ours("classic.bliss", "", _iter_bliss="iter_bliss")
    | offered_by(
        "returnn_core_datasets_text",
        "PhoneSeqGenerator convert_to_ascii english_cleaners english_cleaners_keep_special expand_abbreviations "
        "normalize_numbers transliteration_cleaners",
    ),
    "returnn.datasets.map": ours("classic.map_source", "FromListDataset MapDatasetBase")
    | _classes("MapDatasetWrapper"),
    "returnn.datasets.megatron": _classes("MegatronDataset"),
    "returnn.datasets.meta": _classes("AnythingDataset CombinedDataset ConcatDataset ConcatSeqsDataset")
    | _classes("MetaDataset MultiEpochDataset VariableDataset"),
    "returnn.datasets.multi_proc": _classes("MultiProcDataset"),
    "returnn.datasets.postprocessing": _classes("PostprocessingDataset")
    | offered_by("returnn_core_datasets_meta", "LaplaceOrdering Sequential"),
    "returnn.datasets.sprint": _classes("ExternSprintDataset SprintCacheDataset"),
    "returnn.datasets.text_dict": _classes("TextDictDataset"),
    "returnn.datasets.util.feature_extraction": _FEATURES,
    "returnn.datasets.util.vocabulary": _VOCABULARIES,
    "returnn.sprint.cache": ours("sprint_cache", "FileArchive FileArchiveBundle FileInfo open_file_archive")
    | offered_by("returnn_core_datasets_rasr", "AllophoneLabeling"),
}

IMPORTED: dict[str, Names] = {
    "returnn.datasets": _BASIC,
    "returnn.datasets.basic": offered_by("returnn_core", "TensorDict Vocabulary"),
    "returnn.datasets.generating": pick(_VOCABULARIES, "BytePairEncoding CharacterTargets Vocabulary")
    | pick(_BASIC, "Dataset DatasetSeq")
    | _FEATURES,
    "returnn.datasets.util.hdf": pick(_HDF_WRITERS, "SimpleHDFWriter"),
}
