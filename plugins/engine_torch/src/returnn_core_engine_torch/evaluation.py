"""Scoring the evaluation sets: after each training epoch, and as the task `eval`."""

from contextlib import ExitStack
from functools import partial

import torch

from returnn_core import Config, UserError
from returnn_core.kit import Batching
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.origin import Origin, inference_origin
from returnn_core_engine_torch.data.datasets import evaluation_sets
from returnn_core_engine_torch.distributed.joining import joined
from returnn_core_engine_torch.distributed.team import Filler
from returnn_core_engine_torch.observers.interface import Pass, Step
from returnn_core_engine_torch.runner import Runner
from returnn_core_engine_torch.scores.history import History
from returnn_core_engine_torch.scores.tally import Tally


class Evaluator:
    def __init__(self, config: Config) -> None:
        self._train_step = settings.required_callback(config, "train_step", "model, extern_data")
        self._batching = Batching.from_config(config, train=False)
        self._with_exp = config.is_true("calculate_exp_loss")

    def scores(self, runner: Runner, name: str, epoch: int, step: int) -> dict[str, float]:
        """The ranks take turns at the batches of a single process, as a sequence's loss may depend on its batch."""
        current, tally, team = Pass(dataset_name=name, training=False, epoch=epoch), Tally(self._with_exp), runner.team
        runner.model.eval()
        runner.call_back("epoch_start", current, step)
        data = runner.datasets[name].epoch(max(epoch, 1))
        with torch.no_grad(), runner.batches(current, data, self._batching, share=(team.rank, team.size)) as batches:
            for batch, arrays in team.evaluation_batches(batches, runner.transfer):
                context = runner.context("train_step", epoch, step)
                with runner.stepping(context, current, batch):
                    team.evaluate(partial(runner.call_step, self._train_step, runner.bind(batch, arrays)))
                    losses = tally.add({} if isinstance(batch, Filler) else context.losses)
                runner.step_ended(current, Step(global_step=step, batch=batch, losses=losses))
        if not any(team.from_all(current.steps, "add up the scores")):
            raise UserError(f"The evaluation set {name!r} is empty in epoch {epoch}. Check its options, or remove it.")
        runner.pass_ended(current, team.total(tally).scores())
        runner.call_back("epoch_end", current, step)
        return current.scores


def run_evaluation(config: Config, resources: ExitStack) -> None:
    """The task `eval`: prints a line `<score> <value>` for each score, and changes no file."""
    settings.required_callback(config, "get_model", "epoch, step")
    evaluator, names = Evaluator(config), History(config)
    if not (datasets := evaluation_sets(config, resources)):
        typos = settings.near_misses(config, "dev", "eval", "eval_datasets")
        raise UserError(f"The config has nothing to evaluate. Set dev, eval or eval_datasets.{typos}")
    with joined(config, training=False) as team:
        origin = team.from_leader(inference_origin(config) if team.is_leader else Origin())
        runner = Runner(config, datasets, origin, resources, team=team)
        del origin  # Its weights can be large.
        for name in datasets:
            scores = evaluator.scores(runner, name, *runner.model_arguments)
            for loss, score in scores.items() if team.is_leader else ():
                print(f"{names.prefix(name)}{loss} {score!r}", flush=True)
