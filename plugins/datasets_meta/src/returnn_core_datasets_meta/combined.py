"""CombinedDataset: mixes the sequences of datasets that may have different keys."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import attrs
import numpy as np

from returnn_core import Dataset, Stream, UserError
from returnn_core.kit import (
    ORDER_OPTIONS,
    Array,
    Corpus,
    DatasetOptions,
    Epoch,
    Ordering,
    log,
    require_file,
    suggest,
    try_each,
)
from returnn_core_datasets_meta import combined_orders
from returnn_core_datasets_meta.combined_sampling import Sampling, is_whole
from returnn_core_datasets_meta.combined_view import MemberView
from returnn_core_datasets_meta.members import (
    UNSHARDED,
    checked_dict,
    cut_epoch,
    epoch_tags,
    is_pair,
    member_stream,
    open_leader,
    streams_difference,
    with_dims,
)
from returnn_core_datasets_meta.mixed import Schedule, known_sizes, mix
from returnn_core_datasets_meta.taking_turns import earliest, take_turns

_FILTERS = ("seq_list_filter_file", "unique_seq_tags", "epoch_wise_filter")
_CUTS = ("partition_epoch", "repeat_epoch")
_OWN_MODES = {"random_dataset": _FILTERS, "interleave": _FILTERS + _CUTS}  # With the options that each cannot honour.


class CombinedDataset(Dataset):
    """Each member makes its own epoch. Together these are the pool, which this dataset samples from and orders."""

    def __init__(
        self,
        options: DatasetOptions,
        *,
        datasets: Mapping[str, Any],
        data_map: Mapping[tuple[str, str], str],
        sampling_sizes: int | Mapping[str, int] | None = None,
        weights: Mapping[str, float] | None = None,
        interleave_gumbel_scale: float | str | None = None,
        data_dims: Mapping[str, Any] | None = None,
        data_dtypes: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(options)
        sub_keys = _sub_keys(data_map, checked_dict(datasets, "datasets", "{name: dataset}"))
        self._gumbel_scale = self._checked_scale(interleave_gumbel_scale)
        self._sampling = Sampling.parse(options, list(sub_keys), sampling_sizes, weights)
        options.claim(*ORDER_OPTIONS)
        if not callable(options.seq_ordering):
            self._check_mode(options.seq_ordering)
        members = dict(try_each(lambda name: (name, self._open_to_mix(datasets[name], name)), sub_keys))
        sources: dict[str, dict[str, Stream]] = {key: {} for key in data_map.values()}
        for (name, sub_key), key in data_map.items():
            sources[key][name] = member_stream(members[name], sub_key)
        dtypes = checked_dict(data_dtypes, "data_dtypes", "{key: dtype}", sources)
        self.streams = with_dims({key: _merged(key, by, dtypes.get(key)) for key, by in sources.items()}, data_dims)
        self._views = [MemberView(members[name], keys, self.streams) for name, keys in sub_keys.items()]
        self._warn_if_parts_overlap()

    def plan(self, number: int) -> Epoch:
        mode = self.options.ordering(number)
        self._check_mode(mode)
        parts = try_each(lambda view: view.epoch(number), self._views)
        sizes = known_sizes(parts)
        can_sort = self.options.seq_order_seq_lens_file or all(_can_sort(part) for part in parts)
        needs_lengths = mode.startswith(("sort", "laplace"))
        unfit = sizes is None or (needs_lengths and not can_sort)
        if unfit and mode not in _OWN_MODES and "seq_ordering" not in self.options.given:
            mode = "default"  # Such as the engine's wish for sorted dev sets.
        if sizes is None:
            return self._without_sizes(number, parts, mode)
        return mix(self, number, parts, *self._schedule(number, parts, sizes, mode))

    def can_reshard_after(self, number: int) -> bool:
        # Sampling walks through each shard of a divided member at its own pace, so their passes end at different times.
        if self._sampling is not None and not all(map(is_whole, self.members)):
            return False
        return super().can_reshard_after(number)

    def fingerprint(self, number: int) -> dict[str, Any]:
        return {"sampling": str(self._sampling), "interleave_gumbel_scale": str(self._gumbel_scale)}

    def _spreads_evenly(self, mode: str) -> bool:
        """Then the member that is least far comes next, so that its progress is that of the whole."""
        return mode == "interleave" and not self._gumbel_scale

    def _open_to_mix(self, spec: Any, name: str) -> Dataset:
        """Ranks divide the draws and not the members, so that an epoch has the same sequences on any number of them."""
        ranks = self.options.ranks
        if self._sampling is not None and self.options.num_shards == ranks.size and not ranks.seed_by_rank:
            return self.open_member(spec, name, UNSHARDED)
        return open_leader(self, spec, name)

    def _schedule(
        self, number: int, parts: Sequence[Epoch], sizes: Sequence[int], mode: str
    ) -> tuple[Schedule, Array | None]:
        """Also gives the progress at each position, if that is the members' own."""
        counts, sampled, progress = sizes, None, None
        if self._sampling is not None:
            sampled = self._sampling.places(number, self.members, sizes)
            counts = [len(places) for places in sampled]
        seed = self.options.seed(number)
        if mode == "random_dataset":
            pool = Schedule.of_owners(combined_orders.shuffled_owners(counts, seed))
        elif self._spreads_evenly(mode):
            if sampled is None:
                own = [combined_orders.progress_of(part) for part in parts]
            else:
                own = [np.arange(1, count + 1) / max(count, 1) for count in counts]
            pool, progress = combined_orders.by_progress(own)
        elif mode == "interleave":
            pool = Schedule.of_owners(combined_orders.noisy_owners(counts, self._gumbel_scale, seed))
        else:
            pool = Schedule.chained(counts)
        if sampled is not None:
            rows = np.cumsum([0, *counts])[pool.owners] + pool.places
            pool = Schedule(pool.owners, np.concatenate(sampled)[rows])
        if mode in _OWN_MODES or not sum(counts):
            return pool.at(cut_epoch(self.options, sum(counts), number)), progress
        options = attrs.evolve(self.options, seq_ordering=mode, **UNSHARDED)  # The members have done the sharding.
        return pool.at(Ordering(options, _pool_corpus(parts, sizes, pool)).indices(number)), None

    def _without_sizes(self, number: int, parts: Sequence[Epoch], mode: str) -> Epoch:
        problem = f"The size of {next(part for part in parts if part.size is None).dataset.name!r} is unknown."
        self.options.refuse(*_FILTERS, *_CUTS, remedy=f"{problem} Set the option on the members.")
        seed = self.options.seed(number)
        choosers = {
            "default": lambda: earliest,
            "interleave": lambda: combined_orders.interleaving(self._gumbel_scale, seed),
            "random_dataset": lambda: combined_orders.drawing(seed),
        }
        if mode not in choosers or self._sampling is not None:
            raise UserError(
                f"{problem} Use neither sampling_sizes nor weights, and one of the orderings {', '.join(choosers)}."
            )
        return take_turns(self, number, parts, choosers[mode], in_step=self._spreads_evenly(mode))

    def _check_mode(self, mode: Any) -> None:
        if str(mode) in _OWN_MODES:
            self.options.refuse(*_OWN_MODES[mode], remedy=f"With seq_ordering={mode!r}, set it on the members.")
            return
        try:
            Ordering(
                DatasetOptions(seq_ordering=mode, epoch_wise_filter=self.options.epoch_wise_filter), Corpus(1, list)
            )
        except UserError as error:
            raise UserError(f"{error} This class also has the orderings {' and '.join(_OWN_MODES)}.") from None
        for path in filter(None, [self.options.seq_list_filter_file, self.options.seq_order_seq_lens_file]):
            require_file(path)

    def _checked_scale(self, scale: Any) -> Any:
        if scale not in (None, combined_orders.REMAINING) and not (isinstance(scale, numbers.Real) and not scale < 0):
            raise UserError(f"interleave_gumbel_scale is {scale!r}. Use a number that is 0 or more, or 'remaining'.")
        if scale and isinstance(self.options.seq_ordering, str) and self.options.seq_ordering != "interleave":
            log.warning("Dataset %r: interleave_gumbel_scale needs seq_ordering='interleave' to act.", self.name)
        return scale

    def _warn_if_parts_overlap(self) -> None:
        if self.options.partition_epoch == 1:
            return
        for own in (member.options for member in self.members):
            shuffles = str(own.seq_ordering).startswith(("random", "laplace", "sort_bin"))
            if own.partition_epoch > 1 or (shuffles and own.fixed_random_seed is None):
                log.warning(
                    "Dataset %r changes its order in every epoch, so partition_epoch on %r repeats some sequences and "
                    "misses others. Set partition_epoch on the members alone.",
                    own.name,
                    self.name,
                )


def _sub_keys(data_map: Any, datasets: Mapping[str, Any]) -> dict[str, dict[str, str]]:
    """For each member in sorted order, from our keys to its own."""
    form = "{(dataset name, that dataset's key): key}"
    by_name: dict[str, dict[str, str]] = {}
    for source, key in checked_dict(data_map, "data_map", form).items():
        if not is_pair(source) or not isinstance(key, str):
            raise UserError(f"data_map has the entry {source!r}: {key!r}. Write it as {form}.")
        name, sub_key = source
        if name not in datasets:
            raise UserError(f"data_map names the unknown dataset {name!r}. {suggest(name, datasets)}")
        if by_name.setdefault(name, {}).setdefault(key, sub_key) != sub_key:
            raise UserError(f"data_map takes {key!r} from two keys of {name!r}. Remove one of them.")
    if not by_name:
        raise UserError(f"data_map is empty. Write it as {form}.")
    return dict(sorted(by_name.items()))


def _merged(key: str, by_member: Mapping[str, Stream], dtype: str | None) -> Stream:
    """One description for what several members give as `key`."""
    (first_name, first), streams = next(iter(by_member.items())), list(by_member.values())
    if first.sparse and all(stream.dim for stream in streams):
        first = max(streams, key=lambda stream: stream.dim or 0)
    for name, stream in by_member.items():
        difference = streams_difference({key: attrs.evolve(stream, dtype=first.dtype, dim=first.dim)}, {key: first})
        if difference:
            raise UserError(f"{name!r} has {difference} as {first_name!r} does. Map them to different keys.")
    if all(stream.dtype == "string" for stream in streams):
        return first
    try:
        return attrs.evolve(first, dtype=np.dtype(dtype) if dtype else np.result_type(*(s.dtype for s in streams)))
    except TypeError as error:
        raise UserError(f"The key {key!r} has no usable dtype ({error}). Correct data_dtypes or data_map.") from None


def _can_sort(part: Epoch) -> bool:
    return part.indices is not None and part.dataset.corpus is not None and part.dataset.corpus.has_sort_lengths


def _pool_corpus(parts: Sequence[Epoch], sizes: Sequence[int], pool: Schedule) -> Corpus:
    rows = np.cumsum([0, *sizes])[pool.owners] + pool.places

    def tags() -> list[str]:
        chained = [tag for part in parts for tag in epoch_tags(part)]
        return [chained[row] for row in rows.tolist()]

    def sort_lengths() -> Array:
        corpora = [(part.dataset.corpus, part.indices) for part in parts]
        lengths: Array = np.concatenate([corpus.sort_lengths[at] for corpus, at in corpora if corpus is not None])[rows]
        return lengths

    return Corpus(len(rows), tags, sort_lengths if all(map(_can_sort, parts)) else None)
