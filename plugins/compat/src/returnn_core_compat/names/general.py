"""The config, the log, tensors and utilities. None of these imports torch."""

from returnn_core_compat.names.references import Names, offered_by, ours, pick

_DIMS = offered_by("returnn_core", "Dim batch_dim single_step_dim")
_TENSORS = offered_by("returnn_core", "Tensor TensorDict")
_MARKED_DIMS = ours("util.dims", "ImplicitDynSizeDim ImplicitSparseDim MarkedDim")
_CONTROL_FLOW = ours("util.dims", "ControlFlowContext")
_UTILITIES = (
    offered_by("returnn_core.kit", "NotSpecified")
    | ours("util.behavior", "BehaviorVersion")
    | ours("util.numbers_dict", "NumbersDict")
)

DEFINED: dict[str, Names] = {
    "returnn.config": offered_by("returnn_core", "Config get_global_config")
    | offered_by("returnn_core.kit", "global_config_ctx set_global_config"),
    "returnn.forward_iface": offered_by("returnn_core_engine_torch", "", ForwardCallbackIface="ForwardCallback"),
    "returnn.tensor.control_flow_ctx": _CONTROL_FLOW,
    "returnn.tensor.dim": _DIMS,
    "returnn.tensor.marked_dim": _MARKED_DIMS,
    "returnn.tensor.tensor": pick(_TENSORS, "Tensor"),
    "returnn.tensor.tensor_dict": pick(_TENSORS, "TensorDict"),
    "returnn.tensor.utils": ours("util.random_tensors", "tensor_dict_fill_random_numpy_ tensor_fill_random_numpy_"),
    "returnn.util.basic": _UTILITIES
    | offered_by("returnn_core.kit", "cf", get_fwd_compat_kwargs="forward_compatible_kwargs")
    | offered_by("math", "prod")
    | ours("classic.base", "OptionalNotImplementedError")
    | ours("util.basic", "camel_case_to_snake_case describe_returnn_version model_epoch_from_filename")
    | ours("util.containers", "DictRefKeys FrozenDict make_hashable")
    | ours("util.files", "load_json load_txt_vector")
    | ours("util.formatting", "hms hms_fraction human_bytes_size human_size progress_bar progress_bar_with_time")
    | ours("util.printing", "pretty_print set_pretty_print_as_bytes set_pretty_print_default_limit")
    | ours("util.process", "get_login_username slurm_time_left_sec")
    | ours("util.stats", "Stats"),
    "returnn.util.better_exchook": ours("util.exchook", "better_exchook debug_shell install"),
    "returnn.util.collect_outputs_dict": ours("util.containers", "CollectOutputsDict"),
    "returnn.util.debug": ours("util.tracing", "PyTracer check_py_traces_rf_to_pt_equal")
    | ours("util.exchook", "", debug_shell="debug_shell_and_exit"),
    "returnn.util.file_cache": offered_by("returnn_core", "CachedFile")
    | offered_by("returnn_core_cache", "FileCache get_instance"),
    "returnn.util.hot_reload": ours("util.hot_reload", "ConfigHotReloader"),
    "returnn.util.literal_py_to_pickle": ours("util.files", "literal_eval"),
    "returnn.util.math": ours("util.maths", "PiecewiseLinear ceil_div next_power_of_two"),
    "returnn.util.pprint": ours("util.printing", "pformat pprint"),
    "returnn.util.watch_memory": ours("util.process", "watch_memory"),
}

IMPORTED: dict[str, Names] = {
    "returnn": ours("util.basic", "", __version__="VERSION", __long_version__="LONG_VERSION"),
    "returnn.__main__": ours(
        "start_up",
        "config finalize init init_backend_engine init_better_exchook init_config init_faulthandler init_log "
        "init_thread_join_hack returnn_greeting",
    )
    | ours("classic.classes", "init_dataset")
    | ours("util.log", "log"),
    "returnn.config": ours("start_up", "network_json_from_config"),
    "returnn.log": ours("util.log", "log"),
    "returnn.tensor": _DIMS | _TENSORS | _CONTROL_FLOW,
    "returnn.tensor.tensor_dict": _TENSORS,
    "returnn.tf.util.data": _DIMS
    | _MARKED_DIMS
    | _CONTROL_FLOW
    | ours("util.dims", "FeatureDim SpatialDim")
    | offered_by("returnn_core", "Tensor", Data="Tensor"),
    "returnn.util": _UTILITIES,
    "returnn.util.better_exchook": ours("util.exchook", "", setup_all="install"),
}
