"""`returnn.torch`."""

from returnn_core_compat.names.references import Names, offered_by, ours

_ENGINE = "returnn_core_engine_torch"
_BACKEND = ours("frontend.backends", "TorchBackend")

DEFINED: dict[str, Names] = {
    "returnn.torch.context": ours(
        "mini.context",
        "Loss RunCtx get_run_ctx init_forward_step_run_ctx init_load_run_ctx init_train_step_run_ctx reset_run_ctx",
    ),
    "returnn.torch.data.extern_data": ours(
        "pytorch.extern_data", "extern_data_template_from_config_opts raw_dict_to_extern_data"
    ),
    "returnn.torch.data.pipeline": ours(
        "pytorch.pipeline", "BatchingIterDataPipe collate_batch create_data_loader_from_batches create_tensor"
    ),
    "returnn.torch.data.returnn_dataset_wrapper": ours(
        "pytorch.dataset_pipe",
        "ReturnnDatasetIterDataPipe ReturnnDatasetResetDefaultEpochCounterCallback "
        "ReturnnDatasetResetMpSharedEpochCallback",
    ),
    "returnn.torch.data.tensor_utils": ours(
        "pytorch.extern_data",
        "tensor_dict_numpy_to_torch_ tensor_dict_torch_to_numpy_ tensor_numpy_to_torch_ tensor_torch_to_numpy_",
    ),
    "returnn.torch.frontend._backend": _BACKEND,
    "returnn.torch.frontend.bridge": offered_by(
        "returnn_core_frontend.bridge",
        "PTModuleAsRFModule RFModuleAsPTModule pt_module_to_rf_module rf_module_to_pt_module "
        "wrapped_pt_module_to_rf_module",
    ),
    "returnn.torch.optim.lion": offered_by(_ENGINE, "Lion"),
    "returnn.torch.updater": offered_by(_ENGINE, "wrap_user_blacklist_wd_modules"),
    "returnn.torch.util.debug_inf_nan": offered_by(_ENGINE, "debug_inf_nan"),
    "returnn.torch.util.diagnose_gpu": ours("pytorch.diagnose_gpu", "garbage_collect timeout"),
    "returnn.torch.util.gradient_checkpoint": offered_by(_ENGINE, "gradient_checkpoint_scope"),
    "returnn.torch.util.module": offered_by(_ENGINE, "convert_parameters_to_buffers"),
    "returnn.torch.util.rope": ours("pytorch.rope", "apply_rope"),
}

IMPORTED: dict[str, Names] = {
    "returnn.torch.context": ours("mini.context", "_run_ctx"),
    "returnn.torch.engine": offered_by(_ENGINE, "", ForwardCallbackIface="ForwardCallback"),
    "returnn.torch.frontend": _BACKEND,
}
