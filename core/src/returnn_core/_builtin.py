"""What the core itself offers, through the same hooks as any plugin."""

from returnn_core.hookspecs import Command, Rewriter, hookimpl


@hookimpl
def offer_commands() -> dict[str, Command]:
    return {
        "run": Command("returnn_core._cli.run:main", "run the task of a config"),
        "dump-dataset": Command("returnn_core._cli.dump_dataset:main", "show a dataset's sequences and statistics"),
        "new-plugin": Command("returnn_core._cli.new_plugin:main", "write a dataset plugin to start from"),
        "plugins": Command("returnn_core._cli.plugins:main", "list the installed plugins and what they offer"),
    }


@hookimpl
def offer_vocabularies() -> dict[str, str]:
    return {
        "Vocabulary": "returnn_core._vocab.vocabulary:Vocabulary",
        "CharacterTargets": "returnn_core._vocab.characters:CharacterTargets",
        "Utf8ByteTargets": "returnn_core._vocab.characters:Utf8ByteTargets",
    }


@hookimpl
def offer_dataset_rewriters() -> dict[str, Rewriter]:
    return {"cached_files": Rewriter("returnn_core._data.cached_files:resolve_cached_files", order=100)}


@hookimpl
def offer_config_keys() -> list[str]:
    return [
        "backend", "task", "startup_callback", "log", "log_verbosity", "file_cache",
        "dataset_random_seed_offset", "skip_bad_seqs", "num_data_threads",
        "batch_size", "batch_size_train", "batch_size_dev", "max_seqs", "max_seq_length", "min_seq_length",
        "chunking", "min_chunk_size", "drop_last_batch", "torch_batching", "online_shuffle_batches",
        "random_chunk_start", "sort_eval_datasets", "packed_batch_size",
    ]  # fmt: skip
