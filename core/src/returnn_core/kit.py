"""Building blocks for plugins that go beyond a plain `Source`: wrappers, engines, caches and commands."""

from returnn_core._batching.buckets import Buckets
from returnn_core._batching.chunking import Chunking
from returnn_core._batching.loader import iter_batches
from returnn_core._batching.rules import Batching
from returnn_core._callbacks import check_callback, forward_compatible_kwargs
from returnn_core._checking import DownloadLimitError, also_checking, checking, is_checking
from returnn_core._cli.arguments import command_parser, parse_with_overrides
from returnn_core._config.config import global_config_ctx, set_global_config
from returnn_core._config.datasets import named_dataset
from returnn_core._config.loading import parse_json
from returnn_core._config.startup import load_config, start_config
from returnn_core._config.typos import misspelt_keys
from returnn_core._data.batch import Batch, Cursor, pad
from returnn_core._data.cached_files import active_cache, holding_files_with, replace_cached_files
from returnn_core._data.corpus import Corpus
from returnn_core._data.epoch import Epoch, IndexedEpoch, StreamEpoch
from returnn_core._data.opening import dataset_dict
from returnn_core._data.options import COMMON_OPTIONS, ORDER_OPTIONS, DatasetOptions, Ranks
from returnn_core._data.ordering import Ordering
from returnn_core._data.packed_strings import PackedStrings
from returnn_core._data.prefetch import data_threads, in_background, ordered_map
from returnn_core._data.reading import SkipBudget
from returnn_core._data.source import Array, Indices, Numbered, count_repeats, current_read
from returnn_core._data.source_dataset import SourceDataset
from returnn_core._data.window import FrameWindow
from returnn_core._errors import check_options, error_context, examples, suggest, try_each, whole_number
from returnn_core._files.atomic import atomic_file, publish_file, sync_path
from returnn_core._files.cached import Cache, cf
from returnn_core._files.literal import parse_literal, read_literal
from returnn_core._files.pickles import read_pickle
from returnn_core._files.stamp import FileStamp
from returnn_core._files.tag_files import read_tag_lengths, read_tag_list
from returnn_core._files.text import FilePath, decode_text, open_text, read_bytes, read_text, require_file
from returnn_core._importing import importing_much, lazy_exports
from returnn_core._logs import VERBOSITY_LEVELS, log, start_log
from returnn_core._plugins.install_hints import install_hint
from returnn_core._plugins.registry import Registry, get_registry
from returnn_core._progress import Progress
from returnn_core._running import find_backend
from returnn_core._stages import stage, staged, watching_stages
from returnn_core._tensor.axes import is_same_order, places_in, union_of_dims
from returnn_core._tensor.behavior import behavior_version, set_default_behavior_version
from returnn_core._tensor.raw import to_device
from returnn_core._tensor.run_context import current_run_context, run_context_ctx, set_run_context
from returnn_core._tensor.tensor import NotSpecified
from returnn_core._vocab.characters import CharacterTargets, Utf8ByteTargets
from returnn_core._vocab.text_processors import text_processor

__all__ = [
    "COMMON_OPTIONS", "ORDER_OPTIONS", "VERBOSITY_LEVELS", "Array", "Batch", "Batching", "Buckets", "Cache",
    "CharacterTargets", "Chunking", "Corpus", "Cursor", "DatasetOptions", "DownloadLimitError", "Epoch", "FilePath",
    "FileStamp", "FrameWindow", "IndexedEpoch", "Indices", "NotSpecified", "Numbered", "Ordering", "PackedStrings",
    "Progress", "Ranks", "Registry", "SkipBudget", "SourceDataset", "StreamEpoch", "Utf8ByteTargets", "active_cache",
    "also_checking", "atomic_file", "behavior_version", "cf", "check_callback", "check_options", "checking",
    "command_parser", "count_repeats", "current_read", "current_run_context", "data_threads", "dataset_dict",
    "decode_text", "error_context", "examples", "find_backend", "forward_compatible_kwargs", "get_registry",
    "global_config_ctx", "holding_files_with", "importing_much", "in_background", "install_hint", "is_checking",
    "is_same_order", "iter_batches", "lazy_exports", "load_config", "log", "misspelt_keys", "named_dataset",
    "open_text", "ordered_map", "pad", "parse_json", "parse_literal", "parse_with_overrides", "places_in",
    "publish_file", "read_bytes", "read_literal", "read_pickle", "read_tag_lengths", "read_tag_list", "read_text",
    "replace_cached_files", "require_file", "run_context_ctx", "set_default_behavior_version", "set_global_config",
    "set_run_context", "stage", "staged", "start_config", "start_log", "suggest", "sync_path", "text_processor",
    "to_device", "try_each", "union_of_dims", "watching_stages", "whole_number",
]  # fmt: skip
