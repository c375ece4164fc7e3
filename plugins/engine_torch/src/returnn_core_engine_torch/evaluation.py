"""Scoring the evaluation sets: after each training epoch, and as the task `eval`."""

from contextlib import ExitStack
from functools import partial

import torch

from returnn_core import Result, UserError
from returnn_core_engine_torch.checkpoints.file_format import TORCH_FILES
from returnn_core_engine_torch.distributed.joining import join_team
from returnn_core_engine_torch.job import TorchJob
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.steps.counting import count_losses
from returnn_core_training.data import Filler, open_evaluation_sets
from returnn_core_training.observers import Pass, Step
from returnn_core_training.process import seed_generators
from returnn_core_training.resume import StartState, find_inference_start
from returnn_core_training.scores import Tally


def run_evaluation(job: TorchJob, resources: ExitStack) -> Result:
    """The task `eval`: prints a line `<score> <value>` for each score, and changes no file."""
    seed_generators(job.general.random_seed)
    datasets = open_evaluation_sets(job.data, resources)
    with join_team(job) as team:
        start = find_inference_start(job, TORCH_FILES) if team.is_leader else StartState()
        runner = Runner(job, datasets, team.broadcast(start), resources, team=team)
        del start  # Its weights can be large.
        epoch, step = runner.model_arguments
        scores = {}
        for name in datasets:
            for loss, score in evaluate(runner, name, epoch, step).items():
                score_name = job.scores.prefix(name) + loss
                scores[score_name] = score
                if team.is_leader:
                    print(f"{score_name} {score!r}", flush=True)
    return Result(model=runner.users_model, scores={epoch: scores})


def evaluate(runner: Runner, name: str, epoch: int, step: int) -> dict[str, float]:
    """A dataset's scores. Ranks take turns at the batches of a single process, as a loss may depend on its batch."""
    job, team = runner.job, runner.team
    current = Pass(dataset_name=name, training=False, epoch=epoch)
    tally = Tally(job.scores.calculate_exp_loss)
    runner.model.eval()
    with team.interruptible():
        runner.call_back(job.steps.epoch_start, current, step)
        data = runner.datasets[name].epoch(max(epoch, 1))

    share = team.rank, team.size
    with torch.no_grad(), runner.batches(current, data, job.batches.inference, share=share) as batches:
        for batch, arrays in team.evaluation_batches(team.stop.until_cut_short(batches), runner.transfer):
            context = runner.context("train_step", epoch, step)
            context.is_filler = isinstance(batch, Filler)
            losses = {}
            with runner.stepping(context, current, batch):
                team.evaluate(partial(runner.call_step, job.steps.train_step, runner.bind(current, batch, arrays)))
                if not context.is_filler:
                    losses = count_losses(tally, context.losses, {})
            runner.observers.step_ended(current, Step(global_step=step, batch=batch, losses=losses))
    if not any(team.all_gather(current.steps, "add up the scores")):
        raise UserError(f"The evaluation set {name!r} is empty in epoch {epoch}. Check its options, or remove it.")

    runner.observers.pass_ended(current, team.sum_tallies(tally).scores())
    with team.interruptible():
        runner.call_back(job.steps.epoch_end, current, step)
    return current.scores
