"""Runs `forward_step` on a dataset, and hands each sequence's outputs to the callback in the order of one process."""

from collections.abc import Generator, Iterable, Iterator
from contextlib import ExitStack, closing
from itertools import chain, islice
from typing import Any

import torch

from returnn_core import Result, UserError
from returnn_core.kit import Batch, Cursor, log
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.distributed.launch import is_leader
from returnn_core_engine_torch.forwarding.identity import identify
from returnn_core_engine_torch.forwarding.journal import Journal
from returnn_core_engine_torch.forwarding.outputs import Computed
from returnn_core_engine_torch.forwarding.ranks import ForwardTeam, join_ranks
from returnn_core_engine_torch.forwarding.step import Forwarder
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.runner import Runner
from returnn_core_training.data import open_forward_set
from returnn_core_training.observers import Pass, Step
from returnn_core_training.process import stop_for
from returnn_core_training.resume import StartState, find_inference_start


def run_forward(job: TorchJob, resources: ExitStack) -> Result:
    with ExitStack() as together:
        team = join_ranks(job, together)
        leads = is_leader(bool(job.distributed.torch_distributed))
        if team is None and not leads:  # Several callbacks would write to the same files.
            log.info("Rank 0 runs the forward task alone.")
            return Result()
        dataset = open_forward_set(job.data, resources)
        start = find_inference_start(job, TORCH_FILES) if leads else StartState()
        if team is not None:
            start = team.broadcast(start)
        runner = Runner(job, {dataset.name: dataset}, start, resources, team=team)
        del start  # Its weights can be large.
        runner.model.eval()
        resources.enter_context(torch.no_grad())
        task = _Task(runner, dataset.name)
        if leads:
            task.begin(resources)
        with runner.team.stop.listening():
            if team is None:
                task.run_alone()
            else:
                task.run_together(team, together)
    task.finish()
    return Result(model=runner.users_model)


class _Task:
    """Only the leader has a callback and a journal."""

    def __init__(self, runner: Runner, dataset_name: str) -> None:
        epoch = runner.model_arguments[0]
        self._runner = runner
        self._data = runner.datasets[dataset_name].epoch(max(epoch, 1))
        self._pass = Pass(dataset_name=dataset_name, training=False, epoch=epoch)
        self._forwarder = Forwarder(runner.job.forward)
        self._callback: Any = None
        self._journal: Journal | None = None
        self._start = Cursor()
        self._num_fed = 0

    def begin(self, resources: ExitStack) -> None:
        runner, job = self._runner, self._runner.job
        if job.forward.forward_resume_dir:
            identity = identify(runner.model, self._data, job.batches.inference, job.config)
            self._journal = Journal(job.forward.forward_resume_dir, identity, resources)
            self._start = self._journal.end
        self._callback = make_callback(job.forward.forward_callback)
        self._callback.init(model=runner.users_model)

    def run_alone(self) -> None:
        with closing(self._compute(self._start)) as own:
            first = list(islice(own, 1))
            self._replay(first)
            self._deliver(self._until_stopped(chain(first, own)))

    def run_together(self, team: ForwardTeam, together: ExitStack) -> None:
        team.attach_model(self._runner.model)  # Again, as the callback's `init` may have changed the weights.
        start = team.broadcast(self._start)
        share = (team.rank + start.batches) % team.size, team.size  # The first batch is the leader's.
        with closing(self._compute(start, share)) as own:
            first = list(islice(own, 1)) if team.is_leader else []
            self._replay(first)
            if team.broadcast(all(map(_has_outputs, first))):
                self._deliver(team.in_order(chain(first, own)))
                return
        together.close()
        log.info("forward_step marks no output, so it writes its results by itself. Rank 0 runs the task alone.")
        if team.is_leader:
            with closing(self._compute(first[0].end)) as rest:
                self._deliver(self._until_stopped(chain(first, rest)))

    def finish(self) -> None:
        self._runner.observers.pass_ended(self._pass, {})
        if self._callback is not None:
            self._require_all_sequences()
            self._callback.finish()
        if self._journal is not None:
            self._journal.remove()

    def _require_all_sequences(self) -> None:
        """The job has refused the filters that it knows. A function in `torch_batching` can drop sequences too."""
        may_skip = self._runner.job.data.allow_skipping_seqs_in_forward or self._data.dataset.options.skip_bad_seqs
        if self._runner.job.batches.inference.grouping and not may_skip and self._num_fed < (self._data.size or 0):
            raise UserError(
                f"torch_batching has left only {self._num_fed} of {self._data.size} sequences to the forward task. "
                "Pass ++torch_batching None, or set allow_skipping_seqs_in_forward = True."
            )

    def _compute(self, start: Cursor, share: tuple[int, int] = (0, 1)) -> Generator[Computed, None, None]:
        runner, current = self._runner, self._pass
        with runner.batches(current, self._data, runner.job.batches.inference, start, share) as batches:
            for batch, arrays in batches:
                parts = self._forwarder.outputs(runner, current, batch, arrays)
                runner.observers.step_ended(
                    current, Step(global_step=runner.model_arguments[1], batch=batch, losses={})
                )
                yield Computed(batch.end, parts)

    def _until_stopped(self, batches: Iterable[Computed]) -> Iterator[Computed]:
        for computed in batches:
            yield computed
            stop_for(self._runner.team.stop.signal)

    def _replay(self, first: list[Computed]) -> None:
        """Feeds the callback from the journal. It comes after the first step, which has shown the model's dims."""
        if self._journal is None:
            return
        if not all(map(_has_outputs, first)):
            raise UserError(
                "forward_step marks no output, so forward_resume_dir has nothing to keep. "
                "Hand the results to the callback with mark_as_output, or remove that key."
            )
        if not self._journal.num_seqs:
            return
        log.info("Resuming: %s has the outputs of %d sequences.", self._journal.path, self._journal.num_seqs)
        if not first and self._journal.has_vocabularies:  # All is computed, but only a step can show those.
            with closing(self._compute(Cursor())) as again:
                next(again)
        for computed in self._journal.replay():
            self._feed(computed)

    def _deliver(self, batches: Iterable[Computed]) -> None:
        for computed in batches:
            if self._journal is not None:
                self._journal.append(computed)
            self._feed(computed)

    def _feed(self, computed: Computed) -> None:
        runner = self._runner
        context = runner.context("forward_step", *runner.model_arguments)
        for part in computed.parts:
            self._num_fed += len(part.tags)
            with runner.stepping(context, self._pass, Batch(part.tags, {}, {})):
                for tag, outputs in self._forwarder.dims.per_sequence(part):
                    self._callback.process_seq(seq_tag=tag, outputs=outputs)


def _has_outputs(computed: Computed) -> bool:
    return any(part.tensors for part in computed.parts)


def make_callback(given: Any) -> Any:
    """From the config's `forward_callback`: an object, or a class or function that returns one."""
    is_factory = isinstance(given, type) or (callable(given) and not hasattr(given, "process_seq"))
    callback = given
    if is_factory:
        callback = given()
    require_callback_methods(callback)
    return callback


def require_callback_methods(callback: Any) -> None:
    for name in ("init", "process_seq", "finish"):
        if not hasattr(callback, name):
            raise UserError(f"forward_callback has no method {name!r}. Derive it from ForwardCallback.")
