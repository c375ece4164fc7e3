"""MultiProcDataset: reads another dataset in worker processes."""

import pickle
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from operator import attrgetter, methodcaller
from typing import Any, NamedTuple

import attrs

from returnn_core import Dataset, Stream, UserError, open_dataset
from returnn_core.kit import (
    COMMON_OPTIONS,
    Corpus,
    DatasetOptions,
    Epoch,
    Indices,
    PackedStrings,
    Ranks,
    dataset_dict,
    log,
    suggest,
    whole_number,
)
from returnn_core_datasets_meta.isolation.generators import seed_generators
from returnn_core_datasets_meta.isolation.own_process import pack_users_globals, set_users_globals
from returnn_core_datasets_meta.members import UNSHARDED
from returnn_core_datasets_meta.mixed import Schedule, known_sizes, mix
from returnn_core_datasets_meta.remote_epochs import Outline, RemoteEpoch, remote_stream
from returnn_core_datasets_meta.taking_turns import least_used, take_turns
from returnn_core_datasets_meta.workers.pool import Pool, at_once
from returnn_core_datasets_meta.workers.process import Remote
from returnn_core_datasets_meta.workers.shipping import pack_for_workers

_METHODS = ("seq_order", "dedicated")
_DISAGREE = (
    "The workers disagree on {}. Each opens the dataset anew, so nothing in its description may depend on chance, "
    "on the time or on the order of a set."
)


class _Description(NamedTuple):
    streams: dict[str, Stream]
    target_keys: list[str]
    corpus_size: int | None
    has_sort_lengths: bool
    skip_bad_seqs: int
    epochs_per_pass: int | None
    divides_by_rank: bool


class MultiProcDataset(Dataset):
    """Each worker opens the dataset inside. This one's common options are defaults for that."""

    _seeds_reads = False

    def __init__(
        self,
        options: DatasetOptions,
        *,
        dataset: Any,
        num_workers: int,
        buffer_size: int = 16,
        sharding_method: str = "seq_order",
    ) -> None:
        super().__init__(options)
        count = whole_number(num_workers, "num_workers", 1)
        self._ahead = whole_number(buffer_size, "buffer_size", 1)
        if sharding_method not in _METHODS:
            raise UserError(f"Unknown sharding_method {sharding_method!r}. {suggest(sharding_method, _METHODS)}")
        self._dedicated = sharding_method == "dedicated"
        self._said_alone = count == 1
        spec, defaults = self._sub_dataset(dataset)
        packed = pack_for_workers((spec, defaults, options.settings, options.seed(1)), "the option 'dataset'")
        self._pool = Pool(self.name, count)
        self.resources.callback(self._pool.close)

        def open_in(number: int) -> Remote:
            share = (number, count) if self._dedicated else None
            return self._pool.workers[number].create(_open, packed, f"{self.name}.dataset", options.ranks, share)

        self._prepare_workers(spec)
        self._copies = at_once(open_in, range(count))
        description: _Description = self._copies[0].call(_describe)
        self.streams, self._skip_bad_seqs = description.streams, description.skip_bad_seqs
        self._target_keys, self._epochs_per_pass = description.target_keys, description.epochs_per_pass
        self._divides_by_rank = description.divides_by_rank
        if description.corpus_size is not None:
            ask = partial(self._pool.call_any, self._copies)
            lengths = partial(ask, attrgetter("corpus.sort_lengths")) if description.has_sort_lengths else None
            self.corpus = Corpus(description.corpus_size, partial(ask, _packed_tags), lengths)

    @property
    def skip_bad_seqs(self) -> int:
        return max(self.options.skip_bad_seqs, self._skip_bad_seqs)

    @property
    def target_keys(self) -> Sequence[str]:
        return self._target_keys

    @property
    def epochs_per_pass(self) -> int | None:
        return self._epochs_per_pass

    @property
    def divides_by_rank(self) -> bool:
        return self._divides_by_rank

    def plan(self, number: int) -> Epoch:
        if self._dedicated:
            return self._in_turn(number, [{}] * len(self._copies))
        return self._shared(number)

    def select(self, number: int, indices: Indices) -> Epoch:
        return self._shared(number, seq_order=indices)

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        return self._shared(number, seq_list=list(tags))

    def can_reshard_after(self, number: int) -> bool:
        # Workers' shards are cut from the whole pass, so they move the borders between its epochs.
        if self._dedicated and (self._epochs_per_pass is None or number % self._epochs_per_pass):
            return False
        return bool(self._copies[0].call(methodcaller("can_reshard_after", number)))

    def visit(self, number: int, function: Callable[[Dataset, int], Any]) -> list[Any]:
        found = [function(self, number)]
        distinct = self._copies if self._dedicated else self._copies[:1]
        for copy in distinct:
            found += copy.call(methodcaller("visit", number, function))
        return found

    def _prepare_workers(self, spec: Mapping[str, Any]) -> None:
        """Runs before they open the dataset."""

    def _sub_dataset(self, dataset: Any) -> tuple[dict[str, Any], dict[str, Any]]:
        """Its dict, with the options from ours, and the defaults that we got from outside."""
        spec = dataset_dict(dataset)
        if isinstance(spec, Dataset):
            raise UserError("The option 'dataset' is an open dataset. Give a dict, which each worker can open.")
        passed_on = COMMON_OPTIONS - {"name"}
        fields = attrs.fields(DatasetOptions)
        defaults = {str(f.alias): getattr(self.options, f.name) for f in fields if f.alias in passed_on}
        return {**{key: value for key, value in self.options.given.items() if key in passed_on}, **spec}, defaults

    def _shared(self, number: int, **order: Any) -> Epoch:
        """One order, which all workers know."""
        epochs, outlines = self._plan_in_workers(number, [order] * len(self._copies))
        outline = outlines[0]
        if len(set(outlines)) > 1:
            raise UserError(_DISAGREE.format(f"the order of epoch {number}"))
        indices = None if self.corpus is None else epochs[0].call(attrgetter("indices"))
        epoch: Epoch | None = None
        if outline.indexed:
            call = partial(self._pool.call_any, epochs)
            epoch = RemoteEpoch(self, number, outline.size or 0, call, len(epochs), self._seeds_reads)
        elif indices is not None and len(epochs) > 1:
            with suppress(UserError):  # It knows its order, but cannot follow another.
                epoch = self._in_turn(number, [{"seq_order": indices[w :: len(epochs)]} for w in range(len(epochs))])
        if epoch is None:
            epoch = remote_stream(self, number, outline.size, epochs[0], self._ahead)
            self._say_that_one_works_alone()
        epoch.indices = indices
        return epoch

    def _in_turn(self, number: int, orders: Sequence[Mapping[str, Any]]) -> Epoch:
        """Each worker has a part of its own."""
        parts: list[Epoch] = []
        for epoch, outline in zip(*self._plan_in_workers(number, orders), strict=True):
            if outline.indexed:
                parts.append(RemoteEpoch(self, number, outline.size or 0, epoch.call, 1, self._seeds_reads))
            else:
                parts.append(remote_stream(self, number, outline.size, epoch, self._ahead))
        sizes = known_sizes(parts)
        if sizes is None:
            return take_turns(self, number, parts, lambda: least_used)
        return mix(self, number, parts, Schedule.in_turn(sizes))

    def _plan_in_workers(self, number: int, orders: Sequence[Mapping[str, Any]]) -> tuple[list[Remote], list[Outline]]:
        epochs = at_once(lambda w: self._copies[w].create(_plan, number, orders[w]), range(len(orders)))
        return epochs, at_once(lambda epoch: epoch.call(Outline.of), epochs)

    def _say_that_one_works_alone(self) -> None:
        if not self._said_alone:
            self._said_alone = True
            log.warning(
                "Dataset %r: its dataset is a stream that cannot be divided, so one worker reads it all. "
                "sharding_method='dedicated' would use the others.",
                self.name,
            )


class OwnProcessDataset(MultiProcDataset):
    """A user's dataset class that would share torch's state or a global generator with the training."""

    _seeds_reads = True

    def reorder(self, seq_ordering: str) -> bool:
        return bool(self._copies[0].call(methodcaller("reorder", seq_ordering)))

    def _prepare_workers(self, spec: Mapping[str, Any]) -> None:
        self._pool.workers[0].call(set_users_globals, pack_users_globals(spec))


# These run in the workers.


def _open(packed: bytes, name: str, ranks: Ranks, share: tuple[int, int] | None) -> Dataset:
    spec, defaults, settings, seed = pickle.loads(packed)
    seed_generators(seed)
    if share is None:
        return open_dataset(spec, name=name, defaults=defaults, ranks=ranks, settings=settings)
    worker, workers = share
    shard_options = {key: defaults[key] for key in UNSHARDED}
    for key in UNSHARDED:
        given = spec.pop(key, None)
        if given is not None:
            shard_options[key] = given
    shards, shard = shard_options["_num_shards"], shard_options["_shard_index"]
    own = {"_num_shards": shards * workers, "_shard_index": shard * workers + worker}
    dataset = open_dataset(spec, name=name, defaults=defaults | own, ranks=ranks, settings=settings)
    for member in _descendants(dataset):
        if workers > 1 and member.options.given.keys() & UNSHARDED:
            dataset.close()
            raise UserError(
                f"{member.name!r} sets its own shard, so every worker would read the same. "
                "Move _num_shards and _shard_index to the MultiProcDataset."
            )
    return dataset


def _plan(dataset: Dataset, number: int, order: Mapping[str, Any]) -> Epoch:
    """Shards get the same seed, as a user's class may shuffle with a global generator before it takes its shard."""
    seed_generators(dataset.options.seed(number))
    return dataset.epoch(number, **order)


def _descendants(dataset: Dataset) -> Iterator[Dataset]:
    for member in dataset.members:
        yield member
        yield from _descendants(member)


def _describe(dataset: Dataset) -> _Description:
    streams = {key: attrs.evolve(s, labels=s.labels and list(s.labels)) for key, s in dataset.streams.items()}
    corpus = dataset.corpus
    size, can_sort = (None, False) if corpus is None else (len(corpus), corpus.has_sort_lengths)
    return _Description(
        streams,
        list(dataset.target_keys),
        size,
        can_sort,
        dataset.skip_bad_seqs,
        dataset.epochs_per_pass,
        dataset.divides_by_rank,
    )


def _packed_tags(dataset: Dataset) -> PackedStrings:
    tags = () if dataset.corpus is None else dataset.corpus.tags
    if isinstance(tags, PackedStrings):
        return tags
    return PackedStrings.of(tags)
