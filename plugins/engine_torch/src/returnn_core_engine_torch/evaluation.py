"""Scoring the evaluation sets: after each training epoch, and as the task `eval`."""

from contextlib import ExitStack

import torch

from returnn_core import Config, UserError
from returnn_core.kit import Batching
from returnn_core_engine_torch import settings
from returnn_core_engine_torch.checkpoints.origin import inference_origin
from returnn_core_engine_torch.data.datasets import evaluation_sets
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
        current, tally = Pass(dataset_name=name, training=False, epoch=epoch), Tally(self._with_exp)
        runner.model.eval()
        runner.call_back("epoch_start", current, step)
        with (
            torch.no_grad(),
            runner.batches(current, runner.datasets[name].epoch(max(epoch, 1)), self._batching) as batches,
        ):
            for batch, arrays in batches:
                runner.stop_if_asked()
                context = runner.context("train_step", epoch, step)
                with runner.stepping(context, current, batch):
                    runner.call_step(self._train_step, runner.bind(batch, arrays))
                    losses = tally.add(context.losses)
                runner.step_ended(current, Step(global_step=step, batch=batch, losses=losses))
        if not current.steps:
            raise UserError(f"The evaluation set {name!r} is empty in epoch {epoch}. Check its options, or remove it.")
        runner.pass_ended(current, tally.scores())
        runner.call_back("epoch_end", current, step)
        return current.scores


def run_evaluation(config: Config, resources: ExitStack) -> None:
    """The task `eval`: prints a line `<score> <value>` for each score, and changes no file."""
    settings.required_callback(config, "get_model", "epoch, step")
    evaluator, names = Evaluator(config), History(config)
    if not (datasets := evaluation_sets(config, resources)):
        typos = settings.near_misses(config, "dev", "eval", "eval_datasets")
        raise UserError(f"The config has nothing to evaluate. Set dev, eval or eval_datasets.{typos}")
    runner = Runner(config, datasets, inference_origin(config), resources)
    for name in datasets:
        for loss, score in evaluator.scores(runner, name, *runner.model_arguments).items():
            print(f"{names.prefix(name)}{loss} {score!r}", flush=True)
