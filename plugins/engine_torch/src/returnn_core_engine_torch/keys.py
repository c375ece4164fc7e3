"""The config keys that the engine reads, accepts or refuses."""

READ_KEYS = (
    # Data and steps
    *("train", "dev", "eval", "eval_datasets", "forward_data", "batching", "extern_data", "model_outputs"),
    *("get_model", "train_step", "forward_step", "forward_callback", "epoch_start", "epoch_end"),
    *("sort_dataset", "allow_skipping_seqs_in_forward", "forward_auto_split_batch_on_oom"),
    *("random_seed", "seed_each_epoch", "num_epochs", "start_epoch"),
    # Device
    *("device", "torch_amp", "grad_scaler", "default_float_dtype", "torch_compile"),
    *("PYTORCH_CUDA_ALLOC_CONF", "reset_dev_memory_caches", "torch_distributed"),
    # Updates
    *("optimizer", "accum_grad_multiple_step", "gradient_clip", "gradient_clip_global_norm", "gradient_noise"),
    *("log_grad_norm", "num_allowed_consec_invalid_gradient_steps", "stop_on_nonfinite_train_score"),
    # Rates and scores
    *("learning_rate", "learning_rates", "dynamic_learning_rate", "learning_rate_file", "learning_rate_control"),
    *("learning_rate_control_error_measure", "learning_rate_control_min_num_epochs_per_new_lr"),
    *("learning_rate_control_relative_error_relative_lr", "min_learning_rate"),
    *("learning_rate_decay", "newbob_learning_rate_decay", "learning_rate_growth", "newbob_learning_rate_growth"),
    *("newbob_error_threshold", "newbob_relative_error_threshold", "newbob_relative_error_grow_threshold"),
    *("newbob_relative_error_div_by_old", "newbob_multi_num_epochs", "newbob_multi_update_interval"),
    *("calculate_exp_loss", "score_prefixes"),
    # Checkpoints
    *("model", "load", "load_epoch", "import_model_train_epoch1", "preload_from_files", "load_model_post_hooks"),
    *("save_interval", "save_interval_steps", "save_interval_minutes", "dry_run", "resume_without_optimizer"),
    *("cleanup_old_models", "apply_cleanup_old_models_to_optim_states", "use_train_proc_manager"),
    # Observers
    *("log_batch_size", "torch_log_memory_usage", "watch_memory", "use_lovely_tensors"),
    *("use_tensorboard", "tensorboard_opts", "stall_report_minutes", "stop_for_resubmission_when_low_time_left"),
)

# RETURNN's keys that have no bearing on what this engine computes.
ACCEPTED_KEYS = (
    *("torch_dataloader_opts", "torch_dataloader_shard_workers", "need_data", "allow_random_model_init"),
    *("debug_print_layer_output_template", "default_input", "use_horovod"),
)

_TENSORFLOW = "It belongs to RETURNN's TensorFlow engine. Use gradient_clip or gradient_clip_global_norm, or remove it."

# Each with its remedy. They are legal where they are None, False or 0.
REFUSED_KEYS = {
    "packed_tensors": "Batches are padded. Remove the key.",
    "packed_batch_size": "Batches are padded. Use batch_size.",
    "torch_cuda_graph": 'Use torch_compile = {"mode": "reduce-overhead"}.',
    "torch_optimizer_step": "Give the optimizer a class with a step method of your own.",
    "torch_profile": "Use torch.profiler inside the step, or in an observer.",
    "torch_watch_stall": "Use stall_report_minutes.",
    "wandb_opts": "Use use_tensorboard, or write an observer.",
    "log_format": "Remove the key.",
    "use_dummy_datasets": "Remove the key.",
    **dict.fromkeys(
        (
            *("gradient_clip_norm", "gradient_clip_avg_norm", "gradient_nan_inf_filter", "grad_clip"),
            *("global_norm_tag", "gradient_clip_global_norm_tag", "grad_norm_to_clip_to_zero", "maximize_grad_norm"),
        ),
        _TENSORFLOW,
    ),
}
