"""`torch_profile`: a trace of some training steps, for Perfetto or chrome://tracing."""

import os
from typing import Any

import torch

from returnn_core import Config, UserError
from returnn_core.kit import atomic_file, check_options, log
from returnn_core_engine_torch.job.observers import OWN_PROFILE_OPTIONS, ObserverKeys, ProfileOptions
from returnn_core_training.observers import Observer, Pass, Run, Step
from returnn_core_training.process import Stopped


def observe(config: Config) -> Observer | None:
    options = ObserverKeys.parse(config).torch_profile
    if options is None:
        return None
    check_options(torch.profiler.profile, options.arguments, "torch_profile", also=OWN_PROFILE_OPTIONS)
    return _Profiler(options)


class _Profiled(Stopped):
    """Ends the run with the status 0."""

    def __init__(self) -> None:
        Exception.__init__(self, "the profile is written")
        self.status = 0


class _Profiler(Observer):
    """All ranks count the schedule's steps, so that they end together. It goes on into the next epoch if need be."""

    def __init__(self, options: ProfileOptions) -> None:
        self._options = options
        self._path: str | None = None  # None on a rank that is not profiled.
        self._profile: Any = None
        self._steps_left = 0
        self._has_finished = False

    def run_started(self, run: Run) -> None:
        ranks = self._options.ranks
        if ranks is None:  # The first of each machine.
            ranks = range(0, run.num_ranks, int(os.environ.get("LOCAL_WORLD_SIZE", run.num_ranks)))
        elif ranks == "all":
            ranks = range(run.num_ranks)
        if not set(ranks) <= set(range(run.num_ranks)):
            raise UserError(f"torch_profile names the ranks {ranks}. Use numbers from 0 to {run.num_ranks - 1}.")
        if run.rank in ranks:
            self._path = f"torch_profile.rank{run.rank}.json" if len(ranks) > 1 else "torch_profile.json"

    def pass_started(self, current: Pass) -> None:
        if not current.training or self._steps_left or (self._has_finished and self._options.once):
            return
        self._steps_left = self._options.schedule.num_steps
        if self._path is not None:
            arguments = {"on_trace_ready": self._write, **self._options.arguments}
            schedule = torch.profiler.schedule(**self._options.schedule.arguments)
            self._profile = torch.profiler.profile(schedule=schedule, **arguments)
            self._profile.start()

    def step_ended(self, current: Pass, step: Step) -> None:
        if not current.training or not self._steps_left:
            return
        self._steps_left -= 1
        if self._profile is not None:
            self._profile.step()
        if self._steps_left:
            return
        self._has_finished = True
        self._stop()
        if self._options.exit_after_profile:
            log.info("The run ends with its profile. To train on, set exit_after_profile to False in torch_profile.")
            raise _Profiled

    def close(self) -> None:
        if self._profile is not None and not self._has_finished:
            log.warning("The run has ended %d steps before the schedule of torch_profile.", self._steps_left)
        self._stop()

    def _stop(self) -> None:
        if self._profile is not None:
            profile, self._profile = self._profile, None
            profile.stop()

    def _write(self, profile: Any) -> None:
        try:
            with atomic_file(str(self._path)) as temporary:
                profile.export_chrome_trace(temporary)
        except OSError as error:
            raise UserError(f"Cannot write {self._path}: {error.strerror}. Run in another directory.") from None
        log.info("Wrote the profile to %s.", self._path)
