"""Each `returnn.*` module that we offer, and where its names really live."""


def _from(module: str, names: str, **renamed: str) -> dict[str, str]:
    return {name: f"{module}:{own}" for name, own in ({name: name for name in names.split()} | renamed).items()}


_DIMS = _from("returnn_core", "Dim batch_dim single_step_dim")
_TENSORS = _from("returnn_core", "Tensor TensorDict")

MODULES: dict[str, dict[str, str]] = {
    "returnn.config": _from("returnn_core", "Config get_global_config")
    | _from("returnn_core.kit", "global_config_ctx set_global_config"),
    "returnn.datasets.hdf": _from("returnn_core_datasets_hdf", "HDFDatasetWriter SimpleHDFWriter"),
    "returnn.datasets.util.vocabulary": _from("returnn_core", "Vocabulary")
    | _from("returnn_core.kit", "CharacterTargets Utf8ByteTargets")
    | _from("returnn_core_datasets_text", "BytePairEncoding SamplingBytePairEncoding SentencePieces"),
    "returnn.forward_iface": _from("returnn_core_engine_torch", "", ForwardCallbackIface="ForwardCallback"),
    "returnn.frontend": _from("returnn_core_engine_torch", "convert_to_tensor get_run_ctx reduce_sum")
    | _from("returnn_core", "Dim Tensor"),
    "returnn.tensor": _DIMS | _TENSORS,
    "returnn.tensor.dim": _DIMS,
    "returnn.tensor.tensor": _from("returnn_core", "Tensor"),
    "returnn.tensor.tensor_dict": _TENSORS,
    "returnn.util.basic": _from(
        "returnn_core.kit", "NotSpecified cf", get_fwd_compat_kwargs="forward_compatible_kwargs"
    ),
    "returnn.util.file_cache": _from("returnn_core", "CachedFile")
    | _from("returnn_core_cache", "FileCache get_instance"),
}

# These stand for one of our packages as a whole, with its submodules. Names listed above come first, so that plain
# PyTorch configs can import `returnn.frontend` without that plugin.
PACKAGES = {
    "returnn.frontend": "returnn_core_frontend",
    "returnn.torch.frontend.bridge": "returnn_core_frontend.bridge",
}
