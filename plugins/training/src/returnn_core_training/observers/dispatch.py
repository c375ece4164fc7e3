"""How an engine tells its observers what happens."""

import copy
import time
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from typing import Any, TypeVar

from returnn_core.kit import examples, get_registry, log
from returnn_core_training.data import Filler
from returnn_core_training.job import Job
from returnn_core_training.observers.interface import Observer, Pass, Run, Step
from returnn_core_training.observers.mistakes import check_observer
from returnn_core_training.observers.users_state import SavedObject, require_plain_data

T = TypeVar("T")

_ANY_BACKEND = "*"


class Observers:
    """All observers of a run. An engine reports each event here, which also keeps the counts and times of a `Pass`."""

    def __init__(self, members: Sequence[Observer] = (), saved_objects: Mapping[str, Any] | None = None) -> None:
        self.members = list(members)
        self._saved_objects = saved_objects or {}
        self._clock = 0.0

    @property
    def need_saved_files(self) -> bool:
        """Whether one of them counts on an epoch's files being on the disk when the epoch ends."""
        return any(type(observer).epoch_ended is not Observer.epoch_ended for observer in self.members)

    def run_started(self, run: Run) -> None:
        """Call it when the model is built and loaded."""
        for observer in self.members:
            observer.run_started(run)

    def pass_started(self, current: Pass) -> None:
        """Call it before the first batch of a pass, also of a resumed one."""
        for observer in self.members:
            observer.pass_started(current)
        self._clock = time.perf_counter()

    def timed(self, batches: Iterator[T], current: Pass) -> Iterator[T]:
        """Yields the batches, and adds the time that they take to come to `current.waiting_seconds`."""
        while True:
            began = time.perf_counter()
            batch = next(batches, None)
            current.waiting_seconds += time.perf_counter() - began
            if batch is None:
                return
            yield batch

    def step_ended(self, current: Pass, step: Step) -> None:
        """Counts the step in `current`, and passes it on."""
        batch = step.batch
        current.steps += 1
        current.complete_frac = batch.complete_frac
        if not isinstance(batch, Filler):
            for key, lengths in batch.lengths.items():
                padded = len(lengths) * batch.data[key].shape[1]
                current.frames[key] = current.frames.get(key, 0) + sum(lengths.tolist())
                current.padded_frames[key] = current.padded_frames.get(key, 0) + padded
        self._count_time(current)
        for observer in self.members:
            observer.step_ended(current, step)

    def pass_ended(self, current: Pass, scores: dict[str, float]) -> None:
        """Enters the scores in `current`, and passes it on."""
        self._count_time(current)
        current.scores = scores
        for observer in self.members:
            observer.pass_ended(current)

    def checkpoint_saved(self, path: str) -> None:
        """Call it when a save is on the disk."""
        for observer in self.members:
            observer.checkpoint_saved(path)

    def epoch_ended(self, epoch: int, scores: Mapping[str, float]) -> None:
        """Call it when the epoch is trained and evaluated. With `need_saved_files`, its files have to be written."""
        for observer in self.members:
            observer.epoch_scored(epoch, scores)
            observer.epoch_ended(epoch, scores)

    def state_dict(self) -> dict[str, Any]:
        """What the observers and the config's `saved_state` want in a save, by name."""
        states = {}
        for name, owner in self._owners_of_state().items():
            state = owner.state_dict()
            if state is not None:
                require_plain_data(state, name)
                states[name] = state
        return states

    def load_state_dict(self, states: Mapping[str, Any]) -> None:
        """Gives each its part of what `state_dict` has returned. One that is new to the training stays as it is."""
        owners = self._owners_of_state()
        for name in states.keys() & owners.keys():
            owners[name].load_state_dict(copy.deepcopy(states[name]))

    def warn_of_unused(self, states: Mapping[str, Any]) -> None:
        """Names the saved states that nothing in the config takes."""
        unused = sorted(states.keys() - self._owners_of_state().keys())
        if unused:
            log.warning("The config no longer has %s, so later saves will lack that state.", examples(unused, 10))

    def _owners_of_state(self) -> dict[str, Observer]:
        owners: dict[str, Observer] = {}
        counts: Counter[str] = Counter()
        for observer in self.members:
            kind = type(observer).__name__
            owners[f"observers[{kind}][{counts[kind]}]"] = observer
            counts[kind] += 1
        for label, kept in self._saved_objects.items():
            owners[f"saved_state[{label!r}]"] = SavedObject(kept)
        return owners

    def _count_time(self, current: Pass) -> None:
        now = time.perf_counter()
        current.seconds += now - self._clock
        self._clock = now


def open_observers(job: Job, backend: str, resources: ExitStack) -> Observers:
    """Those that plugins offer for `backend` or for "*", then the config's own. They close with `resources`."""
    registry = get_registry()
    members = []
    for name in registry.names("engine_observers"):
        offered_for = registry.find("engine_observers", name)
        part = backend if backend in offered_for else _ANY_BACKEND
        if part not in offered_for:
            continue
        observer = registry.load("engine_observers", name, part)(job.config)
        if observer is not None:
            resources.callback(observer.close)
            members.append(observer)
    for given in job.monitoring.observers:
        check_observer(given)
        observer = given() if isinstance(given, type) else given
        resources.callback(observer.close)
        members.append(observer)
    return Observers(members, job.monitoring.saved_state)
