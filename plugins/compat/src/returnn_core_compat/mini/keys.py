"""The config keys in which the dialect differs from the engine."""

# Only the dialect has these.
KEYS = (
    "allow_missing_optimizer_checkpoint",
    "batch_drop_last",
    "chunking_options",
    "forward",
    "forward_finish_hook",
    "forward_init_hook",
    "gradient_clip_norm",
    "gradient_clip_norm_invalid_gradient_threshold",
    "load_ignore_missing_vars",
    "num_workers_per_gpu",
    "torch_amp_options",
)

# The fork never reads these, so a set-up's known results were made without them. Each has the key to use in its place.
IGNORED_KEYS = {
    "batch_size_dev": "batch_size",
    "batch_size_train": "batch_size",
    "batching": "the dataset's seq_ordering",
    "chunking": "chunking_options",
    "default_float_dtype": None,
    "dynamic_learning_rate": "learning_rates",
    "global_norm_tag": None,
    "grad_clip": "gradient_clip",
    "grad_norm_to_clip_to_zero": None,
    "grad_scaler": None,
    "gradient_clip_avg_norm": "gradient_clip_norm",
    "gradient_clip_global_norm": "gradient_clip_norm",
    "gradient_clip_global_norm_tag": None,
    "gradient_nan_inf_filter": "gradient_clip_norm",
    "gradient_noise": None,
    "load_model_post_hooks": None,
    "maximize_grad_norm": None,
    "min_chunk_size": "chunking_options",
    "num_allowed_consec_invalid_gradient_steps": "gradient_clip_norm_invalid_gradient_threshold",
    "online_shuffle_batches": None,
    "torch_amp": "torch_amp_options",
    "torch_batching": None,
}

# The engine's switches that give the fork's rules. A config may set them otherwise.
FORK_RULES = {
    "allow_empty_preload": True,
    "batch_size": 1,
    "forward_at_saved_step": True,
    "import_keeps_step": False,
    "keep_leftover_gradients": True,
    "score_prefixes": {"train": ""},
    "seed_each_epoch": False,
    "sort_eval_datasets": False,
}
