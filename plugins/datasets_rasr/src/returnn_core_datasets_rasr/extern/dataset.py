"""ExternSprintDataset: one run of RASR's trainer for each epoch."""

import weakref
from collections.abc import Generator, Iterator, Mapping, Sequence
from contextlib import closing
from itertools import zip_longest
from typing import Any

import attrs
import numpy as np

from returnn_core import BadSequenceError, Dataset, Seq, Stream, UserError, Vocabulary
from returnn_core.kit import (
    DatasetOptions,
    Epoch,
    FilePath,
    Numbered,
    SkipBudget,
    error_context,
    log,
    read_tag_list,
    staged,
    whole_number,
)
from returnn_core_datasets_rasr.extern.child import Child
from returnn_core_datasets_rasr.extern.command import Selection, our_arguments, users_arguments
from returnn_core_datasets_rasr.extern.frames import FrameKeys
from returnn_core_datasets_rasr.extern.messages import Segment, receive_segments
from returnn_core_datasets_rasr.extern.texts import TextKeys

# RETURNN ignores these without a word, so configs that work have them.
_IDLE_OPTIONS = ("seq_ordering", "repeat_epoch", "unique_seq_tags", "seq_order_seq_lens_file", "epoch_wise_filter")


class ExternSprintDataset(Dataset):
    """The segments that RASR's nn-trainer sends, in its order. Opening runs it up to the first, for the streams."""

    def __init__(
        self,
        options: DatasetOptions,
        *,
        sprintTrainerExecPath: FilePath | Sequence[FilePath],
        sprintConfigStr: Any,
        partitionEpoch: int | None = None,
        input_stddev: float = 1.0,
        window: int = 1,
        reduce_target_factor: int = 1,
        bpe: Mapping[str, Any] | Vocabulary | None = None,
        orth_vocab: Mapping[str, Any] | Vocabulary | None = None,
        orth_post_process: Any = None,
        target_maps: Mapping[str, Mapping[str, int] | FilePath] | None = None,
        str_add_final_zero: bool = False,
        suppress_load_seqs_print: bool = False,  # We log nothing for single reads.
        timeout: float = 1800,
    ) -> None:
        super().__init__(_checked_options(options, partitionEpoch))
        if not isinstance(timeout, int | float) or not timeout > 0:
            raise UserError(f"timeout is {timeout!r}. Use a number of seconds above 0.")
        self._timeout = timeout
        self._program = sprintTrainerExecPath
        self._config = sprintConfigStr
        self._frame_keys = FrameKeys(input_stddev, reduce_target_factor, window)
        self._text_keys = TextKeys(bpe, orth_vocab, orth_post_process, target_maps, str_add_final_zero)
        self._filter = read_tag_list(options.seq_list_filter_file) if options.seq_list_filter_file else None
        self._children: weakref.WeakSet[Child] = weakref.WeakSet()
        self.resources.callback(self._kill_children)
        self.streams = self._find_streams()

    def plan(self, number: int) -> Epoch:
        return _Run(self, number, self._selection(number))

    def select_tags(self, number: int, tags: Sequence[str]) -> Epoch:
        if self.options.partition_epoch > 1 or self._filter is not None:
            raise UserError(
                "RASR cannot follow an order from outside together with partition_epoch or seq_list_filter_file. "
                "Set these on the dataset that decides the order."
            )
        return _Run(self, number, Selection(self.options.seed(number), tags=list(tags), imposed=True))

    def segments(self, selection: Selection) -> Generator[Segment, None, None]:
        """One run of RASR, which is killed if the generator is closed early."""
        command = users_arguments(self._program, self._config)
        with Child(self._timeout) as child:
            self._children.add(child)
            child.start(command + our_arguments(selection, child))
            yield from receive_segments(child)

    def sequence(self, segment: Segment, random_state: np.random.RandomState) -> Seq:
        with error_context(f"Segment {segment.name!r}"):
            data = self._frame_keys.arrays(segment, self.streams)
            data |= self._text_keys.arrays(segment, self.streams, random_state)
        return Seq(segment.name, data)

    def _selection(self, number: int) -> Selection:
        parts = self.options.partition_epoch
        return Selection(self.options.seed(number), parts, (number - 1) % parts, self._filter)

    def _find_streams(self) -> dict[str, Stream]:
        selection = self._selection(1)
        whole_corpus = Selection(selection.seed)
        first = self._first_segment(selection)
        if first is None and selection != whole_corpus:
            first = self._first_segment(whole_corpus)
        if first is None:
            log.warning("Dataset %r is empty: RASR sends no segment. Check the corpus in its config.", self.name)
            return {"data": Stream("float32", shape=(None,))}
        return self._frame_keys.streams(first) | self._text_keys.streams(first.texts)

    def _first_segment(self, selection: Selection) -> Segment | None:
        """One without frames does not show the feature dim."""
        with closing(self.segments(selection)) as segments:
            return next((segment for segment in segments if len(segment.features)), None)

    def _kill_children(self) -> None:
        for child in list(self._children):
            child.kill()


class _Run(Epoch):
    dataset: ExternSprintDataset

    def __init__(self, dataset: ExternSprintDataset, number: int, selection: Selection) -> None:
        super().__init__(dataset, number)
        self._selection = selection
        if selection.imposed:
            self.size = len(selection.tags or ())

    def produce(self, start: int, threads: int | None) -> Numbered:
        if self.size == 0:  # RASR refuses an empty list.
            return
        budget = SkipBudget(self)
        random_state = np.random.RandomState(self._selection.seed)
        with closing(self.dataset.segments(self._selection)) as segments:
            for position, segment in enumerate(staged("read", self._in_order(segments))):
                try:
                    seq = self.dataset.sequence(segment, random_state)
                except BadSequenceError as error:
                    budget.spend([error])
                    continue
                if position >= start:
                    yield position, seq

    def _in_order(self, segments: Iterator[Segment]) -> Iterator[Segment]:
        if not self._selection.imposed:
            yield from segments
            return
        for position, (tag, segment) in enumerate(zip_longest(self._selection.tags or (), segments)):
            if segment is None or segment.name != tag:
                sent = "nothing" if segment is None else repr(segment.name)
                asked = "nothing" if tag is None else repr(tag)
                raise UserError(
                    f"At position {position}, RASR was asked for {asked} but sent {sent}. Check that its config "
                    "neither partitions nor skips segments, as it does those longer than buffer-size."
                )
            yield segment


def _checked_options(options: DatasetOptions, old_partition: int | None) -> DatasetOptions:
    if options.num_shards > 1:
        raise UserError(
            "ExternSprintDataset cannot be divided into shards. Give each rank its own random_seed_offset, "
            "or dump the data to HDF first."
        )
    ignored = " and ".join(options.changed(*_IDLE_OPTIONS))
    if ignored:
        log.warning("Dataset %r ignores %s, as RASR decides the order. Set it in its config.", options.name, ignored)
    parts = whole_number(old_partition or 1, "partitionEpoch", 1)
    if parts == 1:
        return options
    if options.partition_epoch > 1:
        raise UserError("partitionEpoch is the old name of partition_epoch, and both are set. Remove one.")
    return attrs.evolve(options, partition_epoch=parts, repeat_epoch=1)
