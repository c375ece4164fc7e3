"""RETURNN's config keys that the engine knows and does not read. Those that it reads are in `job`."""

# These have no bearing on what this engine computes.
IGNORED_KEYS = (
    "debug_print_layer_output_template",
    "default_input",
    "gpu_local_cpu_affinity",
    "need_data",
    "torch_dataloader_shard_workers",
)

_TENSORFLOW = "It belongs to RETURNN's TensorFlow engine. Use gradient_clip or gradient_clip_global_norm, or remove it."

# Each with its remedy. They are legal where they are None, False or 0.
REFUSED_KEYS = {
    "torch_cuda_graph": 'Use torch_compile = {"mode": "reduce-overhead"}.',
    "torch_optimizer_step": "Give the optimizer a class with a step method of your own.",
    "torch_watch_stall": "Use stall_report_minutes.",
    "log_format": "Remove the key.",
    "use_dummy_datasets": "Remove the key.",
    "gradient_clip_norm": _TENSORFLOW,
    "gradient_clip_avg_norm": _TENSORFLOW,
    "gradient_nan_inf_filter": _TENSORFLOW,
    "grad_clip": _TENSORFLOW,
    "global_norm_tag": _TENSORFLOW,
    "gradient_clip_global_norm_tag": _TENSORFLOW,
    "grad_norm_to_clip_to_zero": _TENSORFLOW,
    "maximize_grad_norm": _TENSORFLOW,
}
