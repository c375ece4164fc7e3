"""A user's classic dataset as one of ours. It is opaque and keeps a position, so it is a stream."""

import inspect
import threading
from array import array
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from typing import Any

import attrs
import numpy as np

import returnn_core
from returnn_core import Seq, Stream, UserError
from returnn_core.kit import COMMON_OPTIONS, Corpus, DatasetOptions, Epoch, Indices, check_options, error_context, log
from returnn_core_compat.classic.base import Dataset
from returnn_core_compat.classic.options import DEFAULTS, NEUTRAL, building_for

_LENDING = threading.RLock()
_IN_USE: set[int] = set()  # By id, as one object may serve as both `train` and `dev`.
_INHERITED = ("random_seed_offset", "_num_shards", "_shard_index")


class ClassicDataset(returnn_core.Dataset):
    """`classic` is a subclass of the classic `Dataset`, to be built from `arguments`, or an object of one."""

    def __init__(self, options: DatasetOptions, *, classic: Any, arguments: Mapping[str, Any]) -> None:
        super().__init__(options)
        with building_for(options.ranks):
            built = _build(classic, arguments, options) if isinstance(classic, type) else _adopt(classic, options)
        self.classic = built
        self._owned = built is not classic
        self.options = attrs.evolve(options, estimated_num_seqs=options.estimated_num_seqs or built.estimated_num_seqs)

    @contextmanager
    def lend(self) -> Iterator[Dataset]:
        """The user's object, or a copy while another reader has its position in that."""
        with _LENDING:
            free = id(self.classic) not in _IN_USE
            _IN_USE.add(id(self.classic))
        lent = self.classic
        if not free:
            lent = lent._duplicate(lent._ranks, lent._common_options)
        try:
            yield lent
        finally:
            if free:
                _IN_USE.discard(id(lent))
            else:
                _free(lent)

    @cached_property
    def streams(self) -> Mapping[str, Stream]:  # type: ignore[override]
        with self.lend() as classic, error_context(f"Dataset {self.name!r}"):
            classic._peek()  # Epoch 1 goes on from there: a class with a generator of its own would draw twice.
            return {key: classic._describe_stream(key) for key in classic.get_data_keys()}

    @property
    def target_keys(self) -> Sequence[str]:
        streams = self.streams
        with self.lend() as classic:
            return [key for key in classic.get_target_list() if key in streams]

    @cached_property
    def corpus(self) -> Corpus | None:  # type: ignore[override]
        try:
            tags = list(self.classic.get_all_tags())
        except Exception as error:  # A plain training never needs the tags, so the method may never have worked.
            if not isinstance(error, NotImplementedError):
                log.warning("Dataset %r has no list of tags, as get_all_tags raises %r.", self.name, error)
            return None
        return Corpus(len(tags), lambda: tags)

    def plan(self, number: int) -> Epoch:
        return _ClassicEpoch(self, number)

    def select(self, number: int, indices: Indices) -> Epoch:
        if self.corpus is None:
            return _ClassicEpoch(self, number, {"seq_order": indices.tolist()})
        epoch = _ClassicEpoch(self, number, {"seq_list": self.corpus.tags_at(indices), "seq_order": indices.tolist()})
        epoch.indices = indices
        return epoch

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        if self.corpus is not None:
            return super().select_tags(number, tags)
        return _ClassicEpoch(self, number, {"seq_list": list(tags)})

    def reorder(self, seq_ordering: str) -> bool:
        can_sort = self.classic.supports_seq_order_sorting()
        if can_sort:
            self.classic.seq_ordering = seq_ordering
        return can_sort

    def close(self) -> None:
        try:
            if self._owned:
                self._owned = False
                _free(self.classic)
        finally:
            super().close()


class InThisProcess(ClassicDataset):
    """For a script, which wants the object itself. Under the key `classic`, a class may move to a worker."""

    def __init__(self, options: DatasetOptions, *, users_class: type[Dataset], arguments: Mapping[str, Any]) -> None:
        super().__init__(options, classic=users_class, arguments=arguments)


class _ClassicEpoch(Epoch):
    """`orders` are the ways to ask for an imposed order. A class may know either of them."""

    dataset: ClassicDataset

    def __init__(self, dataset: ClassicDataset, number: int, orders: Mapping[str, list[Any]] | None = None) -> None:
        super().__init__(dataset, number)
        self._orders = orders
        self._keys = list(dataset.streams)
        self._tag_hashes = array("q")  # Of the first pass.
        if orders is not None:
            self.size = len(next(iter(orders.values())))
            return
        with dataset.lend() as classic:
            first, step = self._begin(classic)
            size = classic._known_size()
            if size is not None:
                self.size = len(range(first, size, step))
            self.indices = self._own_indices(classic, first, step)
            classic._unread_epoch = number

    def _own_indices(self, classic: Dataset, first: int, step: int) -> Indices | None:
        """With these, a wrapper knows the tags without a pass of its own over the epoch."""
        try:
            order = np.array(classic.get_current_seq_order(), np.int64)[first::step]
        except Exception:  # The method is optional, and may never have worked.
            return None
        if not self.size or len(order) != self.size or self.dataset.corpus is None:
            return None
        corpus = self.dataset.corpus
        fits = 0 <= order.min() <= order.max() < len(corpus) and corpus.tags_at(order[:1]) == [_tag(classic, first)]
        return order if fits else None

    def _begin(self, classic: Dataset) -> tuple[int, int]:
        """Starts the epoch, and gives the first position and the step between positions."""
        has_begun = classic._unread_epoch == self.number
        classic._unread_epoch = None
        if self._orders is not None:
            self._impose(classic, self._orders)
            return 0, 1
        if not has_begun:
            classic.init_seq_order(epoch=self.number)
        if classic._takes_its_shard():
            return 0, 1
        return classic._shard_index, classic._num_shards

    def _impose(self, classic: Dataset, orders: Mapping[str, list[Any]]) -> None:
        tags = orders.get("seq_list")
        reason = "it ignores them"
        for argument, order in orders.items():
            if not _takes(classic.init_seq_order, argument):
                continue
            try:
                classic.init_seq_order(epoch=self.number, **{argument: order})
            except (AssertionError, NotImplementedError) as error:
                reason = f"it raises {error!r}"
                continue
            if tags is None or (classic.is_less_than_num_seqs(0) and _tag(classic, 0) == tags[0]):
                return
        raise self._disobeys(classic, reason)

    def _disobeys(self, classic: Dataset, reason: str) -> UserError:
        return UserError(
            f"{type(classic).__name__} is told which sequences to read, but {reason}. Let its init_seq_order follow "
            f"{' or '.join(self._orders or ())}, or let this dataset decide the order."
        )

    def _check_tag(self, classic: Dataset, position: int, tag: str, tags: Sequence[str] | None) -> None:
        """Wrappers join sequences by position, so an order that is not the announced one would mix them up."""
        name = type(classic).__name__
        if tags is not None and tag != tags[position]:
            problem = f"it has {tag!r} at position {position}, not {tags[position]!r}"
            if self._orders is not None:
                raise self._disobeys(classic, problem)
            raise UserError(
                f"{name} announced another order: {problem}. Correct get_current_seq_order or get_all_tags."
            )
        if position == len(self._tag_hashes):
            self._tag_hashes.append(hash(tag))
        elif self._tag_hashes[position] != hash(tag):
            raise UserError(
                f"{name} has to be read twice in epoch {self.number}, and changed its order at position {position}. "
                "Seed its draws from the epoch, or give it get_all_tags and get_current_seq_order."
            )

    def stream(self) -> Iterator[Seq]:
        if self.size == 0:
            return
        tags = (self._orders or {}).get("seq_list")
        # Only a wrapper relies on the order that a class announces.
        if tags is None and self.dataset.is_member and self.indices is not None and self.dataset.corpus is not None:
            tags = self.dataset.corpus.tags_at(self.indices)
        with self.dataset.lend() as classic:
            position, step = self._begin(classic)
            while (self._orders is None or position < (self.size or 0)) and classic.is_less_than_num_seqs(position):
                tag = _tag(classic, position)
                self._check_tag(classic, position // step, tag, tags)
                data = {key: np.asarray(classic.get_data(position, key)) for key in self._keys}
                yield Seq(tag, data, None if self.size else _progress(classic, position))
                position += step
            if self._orders is not None and position != self.size:
                raise self._disobeys(classic, f"it ends after {position} of {self.size}")
            classic.finish_epoch()


def _tag(classic: Dataset, position: int) -> str:
    classic.load_seqs(position, position + 1)
    return str(classic.get_tag(position))


def _free(classic: Dataset) -> None:
    if _takes(classic.finish_epoch, "free_resources"):
        classic.finish_epoch(free_resources=True)
    else:
        classic.finish_epoch()


def _progress(classic: Dataset, position: int) -> float | None:
    if _takes(classic.get_complete_frac, "allow_only_lr_suitable"):
        return classic.get_complete_frac(position, allow_only_lr_suitable=True)
    return classic.get_complete_frac(position)


def _takes(function: Any, keyword: str) -> bool:
    parameters = inspect.signature(function).parameters
    return keyword in parameters or any(p.kind is p.VAR_KEYWORD for p in parameters.values())


def _from_outside(options: DatasetOptions) -> dict[str, Any]:
    """The options that the engine or a wrapper has filled in."""
    values = {key: getattr(options, key.lstrip("_")) for key in ("name", "seq_ordering", *_INHERITED)}
    return {key: value for key, value in values.items() if key not in options.given and value != DEFAULTS[key]}


def _build(cls: type[Dataset], arguments: Mapping[str, Any], options: DatasetOptions) -> Dataset:
    neutral = [key for key in NEUTRAL if arguments.get(key) == NEUTRAL[key] and not _takes(cls.__init__, key)]
    arguments = {key: value for key, value in arguments.items() if key not in neutral}
    outside = _from_outside(options)
    passed = {key: value for key, value in outside.items() if key != "name" and _takes(cls.__init__, key)}
    passed |= {**options.given, **arguments}
    check_options(cls.__init__.__get__(cls), passed, cls.__name__, also=COMMON_OPTIONS)
    classic = cls(**passed)
    if not hasattr(classic, "labels"):
        raise UserError(f"{cls.__name__}.__init__ does not call super().__init__(**kwargs). Add that call.")
    if "name" in outside and classic.name == cls.__name__:
        classic.name = outside["name"]
    classic._common_options.update({key: outside[key] for key in _INHERITED if key in outside and key not in passed})
    if classic._num_shards > 1:
        classic.set_sharding(num_shards=classic._num_shards, shard_index=classic._shard_index)  # For its members.
    classic.initialize()
    return classic


def _adopt(classic: Dataset, options: DatasetOptions) -> Dataset:
    """An object keeps its own order, but takes the shard and the seed of its place, in a copy."""
    inherited = {key: value for key, value in _from_outside(options).items() if key in _INHERITED}
    common = {**inherited, **classic._common_options, **options.given}
    if common == classic._common_options and options.ranks == classic._ranks:
        return classic
    return classic._duplicate(options.ranks, common)
