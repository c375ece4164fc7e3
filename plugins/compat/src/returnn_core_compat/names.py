"""Each `returnn.*` module that we offer, and where its names really live."""


def _from(module: str, names: str, **renamed: str) -> dict[str, str]:
    return {name: f"{module}:{own}" for name, own in ({name: name for name in names.split()} | renamed).items()}


def _ours(module: str, names: str, **renamed: str) -> dict[str, str]:
    return _from(f"returnn_core_compat.{module}", names, **renamed)


_DIMS = _from("returnn_core", "Dim batch_dim single_step_dim")
_TENSORS = _from("returnn_core", "Tensor TensorDict")
_MARKED_DIMS = _ours("util.dims", "ImplicitDynSizeDim ImplicitSparseDim MarkedDim")
_DATASETS = (
    _ours("classic.base", "Dataset") | _ours("classic.seq", "DatasetSeq") | _ours("classic.classes", "init_dataset")
)
_HDF_WRITER = _from("returnn_core_datasets_hdf", "SimpleHDFWriter")
_UTILITIES = (
    _from("returnn_core.kit", "NotSpecified")
    | _ours("util.behavior", "BehaviorVersion")
    | _ours("util.numbers_dict", "NumbersDict")
)

MODULES: dict[str, dict[str, str]] = {
    "returnn": _ours("util.basic", "", __version__="VERSION", __long_version__="VERSION"),
    "returnn.config": _from("returnn_core", "Config get_global_config")
    | _from("returnn_core.kit", "global_config_ctx set_global_config"),
    "returnn.datasets": _DATASETS,
    "returnn.datasets.audio": _ours("classic.classes", "OggZipDataset"),
    "returnn.datasets.basic": _DATASETS,
    "returnn.datasets.cached2": _ours("classic.cached2", "CachedDataset2"),
    "returnn.datasets.distrib_files": _ours("classic.classes", "DistributeFilesDataset"),
    "returnn.datasets.generating": _ours("classic.classes", "StaticDataset Task12AXDataset"),
    "returnn.datasets.hdf": _ours("classic.classes", "HDFDataset")
    | _from("returnn_core_datasets_hdf", "HDFDatasetWriter")
    | _HDF_WRITER,
    "returnn.datasets.lm": _ours("classic.classes", "LmDataset"),
    "returnn.datasets.map": _ours("classic.map_source", "FromListDataset MapDatasetBase")
    | _ours("classic.classes", "MapDatasetWrapper"),
    "returnn.datasets.meta": _ours(
        "classic.classes", "CombinedDataset ConcatDataset ConcatSeqsDataset MetaDataset VariableDataset"
    ),
    "returnn.datasets.multi_proc": _ours("classic.classes", "MultiProcDataset"),
    "returnn.datasets.postprocessing": _ours("classic.classes", "PostprocessingDataset")
    | _from("returnn_core_datasets_meta", "LaplaceOrdering Sequential"),
    "returnn.datasets.text_dict": _ours("classic.classes", "TextDictDataset"),
    "returnn.datasets.util.feature_extraction": _from(
        "returnn_core_datasets_audio", "", ExtractAudioFeatures="AudioFeatures"
    ),
    "returnn.datasets.util.hdf": _HDF_WRITER,
    "returnn.datasets.util.vocabulary": _from("returnn_core", "Vocabulary")
    | _from("returnn_core.kit", "CharacterTargets Utf8ByteTargets")
    | _from("returnn_core_datasets_text", "BytePairEncoding SamplingBytePairEncoding SentencePieces"),
    "returnn.forward_iface": _from("returnn_core_engine_torch", "", ForwardCallbackIface="ForwardCallback"),
    "returnn.frontend": _from("returnn_core_engine_torch", "convert_to_tensor get_run_ctx reduce_sum")
    | _from("returnn_core", "Dim Tensor"),
    "returnn.log": _ours("util.log", "log"),
    "returnn.tensor": _DIMS | _TENSORS,
    "returnn.tensor.dim": _DIMS,
    "returnn.tensor.marked_dim": _MARKED_DIMS,
    "returnn.tensor.tensor": _from("returnn_core", "Tensor"),
    "returnn.tensor.tensor_dict": _TENSORS,
    "returnn.tf.util.data": _DIMS
    | _MARKED_DIMS
    | _ours("util.dims", "FeatureDim SpatialDim")
    | _from("returnn_core", "Tensor", Data="Tensor"),
    "returnn.torch.context": _ours("mini.context", "Loss RunCtx get_run_ctx"),
    "returnn.util": _UTILITIES,
    "returnn.util.basic": _UTILITIES
    | _from("returnn_core.kit", "cf", get_fwd_compat_kwargs="forward_compatible_kwargs")
    | _from("math", "prod")
    | _ours("classic.base", "OptionalNotImplementedError")
    | _ours("util.basic", "describe_returnn_version hms human_bytes_size model_epoch_from_filename"),
    "returnn.util.better_exchook": _ours("util.exchook", "better_exchook install", setup_all="install"),
    "returnn.util.file_cache": _from("returnn_core", "CachedFile")
    | _from("returnn_core_cache", "FileCache get_instance"),
    "returnn.util.math": _ours("util.maths", "PiecewiseLinear next_power_of_two"),
    "returnn.util.pprint": _ours("util.basic", "pformat pprint"),
}

# These stand for one of our packages as a whole, with its submodules. Names listed above come first, so that plain
# PyTorch configs can import `returnn.frontend` without that plugin.
PACKAGES = {
    "returnn.frontend": "returnn_core_frontend",
    "returnn.torch.frontend.bridge": "returnn_core_frontend.bridge",
}
