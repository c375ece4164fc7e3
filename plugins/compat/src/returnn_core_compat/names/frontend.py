"""`returnn.frontend`, by convention `rf`."""

from returnn_core_compat.names.references import Names, offered_by, ours, pick
from returnn_core_compat.names.rf_modules import MEMBERS, SUBMODULES

_PLUGIN = "returnn_core_frontend"

# Plain PyTorch configs use these, and so need no frontend plugin.
_OF_THE_ENGINE = offered_by("returnn_core_engine_torch", "convert_to_tensor get_run_ctx reduce_sum")

_CONTROL_FLOW = ours("frontend.control_flow", "control_flow_ctx get_current_control_flow_ctx")

DEFINED: dict[str, Names] = {
    **{f"returnn.frontend.{module}": offered_by(_PLUGIN, names) for module, names in MEMBERS.items()},
    **{f"returnn.frontend.{module}": offered_by(f"{_PLUGIN}.{module}", names) for module, names in SUBMODULES.items()},
    "returnn.frontend._cache": ours("frontend.cache", "Cache"),
    "returnn.frontend._numpy_backend": ours("frontend.backends", "NumpyBackend"),
    "returnn.frontend.control_flow_ctx": _CONTROL_FLOW,
}
DEFINED["returnn.frontend._backend"] |= ours("frontend.backends", "Backend get_backend_by_raw_tensor_type")
DEFINED["returnn.frontend.array_"] |= pick(_OF_THE_ENGINE, "convert_to_tensor")
DEFINED["returnn.frontend.reduce"] |= pick(_OF_THE_ENGINE, "reduce_sum")
DEFINED["returnn.frontend.run_ctx"] |= pick(_OF_THE_ENGINE, "get_run_ctx")

# `rf.dropout` is the function, also once the module `returnn.frontend.dropout` is imported.
_NAMED_LIKE_THEIR_MODULE = " ".join(module for module, names in MEMBERS.items() if module in names.split())
_RAW_TYPES = ours("frontend.backends", "RawTensorTypes")

IMPORTED: dict[str, Names] = {
    "returnn.frontend": _OF_THE_ENGINE
    | offered_by("returnn_core", "Dim Tensor")
    | offered_by(_PLUGIN, _NAMED_LIKE_THEIR_MODULE)
    | _CONTROL_FLOW
    | _RAW_TYPES,
    "returnn.frontend._backend": ours("frontend.backends", "global_backend"),
    "returnn.frontend.attention": offered_by(
        f"{_PLUGIN}.attention",
        "",
        _apply_rope="apply_rope",
        _apply_rope_real="apply_rope",
        _att_dropout_broadcast_default="att_dropout_broadcast_default",
        _rel_pos_enc_shift="relative_shift",
    ),
    "returnn.frontend.audio": offered_by(f"{_PLUGIN}.audio", "specaugment"),
    "returnn.frontend.build_from_dict": offered_by(_PLUGIN, "", _get_cls="resolve_name")
    | ours("frontend.building", "", _get_cls_name="class_name"),
    "returnn.frontend.run_ctx": offered_by("returnn_core", "Dim Tensor TensorDict batch_dim"),
    "returnn.frontend.types": _RAW_TYPES,
}
