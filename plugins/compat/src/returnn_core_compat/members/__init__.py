"""Members that only code written for RETURNN needs, such as private names. Our classes get them under the alias."""

from operator import attrgetter
from typing import Any

from returnn_core import Dim, Tensor
from returnn_core_compat.members import configs, dims, tensors, vocabularies


class _OtherName:
    """Reads another attribute. Unlike a property, it lets a subclass assign a value of its own."""

    def __init__(self, attribute: str) -> None:
        self._attribute = attribute

    def __get__(self, instance: object, owner: type | None = None) -> Any:
        if instance is None:
            return self
        return getattr(instance, self._attribute)


def _rel_shift(x: Tensor, axis: Dim, pos_emb_spatial_dim: Dim, hist_dim: Dim) -> Tensor:
    from returnn_core_frontend.attention import relative_shift

    return relative_shift(x, axis, pos_emb_spatial_dim, hist_dim)


_RAW_TENSOR = property(attrgetter("raw_tensor"), tensors.set_raw_tensor)

MEMBERS: dict[str, dict[str, Any]] = {
    "returnn.config.Config": {"dict": property(configs.texts), "is_typed": configs.is_typed},
    "returnn.datasets.util.vocabulary.Vocabulary": {
        "_labels": _OtherName("labels"),
        "_vocab": _OtherName("vocab"),
        "create_vocab_from_labels": classmethod(vocabularies.from_labels),
    },
    "returnn.frontend.attention.RelPosSelfAttention": {"_rel_shift": staticmethod(_rel_shift)},
    "returnn.frontend.encoder.conformer.ConformerConvSubsample": {
        "_dummy_in_dim": _OtherName("in_channel_dim"),
        "_final_second_spatial_dim": _OtherName("out_feature_dim"),
    },
    "returnn.tensor.dim.Dim": {
        "__lt__": dims.sorts_before,
        "__sis_state__": dims.hashed_state,
        "can_be_used_as_dim": dims.can_be_used_as_dim,
        "copy_from": dims.copy_from,
        "get_dyn_size_ext_for_device": dims.get_dyn_size_ext_for_device,
        "short_repr": Dim.__repr__,
    },
    "returnn.tensor.tensor.Tensor": {
        "_raw_backend": property(tensors.raw_backend),
        "_raw_tensor": _RAW_TENSOR,
        "control_flow_ctx": None,
        "copy_compatible_to": tensors.copy_compatible_to,
        "copy_swap_axes": tensors.copy_swap_axes,
        "copy_with_feature_last": tensors.copy_with_feature_last,
        "get_axis_from_description": tensors.get_axis_from_description,
        "get_dim": tensors.get_dim,
        "get_dyn_size_tags": tensors.get_dyn_size_tags,
        "num_elements": tensors.num_elements,
        "placeholder": _RAW_TENSOR,
    },
    "returnn.tensor.tensor_dict.TensorDict": {
        "as_raw_tensor_dict": tensors.as_raw_tensor_dict,
        "assign_from_raw_tensor_dict_": tensors.assign_from_raw_tensor_dict_,
        "reset_content": tensors.reset_content,
    },
}
