"""The config keys that only the dialect has."""

KEYS = (
    *("forward", "forward_init_hook", "forward_finish_hook", "torch_amp_options", "num_workers_per_gpu"),
    *("gradient_clip_norm", "gradient_clip_norm_invalid_gradient_threshold", "batch_drop_last", "chunking_options"),
    *("load_ignore_missing_vars", "allow_missing_optimizer_checkpoint"),
)
