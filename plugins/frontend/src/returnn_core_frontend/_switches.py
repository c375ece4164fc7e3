"""Changes of behaviour: each has a config key, whose default follows from the behaviour version."""

from returnn_core import get_global_config
from returnn_core.kit import behavior_version

_EVER = 10**6

# The versions in which each key defaults to True.
SWITCHES = {
    "rf_batch_norm_distributed": range(0),
    "rf_dropout_broadcast": range(_EVER),
    "rf_att_dropout_broadcast": range(19),
    "rf_use_mask": range(23, _EVER),
    "rf_use_consistent_same_padding": range(24, _EVER),
    "rf_scatter_use_fixed_masking": range(25, _EVER),
    "rf_module_output_keep_dtype": range(27, _EVER),
    "rf_specaugment_num_masks_per_seq": range(28, _EVER),
    "rf_conformer_conv_norm_use_mask": range(29, _EVER),
    "rf_moments_float32": range(32, _EVER),
    "rf_moments_use_fixed_masking": range(34, _EVER),
}


def switch(key: str, explicit: bool | None = None) -> bool:
    """An argument wins over the config key, and that over the behaviour version."""
    if explicit is None and (config := get_global_config(raise_exception=False)) is not None:
        explicit = config.bool(key, None)
    if explicit is None:
        return behavior_version() in SWITCHES[key]
    return explicit


def att_dropout_broadcast_default() -> bool:
    """Whether attention dropout draws one mask over the keys. Its own key wins over `rf_dropout_broadcast`."""
    config = get_global_config(raise_exception=False)
    if config is not None and config.bool("rf_att_dropout_broadcast", None) is None:
        return switch("rf_att_dropout_broadcast", config.bool("rf_dropout_broadcast", None))
    return switch("rf_att_dropout_broadcast")
