"""DistributeFilesDataset."""

import os
import threading
import zlib
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np

from returnn_core import Dataset, UserError, open_dataset
from returnn_core.kit import (
    Cache,
    Corpus,
    DatasetOptions,
    DownloadLimitError,
    Epoch,
    active_cache,
    examples,
    install_hint,
    is_checking,
    log,
    read_tag_list,
    stage,
    try_each,
    whole_number,
)
from returnn_core_datasets_distribute.checks import checked_dict, for_trial, ignored_differences, streams_difference
from returnn_core_datasets_distribute.entries import entry_sizes, load_entries, paths_in
from returnn_core_datasets_distribute.epochs import Selection, sub_epoch
from returnn_core_datasets_distribute.holding import holding_for_epoch, holding_for_trial
from returnn_core_datasets_distribute.split import shard_over_ranks, split_by_size
from returnn_core_datasets_distribute.sub_epochs import SubEpochs


class DistributeFilesDataset(Dataset):
    """Splits `files` over the epochs of a full pass and over shards. An epoch is that of a dataset over its share."""

    def __init__(
        self,
        options: DatasetOptions,
        *,
        files: Any,
        get_sub_epoch_dataset: Callable[[list[Any]], Any],
        distrib_shard_files: bool = False,
        sharding_fix: bool | None = None,
        use_worker_proc: bool = True,
        buffer_size: int = 1,
        preload_next_n_sub_epochs: int | None = None,
        file_cache_opts: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__(shard_over_ranks(options, distrib_shard_files))
        self._divides_by_rank = self.options.ranks != options.ranks
        options.refuse(
            "unique_seq_tags", "seq_order_seq_lens_file", "epoch_wise_filter",
            remedy="Put it into the dict that get_sub_epoch_dataset returns.",
        )  # fmt: skip
        options.claim("partition_epoch", "_num_shards")
        if not callable(get_sub_epoch_dataset):
            raise UserError("get_sub_epoch_dataset has to be a function from a list of entries to a dataset dict.")
        if sharding_fix is not None and not sharding_fix and self.options.num_shards > 1:
            log.warning("Dataset %r: sharding_fix=False would lose data, and is treated as True.", self.name)
        self._ahead = _epochs_ahead(preload_next_n_sub_epochs, use_worker_proc)
        self._shuffles = _shuffles(options)
        self._get_sub_epoch_dataset = get_sub_epoch_dataset
        self._cache = _cache(file_cache_opts)
        self._entries = load_entries(files)
        self._check_enough_entries()
        listed = options.seq_list_filter_file
        self._selection = Selection(frozenset(read_tag_list(listed)) if listed else None, options.repeat_epoch)
        self._last_split: tuple[int, list[list[int]]] | None = None
        try:
            self._sizes = entry_sizes(self._entries, self._cache)
            self._try_out(self._entries[0])
        except UserError:
            if is_checking():  # No epoch is going to open the other entries.
                with suppress(DownloadLimitError):
                    try_each(self._try_out, self._entries, "files are bad")
            raise
        self._sub_epochs = SubEpochs(self._open_epoch, self._ahead)
        self._current = 1
        self._described: dict[int, dict[str, Any]] = {}
        self.resources.callback(self._sub_epochs.close)

    @property
    def target_keys(self) -> Sequence[str]:
        return self._target_keys

    @property
    def skip_bad_seqs(self) -> int:
        return max(self.options.skip_bad_seqs, self._skip_bad_seqs)

    @property
    def divides_by_rank(self) -> bool:
        return self._divides_by_rank

    def plan(self, number: int) -> Epoch:
        paths = [path for entry in self._share(number) for path in paths_in(entry)]
        shown = ", ".join(map(_without_query, paths))
        log.info("Dataset %r, epoch %d: %d files: %s", self.name, number, len(paths), shown)
        self._current = number
        self._describe_ahead(number)
        return sub_epoch(self, number, self._sub_epochs)

    def whole_corpus(self) -> Corpus | None:
        """The sub-dataset's corpus in the current epoch, or else in the first. None unless that has all files."""
        if self.options.partition_epoch > 1 or self.options.num_shards > 1:
            return None
        with self._sub_epochs.use(self._current) as epoch:
            if epoch.dataset.corpus is None:
                return None
            tags = epoch.dataset.corpus.tags  # They cannot be loaded once the sub-dataset is closed.
        return Corpus(len(tags), lambda: tags)

    def visit(self, number: int, function: Callable[[Dataset, int], Any]) -> list[Any]:
        """`function` of this dataset, and of the sub-dataset of that epoch with all inside it."""
        with self._sub_epochs.use(number) as epoch:
            return [function(self, number), *epoch.dataset.visit(self._full_epoch(number), function)]

    def fingerprint(self, number: int) -> dict[str, Any]:
        """The names and sizes of all entries, which decide the whole pass. None of the files is opened."""
        names = (" ".join(os.path.basename(_without_query(path)) for path in paths_in(e)) for e in self._entries)
        files = [[name, f"{size} bytes"] for name, size in zip(names, self._sizes, strict=True)]
        kept = "\n".join(sorted(self._selection.tags or ()))
        return {"files": files, "seq_list_filter_file": f"#{zlib.crc32(kept.encode()):08x}"}

    def _full_epoch(self, number: int) -> int:
        return (number - 1) // self.options.partition_epoch + 1

    def _describe_ahead(self, number: int) -> None:
        """A function that uses global generators must not run in the background, beside the training step."""
        self._described = {}
        if getattr(self._get_sub_epoch_dataset, "needs_main_thread", False):
            for later in range(number + 1, number + self._ahead + 1):
                with suppress(Exception):  # It is called again, and its error is raised with its epoch.
                    self._described[later] = self._dict(self._share(later))

    def _try_out(self, entry: Any) -> None:
        """Takes what describes the dataset from this entry."""
        with holding_for_trial(self._cache), self._open(for_trial(self._dict([entry])), "trial") as trial:
            self.streams, self._skip_bad_seqs = dict(trial.streams), trial.skip_bad_seqs
            self._target_keys = list(trial.target_keys)
            self._divides_by_rank |= trial.divides_by_rank

    def _share(self, number: int) -> list[Any]:
        options, count = self.options, len(self._entries)
        seed = options.seed(number) if self._shuffles else 0
        split = self._last_split
        if split is None or split[0] != seed:
            order = list(range(count))
            if self._shuffles:
                order = np.random.RandomState(seed).permutation(count).tolist()
            bins = split_by_size([self._sizes[i] for i in order], options.partition_epoch * options.num_shards)
            split = self._last_split = (seed, [order[part] for part in bins])
        chosen = options.shard_index * options.partition_epoch + (number - 1) % options.partition_epoch
        return [self._entries[i] for i in split[1][chosen]]

    def _open_epoch(self, number: int, stop: threading.Event | None) -> Epoch:
        entries = self._share(number)
        with stage("open"), ExitStack() as unless_done, holding_for_epoch(self._cache, stop):
            spec = self._described.get(number) or self._dict(entries)
            dataset = unless_done.enter_context(self._open(spec, f"epoch-{number}"))
            difference = streams_difference(dataset.streams, self.streams)
            if difference:
                raise UserError(
                    f"The files of epoch {number} ({examples(entries)}) do not match the first entry "
                    f"({self._entries[0]!r}): {difference}. Write all files with the same streams."
                )
            for extra in ignored_differences(dataset.streams, self.streams):
                log.warning(
                    "Dataset %r: ignoring %s in %s, as the first entry decides.", self.name, extra, examples(entries)
                )
            epoch = self._selection.apply(dataset.epoch(self._full_epoch(number)))
            unless_done.pop_all()
        return epoch

    def _dict(self, entries: list[Any]) -> dict[str, Any]:
        return checked_dict(self._get_sub_epoch_dataset(list(entries)))

    def _open(self, spec: dict[str, Any], name: str) -> Dataset:
        """The sub-dataset inherits no shard, as the files are divided already."""
        options = self.options
        defaults = {"random_seed_offset": options.random_seed_offset, "skip_bad_seqs": options.skip_bad_seqs}
        name = f"{self.name}.{name}"
        return open_dataset(spec, name=name, defaults=defaults, ranks=options.ranks, settings=options.settings)

    def _check_enough_entries(self) -> None:
        parts, shards = self.options.partition_epoch, self.options.num_shards
        if len(self._entries) < parts * shards:
            raise UserError(
                f"'files' has {len(self._entries)} entries, but partition_epoch={parts} with {shards} shard(s) needs "
                f"at least {parts * shards}. Lower partition_epoch, or split the data into more files."
            )


def _without_query(path: str) -> str:
    """A URL's query may hold a token."""
    if "://" in path:
        return path.partition("?")[0]
    return path


def _shuffles(options: DatasetOptions) -> bool:
    # Engines ask for a sorted order by default where order does not matter, as for dev sets.
    if options.seq_ordering in ("sorted", "sorted_reverse") and "seq_ordering" not in options.given:
        return False
    if options.seq_ordering not in ("default", "random"):
        raise UserError(
            f"seq_ordering is {options.seq_ordering!r}, but here it orders files. Set it to 'default' or 'random', "
            "and order the sequences in the dict that get_sub_epoch_dataset returns."
        )
    return options.seq_ordering == "random"


def _epochs_ahead(asked: Any, use_worker_proc: bool) -> int:
    if asked is None:
        return 1 if use_worker_proc else 0
    return whole_number(asked, "The option 'preload_next_n_sub_epochs'", 0)


def _cache(options: Mapping[str, Any] | None) -> Cache | None:
    cache = active_cache()
    if not options:
        return cache
    if not isinstance(options, Mapping):
        raise UserError(f"file_cache_opts is {options!r}. Use a dict such as {{'max_size': '200GB'}}.")
    if cache is None:
        log.warning("The option file_cache_opts has no effect without %s", install_hint("cache"))
        return None
    if not hasattr(cache, "with_options"):
        raise UserError(f"The cache {type(cache).__name__} takes no file_cache_opts from a dataset. Remove the option.")
    configured: Cache = cache.with_options(options)
    return configured
